"""After a break in sweeps, EC2 shows only a host's latest boot. Its CPU readings show when a stop really ended."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_warden.aws.host_metrics import HostMetrics
from gpu_warden.clock import now
from gpu_warden.core.facts.signals import EC2_PERIOD, Series
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.money.uptime import merged
from gpu_warden.core.record import LONGEST_RUN
from gpu_warden.core.units import DAY, HOUR, MINUTE, floor

from .rules import Unwatched

KEPT_IN_DETAIL = 60 * DAY  # soon after, CloudWatch has readings only by the hour
SHUTTING_DOWN = 20 * MINUTE  # a host may send readings for this long after its stop


def earlier_ends(
    metrics: HostMetrics, stops: Iterable[tuple[Entry, datetime]], breaks: Sequence[Unwatched]
) -> Iterator[Entry]:
    """Takes each stop with the time at which it seems to end. Yields entries, never stored, that end some sooner."""
    by_break = defaultdict(list)
    for stop, until in stops:
        for gap in breaks:
            if gap.start < until <= (gap.end or now()) + LONGEST_RUN:
                by_break[gap].append((stop, until))
    for gap, ended in by_break.items():
        period = HOUR if gap.start < now() - KEPT_IN_DETAIL else EC2_PERIOD
        hosts = {stop.resource.id for stop, _ in ended}
        samples = metrics.cpu_samples(hosts, floor(gap.start, period), max(until for _, until in ended), period)
        for stop, until in ended:
            series = samples[stop.resource.id]
            if series.failed:  # nobody knows when in the break it ended
                yield replace(stop, event=Event.GONE, at=max(stop.at, gap.start), evidence={})
            elif (boot := _first_boot(series, period, stop.at)) and boot + period <= until:
                yield replace(stop, event=Event.STARTED, at=boot, evidence={})


def _first_boot(samples: Series, period: timedelta, stopped: datetime) -> datetime | None:
    ran = merged((at, at + period) for at, _ in samples.points)
    return next((max(start, stopped) for start, end in ran if end - period > stopped + SHUTTING_DOWN), None)
