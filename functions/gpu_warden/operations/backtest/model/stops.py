"""Asking the sweep's own `decide` when it would have stopped a host in each of its idle spells.

The rules see a reading only as missing, quiet or busy. So spells with the same marks get the same answer,
and `decide` is asked once for all of them, whichever host they belong to.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Hardware, Host, Power, Protection
from gpu_warden.core.facts.signals import EC2_PERIOD, MEMORY_CHANGE_MB, Activity, Point, Series
from gpu_warden.core.money.credit import REGRET
from gpu_warden.core.money.uptime import Span, outside
from gpu_warden.core.policy import Policy, resolve_policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import ROLE, Role
from gpu_warden.core.units import MINUTE
from gpu_warden.kinds.host.decide.lifecycle import decide
from gpu_warden.kinds.host.model.answers import Answer, Load
from gpu_warden.kinds.host.model.observation import RECENT, HostObservation
from gpu_warden.kinds.host.model.state import HostState

from .past import BUSY, EC2_MINUTES, PARTIAL, QUIET, Past, Spell

REMEMBERED = 2048  # answers, for each window
_BOOT = datetime(2000, 1, 1, tzinfo=UTC)  # without working hours, the date makes no difference


class Stop(NamedTuple):
    start: datetime
    end: datetime  # when work would have started the host again, or its readings end
    is_regretted: bool

    @classmethod
    def until(cls, start: datetime, end: datetime, *, worked_again: bool) -> "Stop":
        return cls(start, end, is_regretted=worked_again and end - start <= REGRET)


class _Marks(NamedTuple):
    """The first minutes of a spell. All but `gpu` begin one period earlier."""

    gpu: bytes
    cpu: bytes
    network: bytes
    disk: bytes
    memory: bytes


class _Readings(NamedTuple):
    gpu: Series
    cpu: Sequence[Point]
    network: Sequence[Point]
    disk: Sequence[Point]
    memory: Sequence[Point]


class Rules:
    """The rules for a host with that role and idle window. Use one for many hosts, since it remembers its answers."""

    def __init__(self, settings: Settings, window: timedelta, role: Role = Role.DEV) -> None:
        as_if = settings.model_copy(update={"dry_run": False, "policy": ()})
        self.window = window
        self._policy = replace(resolve_policy({ROLE: role}, as_if, now=_BOOT), idle_after=window)
        self._soonest = (self._policy.lead(window) + self._policy.warn_before) // MINUTE
        self._remembered = lru_cache(REMEMBERED)(partial(_time_until_stop, self._policy))

    def stops(self, past: Past, held: Sequence[Span] = ()) -> Iterator[Stop]:
        """`held` are the times in which its group needed it."""
        for spell in past.spells:
            if spell.end - spell.first >= self._soonest and (after := self._stop_within(past, spell)):
                start = past.start + spell.first * MINUTE + after
                end = past.start + spell.end * MINUTE
                for since, until in outside(held, start, end):
                    yield Stop.until(since, until, worked_again=spell.worked_again or until < end)

    def _stop_within(self, past: Past, spell: Spell) -> timedelta | None:
        """What follows a stop cannot change it, and the beginnings of spells are far more often alike."""
        for minutes in (self._soonest + 1, 2 * self._soonest):
            end = min(spell.end, spell.first + minutes)
            if (after := self._remembered(_marks(past, spell.first, end))) or end == spell.end:
                return after
        return _time_until_stop(self._policy, _marks(past, spell.first, spell.end))


def _marks(past: Past, first: int, end: int) -> _Marks:
    """The host boots at `first`, so what was over by then is no work of its own. Leaving it out makes spells alike."""
    length = end - first + EC2_MINUTES
    cpu, network, disk = (marks[max(0, first - EC2_MINUTES + 1) : end].rjust(length, b"\0") for marks in past.vetoes)
    held = past.memory[max(0, first - EC2_MINUTES) : first + 1].replace(bytes([BUSY]), bytes([QUIET]))
    memory = (held + past.memory[first + 1 : end]).rjust(length, b"\0")
    return _Marks(past.gpu[first:end], cpu, network, disk, memory)


def _time_until_stop(policy: Policy, marks: _Marks) -> timedelta | None:
    """Look whenever the rules say that something could be due, as the alarm and the follow-up make the stack do."""
    readings = _readings(marks, policy)
    observation = HostObservation(
        resource=Resource("host"),
        policy=policy,
        state=HostState(),
        now=_BOOT + EC2_PERIOD,
        host=Host(id="host", type="", power=Power.RUNNING, booted=_BOOT),
        hardware=Hardware(gpus=1, vcpus=1),
        protection=Protection(),
        is_impaired=False,
    )
    while (now := observation.now) < _BOOT + len(marks.gpu) * MINUTE:
        decision = decide(_with_readings(observation, readings))
        if decision.action is Action.STOP:
            return now - _BOOT
        if decision.action is Action.WARN:
            decision = decision.delivered(now, posted=None)
        next_look = max(now + MINUTE, decision.settled_until or decision.deadline or now + EC2_PERIOD)
        observation = replace(observation, state=decision.state, now=next_look)
    return None


def _readings(marks: _Marks, policy: Policy) -> _Readings:
    """Makes up the simplest readings that have those marks."""
    limits = policy.thresholds
    earlier = _BOOT - EC2_PERIOD
    lacking = {at for at, _ in _points(marks.gpu, _BOOT, {PARTIAL: 0})}
    steps = _points(marks.memory, earlier, {QUIET: 0, BUSY: 2 * MEMORY_CHANGE_MB})
    return _Readings(
        gpu=Series(_BOOT, _points(marks.gpu, _BOOT, {QUIET: 0, PARTIAL: 0}), lacking),
        cpu=_points(marks.cpu, earlier, {QUIET: 0, BUSY: limits.cpu_cores}),
        network=_points(marks.network, earlier, {QUIET: 0, BUSY: limits.network_mb_per_s}),
        disk=_points(marks.disk, earlier, {QUIET: 0, BUSY: limits.disk_mb_per_s}),
        memory=list(accumulate(steps, lambda total, step: Point(step.at, total.value + step.value))),
    )


def _points(marks: bytes, start: datetime, values: Mapping[int, float]) -> list[Point]:
    return [Point(start + minute * MINUTE, values[mark]) for minute, mark in enumerate(marks) if mark in values]


def _with_readings(observation: HostObservation, readings: _Readings) -> HostObservation:
    now = observation.now
    since = max(now - observation.lookback, observation.host.booted - EC2_PERIOD)
    cpu, network, disk, memory = (_between(points, since, now) for points in readings[1:])
    return replace(
        observation,
        recent_gpu=Series(now - RECENT, _between(readings.gpu.points, now - RECENT, now), readings.gpu.partial),
        gpu=Series(since, _between(readings.gpu.points, since, now), readings.gpu.partial),
        peak_since_boot=Series(_BOOT),
        memory_traffic=Series(since),
        memory_used=Series(since),
        activity=Activity(since=since, cpu=cpu, network=network, disk=disk),
        memory_total=Series(since, memory),
        answer=Answer(at=now, load=Load(0, 0, 0), local_bytes=0),  # the record shows no typing, and no files
    )


def _between(points: Sequence[Point], start: datetime, end: datetime) -> Sequence[Point]:
    return points[bisect_left(points, start, key=itemgetter(0)) : bisect_left(points, end, key=itemgetter(0))]
