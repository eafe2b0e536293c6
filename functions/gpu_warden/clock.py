"""The one place that reads the time of day. Rules may not import it: they take the time as an argument."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
