"""What wakes `react` between two sweeps."""
