"""What gpu-warden would have stopped in the past."""
