"""Slack: what messages look like, and getting them there."""
