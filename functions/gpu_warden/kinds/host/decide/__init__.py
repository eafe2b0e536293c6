"""The rules that join all others into one decision for each host."""
