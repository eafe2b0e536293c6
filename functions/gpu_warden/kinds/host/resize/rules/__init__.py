"""When a host's type is changed, and to what."""
