"""What is decided about workloads, without any I/O."""
