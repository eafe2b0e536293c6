"""The commands under "See what it does and saves"."""
