"""What is done with a group, and why."""
