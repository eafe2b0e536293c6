"""What is known, stored and decided about a workload. Nothing here does I/O."""
