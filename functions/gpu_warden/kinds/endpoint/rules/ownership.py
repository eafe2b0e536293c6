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
    return UnitState(
        created=unit.created,
        since=now,
        original=Limits(low=count, high=max(count, day.high)),
        count=count,
        written=tuple(sorted({day, *(action.limits for action in scaling.actions.values())})),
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

    our_minimums = {one.low for one in ours}
    if limits is None:
        is_our_count = not unit.desired or unit.desired in our_minimums
        count = state.count if is_our_count else unit.desired
        return replace(state, original=None, count=count, day=None, seen=None), "Someone removed its autoscaling."
    if limits.low not in our_minimums:
        theirs = replace(state, original=limits, written=(), day=None, seen=None)
        return theirs, f"Someone else set its limits to {limits}."

    # AWS keeps the minimum when only the maximum is given, and that minimum is ours.
    their_low = state.original.low if state.original else state.count
    day = Limits(min(state.day.low if state.day else their_low, limits.high), limits.high)
    theirs = replace(
        state,
        original=Limits(min(their_low, limits.high), limits.high),
        written=tuple(sorted({limits, day})),
        day=day,
        seen=None,
    )
    return theirs, f"Someone else set its maximum to {limits.high}."


def standing_conflict(scaling: Scaling) -> str:
    if scaling.their_actions:
        return f"It has someone else's scheduled actions ({', '.join(scaling.their_actions[:5])})."
    return "Someone has suspended its autoscaling." if scaling.suspended else ""
