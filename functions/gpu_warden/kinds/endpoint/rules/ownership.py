"""Telling the owner's limits and count from ours. Nothing that we wrote is ever stored as theirs."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.tags import Limits
from gpu_warden.core.units import MINUTE

from .facts import OPEN, Scaling, Unit
from .state import UnitState

CLOCK_TOLERANCE = 2 * MINUTE  # by AWS's clock, a scheduled action may be due already


def as_found(unit: Unit, scaling: Scaling, now: datetime) -> UnitState:
    """What to restore later, for a unit of which nothing is stored."""
    if not (scaling.limits and scaling.holds_ours):
        return UnitState(created=unit.created, since=now, original=scaling.limits, count=unit.desired)
    # An earlier stack managed it, and the owner's limits went with its table. The daytime limits are nearest to them.
    openings = (action.limits for name, action in scaling.actions.items() if name.startswith(OPEN))
    day = next(openings, scaling.limits)
    count = max(1, day.low)
    written = {day, *(action.limits for action in scaling.actions.values())}
    if scaling.limits.low < min(written).low:  # a release broke off at night, after it had deleted our closing
        written.add(Limits(low=scaling.limits.low, high=min(scaling.limits.high, day.high)))
    return UnitState(
        created=unit.created,
        since=now,
        original=Limits(low=count, high=max(count, day.high)),
        count=count,
        written=tuple(sorted(written)),
        day=day,
    )


def note_others(state: UnitState, unit: Unit, scaling: Scaling, now: datetime) -> tuple[UnitState, str]:
    """Someone else's limits replace the stored ones. The text says what they did, if anything."""
    limits = scaling.limits
    seen = state.seen
    is_settled = seen is not None and (seen.until is None or now < seen.until - CLOCK_TOLERANCE)
    ours = (seen.limits,) if seen and is_settled else state.written
    if limits in ours or (not seen and limits == state.original):
        return state, standing_conflict(scaling)

    if limits is None:
        return _without_autoscaling(state, unit, ours), "Someone removed its autoscaling."
    if limits.low not in {pair.low for pair in ours}:
        theirs = replace(state, original=limits, written=(), day=None, seen=None)
        return theirs, f"Someone else set its limits to {limits}."

    # AWS keeps the minimum when only the maximum is given, and that minimum is ours.
    their_low = state.original.low if state.original else state.count
    day = Limits(min(state.day.low if state.day else their_low, limits.high), limits.high)
    original = Limits(min(their_low, limits.high), limits.high)
    theirs = replace(state, original=original, written=tuple(sorted({limits, day})), day=day, seen=None)
    return theirs, f"Someone else set its maximum to {limits.high}, so after opting out its limits will be {original}."


def _without_autoscaling(state: UnitState, unit: Unit, ours: tuple[Limits, ...]) -> UnitState:
    """The count that it has now is the owner's, unless our limits or our tracking put it there."""
    count = unit.desired
    if not count or count in {pair.low for pair in ours}:
        count = state.count
    elif any(limits != state.day for limits in ours):  # it was on its way down for the night
        count = max(count, state.count)
    written = state.written
    if not unit.desired and state.original and not state.original.low:  # our tracking used their minimum of 0
        written = tuple(sorted({*written, state.original}))
    return replace(state, original=None, count=count, written=written, day=None, seen=None)


def standing_conflict(scaling: Scaling) -> str:
    if scaling.their_actions:
        return f"It has someone else's scheduled actions ({', '.join(scaling.their_actions[:5])})."
    return "Someone has suspended its autoscaling." if scaling.suspended else ""
