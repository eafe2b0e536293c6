"""Clicks and commands from Slack."""
