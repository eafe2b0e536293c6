"""Terminating a finished training host, and launching it again."""
