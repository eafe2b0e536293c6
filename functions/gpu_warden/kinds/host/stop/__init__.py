"""Warning of a host's stop, and making it."""
