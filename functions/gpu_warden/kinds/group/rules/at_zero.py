"""A group that we took to zero: what that saves, when it gets its sizes back, and whether its members return."""

from dataclasses import replace

from gpu_warden.core.decision import Action
from gpu_warden.core.finding import Finding
from gpu_warden.core.history import FOR_HOURS, Event
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import FOLLOWED_FOR
from gpu_warden.core.stopping.own_stop import Restart, StopRules
from gpu_warden.core.tags import OWN_SIZES, Role
from gpu_warden.core.units import HOUR, MINUTE, dollars, iso, plural, some_of
from gpu_warden.core.verdict import Verdict

from .decision import GroupDecision, Need, Zeroed
from .facts import ZERO, Sizes
from .obstacles import in_its_set_up

LEAVE_WITHIN = HOUR  # lifecycle hooks and draining take a while
BACK_WITHIN = 20 * MINUTE
NOT_BACK = "not-back"


def _new_stop(decision: GroupDecision) -> Zeroed:
    prices = {member.host.id: member.hourly for member in decision.observation.members}
    group = decision.group
    return Zeroed(at=decision.now, reason=decision.reason, own=group.sizes, created=group.created, members=prices)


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
        f"Its members are terminated with their disks. It gets its sizes back ({stop.own}){when}.\n"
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


def follow_our_zero(decision: GroupDecision) -> GroupDecision | None:
    """Returns None if nothing of ours is on the group. The stop must have been settled."""
    group, stop = decision.group, decision.state.stop
    own = stop.own if stop else group.marked_sizes
    if not own:
        return None
    if group.sizes != ZERO:
        ended = ZEROING.end_if_restarted(decision, stop) if stop else None
        return _release(ended or decision, own, "It is not at zero, so what is left of our change is undone.")
    if not stop:
        reason = f"Its {OWN_SIZES} tag shows that gpu-warden took it to zero."
        stop = Zeroed(at=decision.now, reason=reason, confirmed=True, seen_down=True, own=own, created=group.created)
        decision = ZEROING.store(decision, stop)
    if why := _why_now(decision, stop):
        return _release(decision, own, why)
    hours, back = decision.policy.hours, decision.restart_time()
    if not (hours and back) or hours.is_open(decision.now) or decision.now >= back:
        return replace(_release(decision, own, "Its hours begin."), is_for_hours=True)
    reason = f"It has been at zero since {decision.when(stop.at)}, outside its hours. Its own sizes are {own}."
    decision = decision.with_state(restored_at=None).without_refusal().keep(Verdict.AFTER_HOURS, reason, back)
    return _count_savings(decision, stop, until=iso(back))


def intend_release(decision: GroupDecision) -> GroupDecision:
    return decision.with_state(restored_at=decision.now) if decision.state.stop else decision


def confirm_release(decision: GroupDecision) -> GroupDecision:
    sizes = decision.sizes
    if decision.state.stop:
        evidence = FOR_HOURS if decision.is_for_hours else {}
        decision = ZEROING.store(decision, None).with_history(Event.STARTED, decision.reason, evidence)
    if sizes == decision.group.sizes:  # only the marker went, which does not show that a refused resize would work
        return decision
    decision = decision.without_refusal()
    if decision.is_for_hours:
        return decision
    return decision.with_news("restored", "has its sizes back", decision.reason, f"They are now: {sizes}.")


def follow_return(decision: GroupDecision) -> GroupDecision:
    """Reports a group that has had its sizes back for a while, and still lacks members."""
    group, since = decision.group, decision.state.restored_at
    if not since:
        return decision
    has_left = not decision.policy.role and decision.now > since + FOLLOWED_FOR
    if group.capacity >= group.sizes.desired or has_left:
        return decision.with_state(restored_at=None)
    if decision.now < since + BACK_WITHIN:
        return decision
    failure = require(decision.observation.launch_failure, Need.LAUNCH_FAILURE)
    reason = (
        f"It got its sizes back at {decision.when(since)}, but has {group.capacity} of its desired "
        f"{group.sizes.desired} in service. {failure}"
    )
    advice = "Auto Scaling keeps trying. If capacity is short, give the group more zones or instance types."
    return decision.with_finding(NOT_BACK, "is short of members", reason.strip(), advice)


def _why_now(decision: GroupDecision, stop: Zeroed) -> str:
    """Why it cannot wait for its hours."""
    policy = decision.policy
    if stop.asked_by:
        return f"{stop.asked_by} asked for it."
    if policy.problem:
        return policy.problem
    if policy.role is not Role.INFERENCE or policy.ignores_its_hours:
        return "It has opted out."
    if policy.why_dry_run:
        return f"It is not kept at zero, because {policy.why_dry_run}."
    if until := policy.snoozed_after(decision.now):
        return f"It is snoozed until {decision.when(until)}."
    if not decision.group.marked_sizes:
        return f"Its {OWN_SIZES} tag was removed or changed, and without it an opt-out could not be undone."
    return next((finding.reason for finding in in_its_set_up(decision.observation, decision.group)), "")


def _release(decision: GroupDecision, own: Sizes, reason: str) -> GroupDecision:
    decision = replace(decision.keep_all_findings_open(), sizes=decision.group.restored(own))
    return decision.do(Action.RELEASE, Verdict.RESTORING, reason)


def _count_savings(decision: GroupDecision, stop: Zeroed, until: str) -> GroupDecision:
    """A member earns from the look that shows it gone. The savings ledger reads these entries."""
    if stop.spared == len(stop.members):
        return decision
    billed = require(decision.observation.still_billed, Need.STILL_BILLED)
    gone = [price for member_id, price in stop.members.items() if member_id not in billed]
    if len(gone) > stop.spared and decision.now > stop.at:
        evidence = {"spared": len(gone), "spared_hourly": total(gone), "until": until}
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
