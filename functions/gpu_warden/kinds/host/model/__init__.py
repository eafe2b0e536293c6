"""What is known, stored and decided about a host. Nothing here does I/O."""
