"""A week in the life of one GPU resource, as the audit reads it. A month's figure is the week's, times 730 ÷ 168."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import fmean
from typing import NamedTuple

from ..facts.ec2 import Hardware, Host, Power
from ..facts.signals import Activity, Point
from ..resource import Resource
from ..units import DAY, HOUR, MINUTE
from .arithmetic import MONTH_HOURS, effective_gpu_hour, overlap, percentile, times, total, wasted_share

WEEK = 7 * DAY
PERIOD = 5 * MINUTE
WEEKS_A_MONTH = MONTH_HOURS * HOUR / WEEK

Span = tuple[datetime, datetime]


@dataclass(frozen=True)
class Offer:
    type: str
    hardware: Hardware
    hourly: float


class Instances(NamedTuple):
    """Instances that ran together. The price and the GPUs are for all of them."""

    start: datetime
    end: datetime
    hourly: float | None
    gpus: float


@dataclass(frozen=True, kw_only=True)
class Usage:
    resource: Resource  # its price is the mean of the time that it ran
    kind: str  # host, endpoint, notebook, hyperpod, processing or reservation
    gpus: float  # likewise
    usage_type: str = ""
    uptime: float = 1  # the share of the week that it is known to have run
    history: timedelta = WEEK  # since it first did
    caveat: str = ""
    mean: Sequence[Point] = ()  # over all its GPUs, in five-minute periods
    peak: Sequence[Point] = ()  # of its busiest GPU
    peak_memory_mb: float | None = None  # on one card
    gpus_used: int | None = None
    hardware: Hardware | None = None
    activity: Activity | None = None
    obstacle: str = ""  # what manages it, so that a tag would not help
    prepaid: str = ""
    is_spot: bool = False
    is_gone: bool = False
    requests: Sequence[Point] | None = None  # by the hour
    removable: Sequence[Point] | None = None  # dollars in each period, for instances that it could have done without
    unused_hours: float | None = None  # of a reservation

    def during(self, spans: Iterable[Span], end: datetime) -> "Usage":
        """Where spans overlap, the time counts once."""
        ran = timedelta(0)
        first = None
        reached = end - WEEK
        for since, until in sorted(spans):
            since = max(since, reached)
            if since < min(until, end):
                first = first or since
                reached = min(until, end)
                ran += reached - since
        return replace(self, uptime=ran / WEEK, history=end - (first or end))

    @property
    def has_short_history(self) -> bool:
        """Whether it is likely to run for longer in a whole week."""
        return self.history <= WEEK - HOUR and not self.is_gone and self.kind not in ("processing", "reservation")

    @property
    def percent(self) -> float | None:
        return fmean(point.value for point in self.mean) if self.mean else None

    @property
    def p95(self) -> float | None:
        return percentile((point.value for point in self.mean), rank=95) if self.mean else None

    @property
    def hours(self) -> float:
        return WEEK / HOUR * self.uptime

    @property
    def monthly_hours(self) -> float:
        return MONTH_HOURS * self.uptime

    @property
    def monthly_cost(self) -> float | None:
        return times(self.resource.hourly, self.monthly_hours)

    def monthly_cost_of(self, periods: int) -> float | None:
        """What that many five-minute periods a week cost in a month."""
        return times(self.resource.hourly, min(self.hours, periods * PERIOD / HOUR) * WEEKS_A_MONTH)

    @property
    def monthly_waste(self) -> float | None:
        return None if self.percent is None else times(self.monthly_cost, wasted_share(self.percent))

    @property
    def effective_gpu_hour(self) -> float | None:
        hourly = self.resource.hourly
        return None if hourly is None else effective_gpu_hour(hourly, self.gpus, self.percent or 0)

    @property
    def per_thousand_requests(self) -> float | None:
        count = sum(point.value for point in self.requests or ())
        return times(self.resource.hourly, self.hours / count * 1000) if count else None


def host_spans(host: Host, cpu: Sequence[Point], end: datetime) -> list[Span]:
    """EC2 gives the times of the latest boot at most. For the rest, it sends a CPU reading in each period."""
    read = [(at, at + PERIOD) for at, _ in cpu]
    earlier = [(since, until) for since, until in read if until <= host.booted]
    if host.power in (Power.PENDING, Power.RUNNING):
        return [*earlier, (host.booted, end)]
    if host.is_down and host.stopped_at:
        return [*earlier, (host.booted, host.stopped_at)]
    return read


def usage_of_instances(resource: Resource, kind: str, instances: Sequence[Instances], end: datetime) -> Usage:
    spans = [(group.start, group.end) for group in instances]
    usage = Usage(resource=resource, kind=kind, gpus=0).during(spans, end)
    if not usage.hours:
        return usage
    weighted = [(group, overlap(group.start, group.end, end - WEEK, end) / HOUR / usage.hours) for group in instances]
    return replace(
        usage,
        resource=replace(resource, hourly=total(times(group.hourly, weight) for group, weight in weighted)),
        gpus=sum(group.gpus * weight for group, weight in weighted),
    )


def steady_count(count: float, start: datetime, end: datetime) -> list[Point]:
    """Readings of that count in every period, for where AWS has none."""
    return [Point(start + number * PERIOD, count) for number in range((end - start) // PERIOD)]


def instances_from(counts: Iterable[Point], *, hourly: float | None, gpus: int) -> list[Instances]:
    """`counts` says how many ran in each period. The price and the GPUs are those of a single instance."""
    return [
        Instances(start=at, end=at + PERIOD, hourly=times(hourly, count), gpus=count * gpus)
        for at, count in counts
        if count
    ]


def combined(series: Iterable[Sequence[Point] | None], combine: Callable[[list[float]], float]) -> list[Point]:
    values = defaultdict(list)
    for at, value in (point for points in series for point in points or ()):
        values[at].append(value)
    return [Point(at, combine(values[at])) for at in sorted(values)]
