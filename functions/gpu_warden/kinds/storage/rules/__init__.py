"""Which storage is listed, what it costs, and the commands that go with it."""
