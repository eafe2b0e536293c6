"""Storage that GPU work leaves behind. The audit lists it, and nothing ever changes it."""
