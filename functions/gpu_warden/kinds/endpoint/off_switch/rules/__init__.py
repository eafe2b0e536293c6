"""The pure rules of the off switch."""
