"""Changing a host's type: for good, or for one run in a shortage."""
