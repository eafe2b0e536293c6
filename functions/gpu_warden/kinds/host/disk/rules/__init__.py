"""The rules for making, keeping and putting back copies."""
