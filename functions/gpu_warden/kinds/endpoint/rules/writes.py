"""The writes that turn a unit's autoscaling into the wanted one, in an order that is safe to break off anywhere."""

from dataclasses import dataclass, replace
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
    writes = []
    limits = scaling.limits
    if limits is None:  # policies need a registered target, and nothing may reach zero before they exist
        limits = Limits(max(1, plan.due.low), plan.day.high)
        writes.append(Write(Verb.SET_LIMITS, value=limits))
    if plan.tracking != scaling.tracking:
        writes += [Write(Verb.TRACK, value=plan.tracking)] if plan.tracking else _untrack(scaling)
    if plan.wake and not scaling.wakes:
        writes.append(Write(Verb.WAKE))
    for name, action in plan.actions.items():
        if scaling.actions.get(name) != action:
            writes.append(Write(Verb.SCHEDULE, name, action))
    writes += _unschedule(scaling, plan.due if limits != plan.due else None, keep=plan)
    return writes if plan.wake else writes + _unwake(scaling)


def to_yield(unit: Unit, state: UnitState, scaling: Scaling) -> list[Write]:
    """Our policies stay, since the other party's limits may rely on them."""
    if scaling.limits is None:
        return [*_rescue(unit, state), *_unwake(scaling)]
    after_hours = scaling.limits in state.written and scaling.limits != state.day
    restored = state.day if after_hours else None
    our_tracking_may_reach_zero = scaling.tracking and unit.can_reach_zero and (restored or scaling.limits).low == 0
    wake = [Write(Verb.WAKE)] if our_tracking_may_reach_zero and not scaling.wakes else []
    return wake + _unschedule(scaling, restored)


def to_release(unit: Unit, state: UnitState, scaling: Scaling) -> list[Write]:
    limits = scaling.limits
    original = state.original
    if limits is None:
        return [*_rescue(unit, state), *_unwake(scaling)]
    is_theirs_to_move = bool(scaling.their_policies or scaling.their_actions)
    if original is None and is_theirs_to_move:  # deregistering would delete what they have added
        high = (state.day or limits).high
        original = Limits(min(state.count, high), high)
    writes = _unschedule(scaling, original if original != limits else None)
    if original is None:  # our night limits hold to the end, so the openings stay until deregistering takes them
        writes = [write for write in writes if write.name.startswith(CLOSE)]

    # The count stays wherever our tracking left it only if they have something of their own that moves it.
    # It never stays at zero: we cannot tell whether a policy of theirs would wake it.
    wanted = _within(state.count_to_restore, original)
    current = _within(unit.desired, original)
    may_stay = current > 0 and (is_theirs_to_move or state.yielded)
    if wanted != current and not (may_stay or unit.failed):
        writes.append(Write(Verb.RESIZE, value=wanted))
    if original is None:
        return [*writes, Write(Verb.DEREGISTER), *_delete_alarm(scaling)]
    return [*writes, *_untrack(scaling), *_unwake(scaling)]


def waits_for_repair(unit: Unit, state: UnitState, scaling: Scaling) -> bool:
    """SageMaker does not resize a failed component, so releasing this one now would leave it at zero."""
    if not unit.failed or _within(unit.desired, state.original) > 0:
        return False
    return any(write.verb is Verb.RESIZE for write in to_release(replace(unit, failed=False), state, scaling))


def to_forget(state: UnitState, scaling: Scaling) -> list[Write]:
    """The unit is gone. Its target usually went with it, but its alarm never does."""
    if scaling.limits and state.original is None and scaling.holds_ours:
        return [Write(Verb.DEREGISTER), *_delete_alarm(scaling)]
    return [*_unschedule(scaling, None), *_untrack(scaling), *_unwake(scaling)]


def _unschedule(scaling: Scaling, limits: Limits | None, keep: Plan | None = None) -> list[Write]:
    """Closings go first and openings last, so that a run which dies part-way never leaves it closed for good."""
    stale = [Write(Verb.UNSCHEDULE, name) for name in sorted(scaling.actions) if not (keep and name in keep.actions)]
    closings = [write for write in stale if write.name.startswith(CLOSE)]
    return [*closings, *([Write(Verb.SET_LIMITS, value=limits)] if limits else []), *stale[len(closings) :]]


def _rescue(unit: Unit, state: UnitState) -> list[Write]:
    """Its autoscaling went while our limits had it at their lowest, and nothing else would ever bring it back."""
    minimums = {limits.low for limits in state.written}
    was_lowered = 0 in minimums or len(minimums) > 1
    is_stranded = was_lowered and unit.desired == min(minimums) < state.count
    return [Write(Verb.RESIZE, value=state.count)] if is_stranded and not unit.failed else []


def _untrack(scaling: Scaling) -> list[Write]:
    return [Write(Verb.DELETE_POLICY, TRACKING)] if scaling.tracking else []


def _unwake(scaling: Scaling) -> list[Write]:
    policy = [Write(Verb.DELETE_POLICY, WAKE)] if scaling.wake_policy else []
    return policy + _delete_alarm(scaling)


def _delete_alarm(scaling: Scaling) -> list[Write]:
    return [Write(Verb.DELETE_ALARM)] if scaling.wake_alarm else []


def _within(count: int, limits: Limits | None) -> int:
    return max(limits.low, min(limits.high, count)) if limits else count
