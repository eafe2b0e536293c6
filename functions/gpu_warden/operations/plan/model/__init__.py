"""The arithmetic of a plan. Nothing here does I/O."""
