"""The commands under "Set it up"."""
