"""What `status` and `explain` show."""
