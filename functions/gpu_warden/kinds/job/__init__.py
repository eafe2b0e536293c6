"""Training and Batch jobs, their recurring tasks, and GPU pods."""
