"""`doctor --deep`: those of docs/unverified.md's assumptions that reads alone can test in a real account."""
