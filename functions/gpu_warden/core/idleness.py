"""Metric readings, and since when they show a host quiet. Anything missing counts against idleness."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from .formatting import format_duration
from .settings import Idle
from .units import MINUTE

GPU_PERIOD, EC2_PERIOD = MINUTE, 5 * MINUTE
GPU_STALE, CPU_STALE, LONGEST_GAP = 5 * MINUTE, 15 * MINUTE, 5 * MINUTE
HUNG_AFTER, PINNED_PERCENT = 30 * MINUTE, 99

Dimensions = tuple[tuple[str, str], ...]


class Point(NamedTuple):
    at: datetime  # the start of its period
    value: float


class GpuMinute(NamedTuple):
    at: datetime
    peak: float  # of the busiest GPU
    complete: bool  # every GPU reported


@dataclass(frozen=True)
class GpuSignal:
    since: datetime
    minutes: Sequence[GpuMinute] = ()
    sources: tuple[Dimensions, ...] = ()  # the series that had data
    failed: bool = False


@dataclass(frozen=True)
class Activity:
    """Five-minute means: CPU in vCPUs, the others in MB/s."""

    since: datetime
    cpu: Sequence[Point] = ()
    network: Sequence[Point] = ()
    disk: Sequence[Point] = ()
    failed: bool = False


class Edge(Enum):
    """What the quiet spell began with."""

    BOOT = auto()
    HORIZON = auto()  # it began before the readings do
    WORK = auto()
    GAP = auto()


@dataclass(frozen=True)
class Quiet:
    since: datetime
    edge: Edge
    work: str = ""  # the last work seen, such as "CPU at 1.6 cores"
    busy_now: bool = False


@dataclass(frozen=True)
class Unknown:
    cause: str


def gpu_quiet(signal: GpuSignal, booted: datetime, limits: Idle, now: datetime) -> Quiet | Unknown:
    minutes = [minute for minute in signal.minutes if minute.at > booted - GPU_PERIOD]
    if signal.failed:
        return Unknown("the query for its GPU metrics failed")
    if not minutes:
        return Unknown("no GPU metrics are arriving")
    if (age := now - minutes[-1].at - GPU_PERIOD) > GPU_STALE:
        return Unknown(f"its GPU metrics ended {format_duration(age)} ago")
    if not any(minute.complete for minute in minutes[-2:]):  # the very newest may still be arriving
        return Unknown("fewer GPUs report than it has")
    spells = [_coverage((minute.at for minute in minutes if minute.complete), GPU_PERIOD, signal.since, booted)]
    if busy := next((minute for minute in reversed(minutes) if minute.peak >= limits.gpu_percent), None):
        spells.append(Quiet(busy.at + GPU_PERIOD, Edge.WORK, f"GPU at {busy.peak:.0f}%", busy is minutes[-1]))
    return shortest(spells)


def activity_quiet(activity: Activity, booted: datetime, limits: Idle, now: datetime) -> Quiet | Unknown:
    cpu = [point for point in activity.cpu if point.at > booted - EC2_PERIOD]
    if activity.failed:
        return Unknown("the query for its CPU, network and disk metrics failed")
    if not cpu:
        return Unknown("no CPU metrics are arriving")
    if (age := now - cpu[-1].at - EC2_PERIOD) > CPU_STALE:
        return Unknown(f"its CPU metrics ended {format_duration(age)} ago")
    spells = [_coverage((point.at for point in cpu), EC2_PERIOD, activity.since, booted)]
    for points, limit, wording in (
        (activity.cpu, limits.cpu_cores, "CPU at {:.1f} cores"),
        (activity.network, limits.network_mb_per_s, "network at {:.1f} MB/s"),
        (activity.disk, limits.disk_mb_per_s, "disk at {:.1f} MB/s"),
    ):
        if busy := next((point for point in reversed(points) if point.value >= limit), None):
            # These points arrive late, so work in the newest one is taken to be going on still.
            ongoing = busy is points[-1] and _is_fresh(busy, now)
            spells.append(Quiet(busy.at + EC2_PERIOD, Edge.WORK, wording.format(busy.value), ongoing))
    return shortest(spells)


def shortest(spells: Iterable[Quiet]) -> Quiet:
    return max(spells, key=lambda spell: (spell.busy_now, spell.since, spell.edge is Edge.WORK))


def covers(activity: Activity, moment: datetime, now: datetime) -> bool:
    """Whether the newest point of each live series began no earlier than `moment`."""
    newest = (points[-1] for points in (activity.cpu, activity.network, activity.disk) if points)
    return all(point.at >= moment for point in newest if _is_fresh(point, now))


def is_pinned(signal: GpuSignal) -> bool:
    return bool(signal.minutes) and all(minute.peak >= PINNED_PERCENT for minute in signal.minutes)


def holds_for(signal: GpuSignal, span: timedelta, low: float, high: float) -> bool:
    """Whether the peak stayed in that range, without a gap, for the newest `span` of readings."""
    if not signal.minutes:
        return False
    start = signal.minutes[-1].at + GPU_PERIOD - span
    recent = [minute for minute in signal.minutes if minute.at >= start]
    unbroken = _coverage((minute.at for minute in recent), GPU_PERIOD, start, start).edge is Edge.BOOT
    return unbroken and signal.minutes[0].at <= start and all(low <= minute.peak <= high for minute in recent)


def _is_fresh(point: Point, now: datetime) -> bool:
    return now - point.at - EC2_PERIOD <= CPU_STALE


def _coverage(starts: Iterable[datetime], period: timedelta, horizon: datetime, booted: datetime) -> Quiet:
    """Since when readings are unbroken. A slow start after boot only delays the window; it is not a gap to report."""
    spell = Quiet(booted, Edge.BOOT) if booted >= horizon else Quiet(horizon, Edge.HORIZON)
    previous, step = spell.since - period, LONGEST_GAP + period
    for number, start in enumerate(starts):
        if start - previous > step:
            spell = Quiet(start, Edge.BOOT if number == 0 and spell.edge is Edge.BOOT else Edge.GAP)
        previous = start
    return spell
