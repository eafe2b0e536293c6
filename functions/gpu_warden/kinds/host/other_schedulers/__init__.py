"""Taking over a host's hours from another tool, for `enroll`."""
