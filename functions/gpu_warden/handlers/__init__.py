"""Lambda entry points. Each parses its event and passes the work on."""

import gc

# Imports and sweeps make many lasting objects and few cycles, so collecting at the usual rate only costs time.
gc.set_threshold(50_000)
