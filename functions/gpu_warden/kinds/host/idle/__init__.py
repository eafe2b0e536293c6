"""Whether a host works, is idle or is stuck."""
