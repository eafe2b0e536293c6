"""Replaying a host's past through the sweep's own decision code, as if it had been tagged `dev`."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from itertools import chain, pairwise
from operator import itemgetter

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Hardware, Host, Power, Protection
from gpu_warden.core.facts.signals import EC2_PERIOD, GPU_PERIOD, LONGEST_GAP, Activity, Point, Series, activity_signals
from gpu_warden.core.policy import Policy, resolve_policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import ROLE, Role
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.kinds.host.decide.lifecycle import decide
from gpu_warden.kinds.host.model.answers import Answer, Load
from gpu_warden.kinds.host.model.observation import RECENT, HostObservation
from gpu_warden.kinds.host.model.state import HostState

REGRET = 30 * MINUTE  # a stop is regretted if work returns within this long
TOLERABLE_PERCENT = 10


@dataclass(frozen=True)
class HostHistory:
    name: str
    gpus: int
    series: Series
    hourly: float | None = None
    activity: Activity | None = None  # None: only the GPUs were recorded, and all else is taken to be quiet
    memory_total: Sequence[Point] = ()
    idle_cards: Sequence[Point] | None = None  # how many in each minute. None: its cards are not reported one by one.


@dataclass(frozen=True)
class Tally:
    stops: int = 0
    regretted: int = 0
    idle_gpu_hours: float = 0  # while the whole host was idle
    all_idle_gpu_hours: float = 0  # also those of idle cards beside a busy one, which no stop recovers
    recovered_gpu_hours: float = 0
    dollars: float = 0
    unpriced_hosts: int = 0
    rollup_hosts: int = 0  # their idle cards beside a busy one cannot be seen

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{field.name: getattr(self, field.name) + getattr(other, field.name) for field in fields(self)})

    @property
    def recovered_percent(self) -> float:
        return 100 * self.recovered_gpu_hours / self.idle_gpu_hours if self.idle_gpu_hours else 0

    @property
    def recovered_percent_of_all(self) -> float:
        return 100 * self.recovered_gpu_hours / self.all_idle_gpu_hours if self.all_idle_gpu_hours else 0

    @property
    def regretted_percent(self) -> float:
        return 100 * self.regretted / self.stops if self.stops else 0


def replay(past: HostHistory, window: timedelta, settings: Settings) -> Tally:
    dev = settings.dev.model_copy(update={"idle_after": window})
    as_if = settings.model_copy(update={"dev": dev, "dry_run": False, "policy": ()})
    policy = resolve_policy({ROLE: Role.DEV}, as_if, now=past.series.since)
    stops = regretted = 0
    idle = off = timedelta(0)
    for start, end, worked_again in _idle_spells(past, settings):
        idle += end - start
        if stop := _stop_within(past, start, end, policy):
            stops += 1
            off += end - stop
            regretted += worked_again and end - stop <= REGRET
    return Tally(
        stops=stops,
        regretted=regretted,
        idle_gpu_hours=idle / HOUR * past.gpus,
        all_idle_gpu_hours=max(idle / HOUR * past.gpus, _all_idle_gpu_hours(past, settings)),
        recovered_gpu_hours=off / HOUR * past.gpus,
        dollars=(past.hourly or 0) * (off / HOUR),
        unpriced_hosts=int(past.hourly is None),
        rollup_hosts=int(past.idle_cards is None and past.gpus > 1),
    )


def recommend(tallies: dict[timedelta, Tally]) -> timedelta | None:
    """The shortest window that is seldom regretted, or failing that the least regretted."""
    tried = sorted(window for window, tally in tallies.items() if tally.stops)
    tolerable = (window for window in tried if tallies[window].regretted_percent <= TOLERABLE_PERCENT)
    return next(tolerable, min(tried, key=lambda window: tallies[window].regretted_percent, default=None))


def _all_idle_gpu_hours(past: HostHistory, settings: Settings) -> float:
    """A sample stands until the next, unless there is a gap."""
    cards = past.idle_cards
    if cards is None:
        whole = (point for point in past.series.points if point.at not in past.series.partial)
        cards = [Point(at, past.gpus if peak < settings.idle.gpu_percent else 0) for at, peak in whole]
    steps = chain((later.at - earlier.at for earlier, later in pairwise(cards)), [GPU_PERIOD])
    spans = (step if step <= LONGEST_GAP + GPU_PERIOD else GPU_PERIOD for step in steps)
    return sum(point.value * (span / HOUR) for point, span in zip(cards, spans, strict=False))


def _idle_spells(past: HostHistory, settings: Settings) -> Iterator[tuple[datetime, datetime, bool]]:
    """A stopped host is taken to be started by its next work. A gap in the record ends a spell too.

    A change in GPU memory can put a stop off, but it starts no host: the replay restarts only for measured use.
    """
    vetoes = activity_signals(past.activity, settings.idle) if past.activity else []
    busy = {point.at + n * MINUTE for signal in vetoes for point in signal.work() for n in range(EC2_PERIOD // MINUTE)}
    start = last = None
    for at, peak in past.series.points:
        working = peak >= settings.idle.gpu_percent or at in busy
        if start and last and ((gap := at - last - GPU_PERIOD > LONGEST_GAP) or working):
            yield start, last + GPU_PERIOD if gap else at, not gap
            start = None
        if at not in past.series.partial and not working:
            start = start or at
            last = at
    if start and last:
        yield start, last + GPU_PERIOD, False


def _stop_within(past: HostHistory, start: datetime, end: datetime, policy: Policy) -> datetime | None:
    """Look whenever the rules say that something could be due, as the alarm and the follow-up make the stack do."""
    observation = HostObservation(
        resource=Resource(past.name),
        policy=policy,
        state=HostState(),
        now=start + EC2_PERIOD,
        host=Host(id=past.name, type="", power=Power.RUNNING, booted=start),
        hardware=Hardware(gpus=past.gpus, vcpus=1),
    )
    while (now := observation.now) < end:
        decision = decide(_with_readings(observation, past))
        if decision.action is Action.STOP:
            return now
        if decision.action is Action.WARN:
            decision = decision.delivered(now, posted=None)
        next_look = max(now + MINUTE, decision.settled_until or decision.deadline or now + EC2_PERIOD)
        observation = replace(observation, state=decision.state, now=next_look)
    return None


def _with_readings(observation: HostObservation, past: HostHistory) -> HostObservation:
    now = observation.now
    since = max(now - observation.lookback, observation.host.booted - EC2_PERIOD)
    if whole := past.activity:
        cpu, network, disk = (_between(points, since, now) for points in (whole.cpu, whole.network, whole.disk))
        activity = Activity(since=since, cpu=cpu, network=network, disk=disk)
    else:
        cpu = [Point(at=since + n * EC2_PERIOD, value=0) for n in range((now - since) // EC2_PERIOD + 1)]
        activity = Activity(since=since, cpu=cpu)
    return replace(
        observation,
        recent_gpu=Series(now - RECENT, _between(past.series.points, now - RECENT, now), past.series.partial),
        gpu=Series(since, _between(past.series.points, since, now), past.series.partial),
        memory_traffic=Series(since),
        memory_used=Series(since),
        activity=activity,
        memory_total=Series(since, _between(past.memory_total, since, now)),
        protection=Protection(),
        answer=Answer(at=now, load=Load(0, 0, 0), local_bytes=0),  # the record shows no typing, and no files
    )


def _between(points: Sequence[Point], start: datetime, end: datetime) -> Sequence[Point]:
    return points[bisect_left(points, start, key=itemgetter(0)) : bisect_left(points, end, key=itemgetter(0))]
