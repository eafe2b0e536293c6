"""What people ask for, from the terminal or from Slack."""
