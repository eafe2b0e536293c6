"""Copying a host's local disk before a stop, and putting it back."""
