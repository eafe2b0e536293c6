"""The rules from a due stop to a settled one."""
