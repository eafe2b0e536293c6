"""The commands under "Prevent a stop, or undo one"."""
