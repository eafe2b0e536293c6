"""Training and Batch jobs, grouped into recurring tasks, and GPU pods."""
