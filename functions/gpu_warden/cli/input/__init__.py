"""Reading what was typed: the shared options, and times."""
