"""The off switch: finding unused endpoints, deleting those tagged dev, and making them again."""
