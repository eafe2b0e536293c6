"""Each tool's schedule, read as our hours."""
