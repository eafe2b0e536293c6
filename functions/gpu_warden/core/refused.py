"""The error for a request that cannot be granted."""


class Refused(Exception):
    """The message is for whoever asked."""
