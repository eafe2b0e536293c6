"""gpu-warden. Only the Lambda entry points in `handlers` and the command line are public; the rest may change."""

__version__ = "0.2.0"
