"""The writes that turn a unit's autoscaling into the wanted one, in an order that is safe to break off anywhere."""

from dataclasses import dataclass
from enum import Enum, auto

from gpu_warden.core.tags import Limits

from .facts import CLOSE, TRACKING, WAKE, Scaling, Scheduled, Tracking, Unit
from .plan import Plan
from .state import UnitState


class Verb(Enum):
    SET_LIMITS = auto()
    TRACK = auto()
    WAKE = auto()  # the step policy, then the alarm that invokes it
    SCHEDULE = auto()
    UNSCHEDULE = auto()
    DELETE_POLICY = auto()
    DELETE_ALARM = auto()
    RESIZE = auto()
    DEREGISTER = auto()


@dataclass(frozen=True)
class Write:
    verb: Verb
    name: str = ""
    value: Limits | Tracking | Scheduled | int | None = None


def to_manage(plan: Plan, scaling: Scaling) -> list[Write]:
    writes, limits = [], scaling.limits
    if limits is None:  # policies need a registered target, and nothing may reach zero before they exist
        limits = Limits(max(1, plan.due.low), plan.day.high)
        writes.append(Write(Verb.SET_LIMITS, value=limits))
    if plan.tracking != scaling.tracking:
        writes.append(Write(Verb.TRACK, value=plan.tracking) if plan.tracking else Write(Verb.DELETE_POLICY, TRACKING))
    if plan.wake and not scaling.wakes:
        writes.append(Write(Verb.WAKE))
    writes += [
        Write(Verb.SCHEDULE, name, one) for name, one in plan.actions.items() if scaling.actions.get(name) != one
    ]
    return [
        *writes,
        *_unschedule(scaling, plan.due if limits != plan.due else None, keep=plan),
        *([] if plan.wake else _unwake(scaling)),
    ]


def to_yield(unit: Unit, state: UnitState, scaling: Scaling) -> list[Write]:
    """Our policies stay, since the other party's limits may rely on them."""
    if scaling.limits is None:
        return [*_rescue(unit, state), *_unwake(scaling)]
    after_hours = scaling.limits in state.written and scaling.limits != state.day
    return _unschedule(scaling, state.day if after_hours else None)


def to_release(unit: Unit, state: UnitState, scaling: Scaling) -> list[Write]:
    limits, original = scaling.limits, state.original
    if limits is None:
        return [*_rescue(unit, state), *_unwake(scaling)]
    if original is None and (scaling.their_actions or scaling.their_policies):
        original = state.day or limits  # deregistering would delete what they have added
    writes = _unschedule(scaling, original if original != limits else None)
    # The count stays wherever our tracking left it, unless they have something of their own that moves it.
    wanted, current = (_within(count, original) for count in (state.count, unit.desired))
    if wanted != current and not (scaling.their_policies or scaling.their_actions or state.yielded or unit.failed):
        writes.append(Write(Verb.RESIZE, value=wanted))
    if original is None:
        return [*writes, Write(Verb.DEREGISTER), *[Write(Verb.DELETE_ALARM)] * scaling.wake_alarm]
    return [*writes, *[Write(Verb.DELETE_POLICY, TRACKING)] * bool(scaling.tracking), *_unwake(scaling)]


def to_forget(state: UnitState, scaling: Scaling) -> list[Write]:
    """The unit is gone. Its target usually went with it, but its alarm never does."""
    if scaling.limits and state.original is None and scaling.holds_ours:
        return [Write(Verb.DEREGISTER), *[Write(Verb.DELETE_ALARM)] * scaling.wake_alarm]
    untrack = [Write(Verb.DELETE_POLICY, TRACKING)] * bool(scaling.tracking)
    return [*_unschedule(scaling, None), *untrack, *_unwake(scaling)]


def _unschedule(scaling: Scaling, limits: Limits | None, keep: Plan | None = None) -> list[Write]:
    """Closings go first and openings last, so that a run which dies part-way never leaves it closed for good."""
    stale = [Write(Verb.UNSCHEDULE, name) for name in sorted(scaling.actions) if not (keep and name in keep.actions)]
    closings = [write for write in stale if write.name.startswith(CLOSE)]
    return [*closings, *([Write(Verb.SET_LIMITS, value=limits)] if limits else []), *stale[len(closings) :]]


def _rescue(unit: Unit, state: UnitState) -> list[Write]:
    """Its autoscaling went while our limits had it at zero, and nothing else would ever bring it back."""
    stranded = state.count and not unit.desired and any(not limits.low for limits in state.written)
    return [Write(Verb.RESIZE, value=state.count)] if stranded and not unit.failed else []


def _unwake(scaling: Scaling) -> list[Write]:
    return [Write(Verb.DELETE_POLICY, WAKE)] * scaling.wake_policy + [Write(Verb.DELETE_ALARM)] * scaling.wake_alarm


def _within(count: int, limits: Limits | None) -> int:
    return max(limits.low, min(limits.high, count)) if limits else count
