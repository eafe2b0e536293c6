"""Starting a host, for its hours or for a person."""
