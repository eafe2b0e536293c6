"""Decisions about EC2 hosts. `lifecycle.decide` is the way in."""
