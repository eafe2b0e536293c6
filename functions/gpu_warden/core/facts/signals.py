"""Metric readings, and the signals that say what each must show for a resource to be idle."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from ..settings import Idle
from ..units import MINUTE

GPU = "GPU"  # these four name signals
CPU = "CPU"
NETWORK = "network"
DISK = "disk"
GPU_PERIOD = MINUTE
GPU_MAX_AGE = 5 * MINUTE
LONGEST_GAP = 5 * MINUTE
EC2_PERIOD = 5 * MINUTE
EC2_MAX_AGE = 15 * MINUTE
MEMORY_CHANGE_MB = 200

Dimensions = tuple[tuple[str, str], ...]


class Point(NamedTuple):
    at: datetime  # the start of its period
    value: float


@dataclass(frozen=True)
class Series:
    """The answer to one query. For a host's GPUs, each point is the peak of the busiest."""

    since: datetime
    points: Sequence[Point] = ()  # oldest first
    partial: Collection[datetime] = frozenset()  # the periods in which some GPU did not report
    sources: tuple[Dimensions, ...] = ()  # the CloudWatch series that had data
    failed: bool = False


@dataclass(frozen=True)
class Activity:
    """Five-minute means: CPU in vCPUs, the others in MB/s."""

    since: datetime
    cpu: Sequence[Point] = ()
    network: Sequence[Point] = ()
    disk: Sequence[Point] = ()
    failed: bool = False


@dataclass(frozen=True, kw_only=True)
class Signal:
    name: str
    unit: str  # as it follows a number
    series: Series
    threshold: float  # a point at or above it is work
    period: timedelta
    max_age: timedelta  # of the newest point, counted from the end of its period
    required: bool  # if not, it can only show work, and may be missing
    longest_gap: timedelta = LONGEST_GAP

    def age(self, point: Point, now: datetime) -> timedelta:
        return now - point.at - self.period

    def work(self) -> list[Point]:
        return [point for point in self.series.points if point.value >= self.threshold]


def gpu_signal(series: Series, thresholds: Idle) -> Signal:
    return Signal(
        name=GPU,
        unit="%",
        series=series,
        threshold=thresholds.gpu_percent,
        period=GPU_PERIOD,
        max_age=GPU_MAX_AGE,
        required=True,
    )


def memory_change_signal(memory: Series) -> Signal:
    """`memory` is what all of a host's cards hold together. Memory that is only held is no sign of work."""
    changes = [
        Point(at=later.at - GPU_PERIOD, value=round(abs(later.value - earlier.value)))  # before the later reading
        for earlier, later in pairwise(memory.points)
    ]
    return Signal(
        name="GPU memory change",
        unit=" MB",
        series=replace(memory, points=changes),
        threshold=MEMORY_CHANGE_MB + 1,
        period=GPU_PERIOD,
        max_age=GPU_MAX_AGE,
        required=False,
    )


def activity_signals(activity: Activity, thresholds: Idle) -> list[Signal]:
    def signal(name: str, unit: str, points: Sequence[Point], threshold: float, *, required: bool = False) -> Signal:
        return Signal(
            name=name,
            unit=unit,
            series=Series(activity.since, points, failed=activity.failed),
            threshold=threshold,
            period=EC2_PERIOD,
            max_age=EC2_MAX_AGE,
            required=required,
        )

    return [
        signal(CPU, " cores", activity.cpu, thresholds.cpu_cores, required=True),
        signal(NETWORK, " MB/s", activity.network, thresholds.network_mb_per_s),
        signal(DISK, " MB/s", activity.disk, thresholds.disk_mb_per_s),
    ]
