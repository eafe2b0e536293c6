"""Frozen types and pure functions: no I/O and no clock, so that every caller reaches the same decision."""
