"""The way into a cluster, our rights there, and reading its objects."""
