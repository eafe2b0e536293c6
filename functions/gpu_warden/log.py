"""The logger that everything shares. A handler gives it Powertools' JSON format."""

import logging

log = logging.getLogger("gpu-warden")
