"""A HyperPod cluster's GPU use, from that of its nodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from math import ceil

from gpu_warden.core.facts.signals import Point
from gpu_warden.core.money.idle_cards import Values
from gpu_warden.core.money.uptime import Key, Uptime
from gpu_warden.core.money.usage import PERIOD

MOST_GPUS = 0.9  # of those that ran in a period, which must have a reading


def mean_use(uptimes: Sequence[Uptime], means: Mapping[Key, Values], start: datetime) -> list[Point]:
    """A few nodes do not speak for a cluster, so a period in which many have no reading is left out."""
    running = Counter[int]()
    measured = Counter[int]()
    used: dict[int, float] = defaultdict(float)
    for uptime in uptimes:
        values = means.get(uptime.key, ())
        for period in range((uptime.start - start) // PERIOD, ceil((uptime.span[1] - start) / PERIOD)):
            running[period] += uptime.gpus
            if period < len(values) and (percent := values[period]) is not None:
                measured[period] += uptime.gpus
                used[period] += uptime.gpus * percent
    covered = (period for period in sorted(measured) if measured[period] >= MOST_GPUS * running[period] > 0)
    return [Point(start + period * PERIOD, used[period] / measured[period]) for period in covered]
