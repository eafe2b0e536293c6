"""The stories that the demo plays in the simulated account."""
