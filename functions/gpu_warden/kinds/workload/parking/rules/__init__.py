"""The rules from a due park to its wake."""
