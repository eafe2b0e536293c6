"""Preventing or undoing what gpu-warden does, when a person asks."""
