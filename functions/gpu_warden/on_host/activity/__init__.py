"""Signs that somebody, or some program, uses the host."""
