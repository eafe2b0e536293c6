"""What GPUs cost, what is wasted, and what was saved."""
