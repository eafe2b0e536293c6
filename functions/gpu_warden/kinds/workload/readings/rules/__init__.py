"""The rules that find signs of work in those readings."""
