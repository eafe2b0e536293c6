"""Asking a host, through Systems Manager, whether it is in use."""
