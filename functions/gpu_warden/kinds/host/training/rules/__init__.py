"""The rules from a finished job to a termination."""
