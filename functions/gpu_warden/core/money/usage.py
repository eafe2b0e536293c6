"""A week in the life of one GPU resource, as the audit reads it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean

from gpu_warden.core.ec2 import Hardware
from gpu_warden.core.resource import Resource
from gpu_warden.core.signals import Activity, Point
from gpu_warden.core.units import DAY, HOUR, MINUTE

from .arithmetic import MONTH_HOURS, effective_gpu_hour, percentile, times, wasted_share

WEEK = 7 * DAY
PERIOD = 5 * MINUTE


@dataclass(frozen=True)
class Offer:
    type: str
    hardware: Hardware
    hourly: float


@dataclass(frozen=True)
class Usage:
    resource: Resource
    kind: str  # host, endpoint or notebook
    region: str
    gpus: int
    uptime: float = 1  # the share of the time that it is billed
    mean: Sequence[Point] = ()  # over all its GPUs, in five-minute periods
    peak: Sequence[Point] = ()  # of its busiest GPU
    peak_memory_mb: float | None = None  # on one card
    gpus_used: int | None = None
    hardware: Hardware | None = None
    activity: Activity | None = None
    obstacle: str = ""  # what manages it, so that a tag would not help
    prepaid: str = ""
    is_spot: bool = False
    requests: Sequence[Point] | None = None  # by the hour
    removable_hourly: float | None = None  # of an endpoint's instances that could go at night

    @property
    def percent(self) -> float | None:
        return fmean(point.value for point in self.mean) if self.mean else None

    @property
    def p95(self) -> float | None:
        return percentile((point.value for point in self.mean), rank=95) if self.mean else None

    @property
    def monthly_hours(self) -> float:
        return MONTH_HOURS * self.uptime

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
        return times(self.resource.hourly, WEEK / HOUR * self.uptime / count * 1000) if count else None


def by_hour(points: Iterable[Point], start: datetime, hours: int) -> list[float | None]:
    values = defaultdict(list)
    for at, value in points:
        values[(at - start) // HOUR].append(value)
    return [fmean(values[hour]) if hour in values else None for hour in range(hours)]
