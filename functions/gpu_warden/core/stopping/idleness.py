"""Since when a set of signals shows a resource quiet. Anything missing counts against idleness."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto

from ..facts.signals import LONGEST_GAP, Point, Series, Signal
from ..units import format_duration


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
    signal: str = field(default="", compare=False)  # the name of the one that showed that work


@dataclass(frozen=True)
class Unknown:
    cause: str


def idle_since(signals: Iterable[Signal], started: datetime, now: datetime) -> Quiet | Unknown:
    """At least one of the signals must be a required one."""
    spells = []
    for signal in signals:
        points = _since_start(signal, started)
        if cause := _why_unknown(signal, points, now):
            return Unknown(cause)
        if signal.required:
            whole = (point.at for point in points if point.at not in signal.series.partial)
            horizon = signal.series.since
            spell = _unbroken_since(whole, signal.period, horizon=horizon, started=started, gap=signal.longest_gap)
            spells.append(spell)
        if work := _last_work(signal, points, now):
            spells.append(work)
    return shortest(spells)


def last_work(signal: Signal, started: datetime, now: datetime) -> Quiet | None:
    return _last_work(signal, _since_start(signal, started), now)


def shortest(spells: Iterable[Quiet]) -> Quiet:
    return max(spells, key=lambda spell: (spell.busy_now, spell.since, spell.edge is Edge.WORK))


def covers(signals: Iterable[Signal], moment: datetime, now: datetime) -> bool:
    """Whether the newest point of each live signal began no earlier than `moment`."""
    return all(
        newest.at >= moment
        for signal in signals
        for newest in signal.series.points[-1:]
        if signal.age(newest, now) <= signal.max_age
    )


def newest_values(series: Series, span: timedelta, period: timedelta) -> list[float]:
    """The values of its newest `span`. Empty if it is shorter than that, or has a gap there."""
    if not series.points:
        return []
    start = series.points[-1].at + period - span
    recent = [point for point in series.points if point.at >= start]
    spell = _unbroken_since((point.at for point in recent), period, horizon=start, started=start)
    if spell.edge is Edge.GAP or series.points[0].at > start:
        return []
    return [point.value for point in recent]


def _since_start(signal: Signal, started: datetime) -> list[Point]:
    return [point for point in signal.series.points if point.at > started - signal.period]


def _why_unknown(signal: Signal, points: Sequence[Point], now: datetime) -> str:
    if signal.series.failed:
        return f"the query for its {signal.name} metrics failed"
    if not signal.required:
        return ""
    if not points:
        return f"no {signal.name} metrics are arriving"
    if (age := signal.age(points[-1], now)) > signal.max_age:
        return f"its {signal.name} metrics ended {format_duration(age)} ago"
    if all(point.at in signal.series.partial for point in points[-2:]):  # the very newest may still be arriving
        return f"not all of its {signal.name}s send metrics"
    return ""


def _last_work(signal: Signal, points: Sequence[Point], now: datetime) -> Quiet | None:
    busy = next((point for point in reversed(points) if point.value >= signal.threshold), None)
    if not busy:
        return None
    decimals = 0 if signal.unit in ("%", " MB") else 1
    return Quiet(
        since=busy.at + signal.period,
        edge=Edge.WORK,
        work=f"{signal.name} at {busy.value:.{decimals}f}{signal.unit}",
        # Points arrive late, so work in the newest one is taken to be going on still.
        busy_now=busy is points[-1] and signal.age(busy, now) <= signal.max_age,
        signal=signal.name,
    )


def _unbroken_since(
    starts: Iterable[datetime], period: timedelta, *, horizon: datetime, started: datetime, gap: timedelta = LONGEST_GAP
) -> Quiet:
    """A slow start after boot only delays the window. It is not a gap to report."""
    spell = Quiet(started, Edge.BOOT) if started >= horizon else Quiet(horizon, Edge.HORIZON)
    previous = spell.since - period
    longest_step = gap + period
    for number, start in enumerate(starts):
        if start - previous > longest_step:
            slow_start = number == 0 and spell.edge is Edge.BOOT
            spell = Quiet(start, Edge.BOOT if slow_start else Edge.GAP)
        previous = start
    return spell
