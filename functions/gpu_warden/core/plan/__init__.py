"""What to rent for a run, worked out before any money is spent."""
