"""The commands under "Find waste"."""
