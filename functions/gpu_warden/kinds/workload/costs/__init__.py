"""What workloads cost, and what parks save."""
