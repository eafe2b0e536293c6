"""The watchdog's story: forty regional models retrain nightly, and two outgrow their memory."""

from collections.abc import Iterator
from datetime import UTC, datetime

from gpu_warden.core.units import MINUTE

FRIDAY = datetime(2027, 1, 15, 17, tzinfo=UTC)  # when the demo begins
REGIONS = [f"region-{number:02}" for number in range(1, 41)]
OUTGROWN = ("region-07", "region-31")
LOADING_MINUTES = 50
FAILURES_A_NIGHT = 3
Try = tuple[datetime, datetime, bool]  # its start, its end, and whether it succeeded


def tries_from(start: datetime, failures: int, minutes: float) -> Iterator[Try]:
    for _ in range(failures):
        yield start, start + LOADING_MINUTES * MINUTE, False
        start += (LOADING_MINUTES + 4) * MINUTE
    yield start, start + minutes * MINUTE, True
