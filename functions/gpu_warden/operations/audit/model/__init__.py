"""The audit's sums and its advice. Nothing here does I/O."""
