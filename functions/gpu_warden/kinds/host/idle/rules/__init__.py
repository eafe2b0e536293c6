"""The rules that judge a host's readings."""
