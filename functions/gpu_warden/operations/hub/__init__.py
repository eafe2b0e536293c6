"""The hub: one Slack URL and one digest for all stacks. It only asks them, and can change nothing itself."""
