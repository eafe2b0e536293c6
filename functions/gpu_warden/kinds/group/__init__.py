"""Auto Scaling groups, which go to zero outside their hours."""
