"""A week in the life of one GPU resource, as the audit reads it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from operator import itemgetter
from statistics import fmean

from ..facts.ec2 import Hardware, Host, plain_group_in
from ..facts.signals import Activity, Dimensions, Point
from ..resource import Resource
from ..units import DAY, HOUR, MINUTE
from .arithmetic import MONTH_HOURS, effective_gpu_hour, percentile, times, total, wasted_share
from .idle_cards import GpuHours, Readings
from .uptime import Key, Uptime, merged, of_latest_type

WEEK = 7 * DAY
PERIOD = 5 * MINUTE
WEEKS_A_MONTH = MONTH_HOURS * HOUR / WEEK


@dataclass(frozen=True)
class Offer:
    type: str
    hardware: Hardware
    hourly: float


@dataclass(frozen=True, kw_only=True)
class Usage:
    resource: Resource  # its price is the mean of the time that it ran as today's type
    kind: str  # host, endpoint, notebook, hyperpod, training, processing or reservation
    gpus: float  # likewise
    uptimes: Sequence[Uptime] = ()
    hours: float = 0  # in which any of it ran
    history: timedelta = WEEK  # the part of the week in which it existed, and of which its hours are known
    is_switched: bool = False  # people start and stop it, so less than a day says little of its week
    mean: Sequence[Point] = ()  # over all its GPUs, in five-minute periods
    peak: Sequence[Point] = ()  # of its busiest GPU
    readings: Mapping[Key, Readings] = field(default_factory=dict)  # of how many GPUs were idle
    peak_memory_mb: float | None = None  # on one card
    peak_ram_mb: float | None = None
    power: Sequence[Point] = ()  # of its busiest GPU in percent, as EC2 measures it without an agent
    sources: tuple[Dimensions, ...] = ()  # the series of its GPUs
    gpus_used: int | None = None
    host: Host | None = None
    hardware: Hardware | None = None
    activity: Activity | None = None
    obstacle: str = ""  # what manages it, so that a tag would not help
    group_size: int = 0  # the running members of its Auto Scaling group. It is 0 if any of them is on Spot.
    has_peers: bool = False  # it works together with other hosts, in a job or a cluster
    prepaid: str = ""
    age: timedelta = timedelta(0)  # of a host, since its first launch
    is_running: bool = True
    is_spot: bool = False
    is_gone: bool = False
    requests: Sequence[Point] | None = None  # by the hour
    removable: Sequence[Point] | None = None  # dollars in each period, for instances that it could have done without

    def known_since(self, since: datetime | None, end: datetime) -> "Usage":
        first = min([since or end - WEEK, *(uptime.start for uptime in self.uptimes[:1])])
        return replace(self, history=min(WEEK, max(end - first, timedelta(0))))

    @property
    def group(self) -> str:
        return plain_group_in(self.resource.tags)

    @property
    def has_short_history(self) -> bool:
        return self.history <= WEEK - HOUR and not self.is_gone

    @property
    def is_scaled_up(self) -> bool:
        """Whether its short history is taken to stand for a whole week."""
        return self.has_short_history and self.history >= (DAY if self.is_switched else HOUR)

    @property
    def to_month(self) -> float:
        """The factor from a figure of its history to a month's."""
        return MONTH_HOURS * HOUR / (self.history if self.is_scaled_up else WEEK)

    @property
    def uptime(self) -> float:
        """The share of the time that it runs."""
        return self.monthly_hours / MONTH_HOURS

    @property
    def usage_type(self) -> str:
        return self.uptimes[-1].usage_type if self.uptimes else ""

    @property
    def was_resized(self) -> bool:
        return any(uptime.resource.type != self.resource.type for uptime in self.uptimes)

    @cached_property
    def percent(self) -> float | None:
        return fmean([point.value for point in self.mean]) if self.mean else None

    @cached_property
    def p95(self) -> float | None:
        return percentile((point.value for point in self.mean), rank=95) if self.mean else None

    @property
    def measured_hours(self) -> float:
        return min(self.hours, len(self.peak) * PERIOD / HOUR)

    @property
    def has_unmeasured_hours(self) -> bool:
        """An agent misses some minutes at each boot, which do not count."""
        return self.measured_hours < 0.9 * self.hours

    @cached_property
    def gpu_hours(self) -> GpuHours:
        each = [self.readings.get(uptime.key, Readings()).gpu_hours(uptime) for uptime in self.uptimes]
        return GpuHours(measured=sum(hours.measured for hours in each), idle=sum(hours.idle for hours in each))

    @property
    def monthly_hours(self) -> float:
        return self.hours * self.to_month

    @property
    def monthly_cost(self) -> float | None:
        return times(self.resource.hourly, self.monthly_hours)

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


def usage_of(resource: Resource, kind: str, uptimes: Sequence[Uptime]) -> Usage:
    """`resource` is as it is today. A type that it no longer has counts for its hours, but not for its price."""
    current = of_latest_type(uptimes)
    hours = _hours(current)
    if not hours:
        return Usage(resource=resource, kind=kind, gpus=0)
    return Usage(
        resource=replace(resource, hourly=times(total(uptime.list_cost for uptime in current), 1 / hours)),
        kind=kind,
        gpus=sum(uptime.gpus * uptime.hours for uptime in current) / hours,
        uptimes=uptimes,
        hours=_hours(uptimes),
    )


def _hours(uptimes: Iterable[Uptime]) -> float:
    return sum((end - start) / HOUR for start, end in merged(uptime.span for uptime in uptimes))


def combined(series: Iterable[Sequence[Point] | None], combine: Callable[[list[float]], float]) -> list[Point]:
    present = [points for points in series if points]
    moments = [list(map(itemgetter(0), points)) for points in present]
    if present and all(each == moments[0] for each in moments):  # as is usual, and several times as fast
        rows = zip(*(map(itemgetter(1), points) for points in present), strict=True)
        return list(map(Point, moments[0], map(combine, map(list, rows))))
    values = defaultdict(list)
    for at, value in (point for points in present for point in points):
        values[at].append(value)
    return [Point(at, combine(values[at])) for at in sorted(values)]


def spell_lengths(periods: Iterable[datetime]) -> list[int]:
    """Counts the periods in each unbroken run of these, which are oldest first."""
    lengths: list[int] = []
    expected = None
    for at in periods:
        if at == expected:
            lengths[-1] += 1
        else:
            lengths.append(1)
        expected = at + PERIOD
    return lengths
