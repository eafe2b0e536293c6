"""Our setting a group to zero: recording it, what it saves, and how often something undid it."""

from dataclasses import replace

from gpu_warden.core.finding import Finding
from gpu_warden.core.history import Event
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.own_stop import Restart, StopRules
from gpu_warden.core.units import HOUR, dollars, plural, some_of

from .decision import GroupDecision, Need, Owed, Undone, Zeroed
from .earnings import FIRST, by_type
from .facts import ZERO

LEAVE_WITHIN = HOUR  # lifecycle hooks and draining take a while
SOON = 2 * HOUR  # a zero that is undone within this long was hardly worth new members


def _new_stop(decision: GroupDecision) -> Zeroed:
    prices = {member.host.id: member.hourly for member in decision.observation.members}
    types = {member.host.id: member.host.type for member in decision.observation.members}
    return Zeroed(at=decision.now, reason=decision.reason, members=prices, types=types)


def _restart(decision: GroupDecision, stop: Zeroed) -> Restart | None:
    """Its savings end with the first new member, which may have come long before this look."""
    if decision.group.sizes == ZERO or not stop.confirmed:
        return None
    if restored_at := decision.state.restored_at:
        return Restart(restored_at, "It got its own sizes back.")
    boots = (member.host.booted for member in decision.observation.members if member.host.booted > stop.at)
    return Restart(min(boots, default=decision.now), "Someone resized it.")


def _advice(decision: GroupDecision, stop: Zeroed) -> str:
    back = decision.restart_time()
    when = f" at {decision.when(back)}" if back else ""
    return (
        f"Its members are terminated with their disks. It gets its sizes back ({decision.own}){when}.\n"
        f"To get them back sooner: gpu-warden start {decision.resource.id}"
    )


ZEROING = StopRules[GroupDecision, Zeroed](
    new_stop=_new_stop,
    took_effect=lambda decision, stop: decision.group.sizes == ZERO and bool(decision.group.marked_sizes),
    was_down=lambda decision, stop: bool(stop.members.keys() - decision.group.places.keys()),
    restart=_restart,
    after_stop=lambda decision, stop: decision.with_state(restored_at=None),
    advice=_advice,
    has_start_button=lambda stop: True,
)


def intend_zero(decision: GroupDecision) -> GroupDecision:
    owed = Owed(own=decision.own, created=decision.group.created, backstop=decision.backstop)
    return ZEROING.intend(decision).with_state(owed=owed)


def count_undone(decision: GroupDecision, stop: Zeroed) -> GroupDecision:
    """A stop without members is one that we found, and did not make."""
    if not stop.members:
        return decision
    before = decision.state.undone
    undone = Undone((before.times if before else 0) + 1, decision.now)
    return decision.with_state(undone=undone if decision.now < stop.at + SOON else None)


def count_savings(decision: GroupDecision, stop: Zeroed, until: str) -> GroupDecision:
    """A member earns from the look that shows it gone. The savings ledger reads these entries."""
    if stop.spared == len(stop.members):
        return decision
    billed = require(decision.observation.still_billed, Need.STILL_BILLED)
    gone = [
        (stop.types.get(member_id, ""), price) for member_id, price in stop.members.items() if member_id not in billed
    ]
    if len(gone) > stop.spared and decision.now > stop.at:
        evidence = {
            "spared": len(gone),
            "spared_hourly": total(price for _, price in gone),
            "until": until,
            **by_type(gone),
            **({} if stop.spared else FIRST),
        }
        reason = f"It runs {plural(len(gone), 'member')} fewer than in its hours."
        decision = ZEROING.store(decision, replace(stop, spared=len(gone))).with_history(Event.SCALED, reason, evidence)
    if not billed or decision.now < stop.at + LEAVE_WITHIN:
        return decision
    hourly = total(stop.members[member_id] for member_id in billed)
    price = dollars(hourly, " an hour at list price")
    reason = (
        f"It was set to zero at {decision.when(stop.at)}, but these still run ({price}): {some_of(sorted(billed))}."
    )
    advice = "Look for scale-in protection, or a lifecycle hook that waits."
    return decision.with_findings(Finding("members-stay", "still has members", reason, advice, hourly=hourly))
