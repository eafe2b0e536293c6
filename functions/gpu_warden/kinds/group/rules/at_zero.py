"""A group that we took to zero: what that saves, when it gets its sizes back, and whether its members return."""

from collections.abc import Callable
from dataclasses import replace

from gpu_warden.core.decision import REFUSED, Action
from gpu_warden.core.finding import Finding
from gpu_warden.core.history import FOR_HOURS, Event
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import FOLLOWED_FOR
from gpu_warden.core.stopping.own_stop import Restart, StopRules
from gpu_warden.core.tags import OWN_SIZES, ROLE, Role
from gpu_warden.core.units import HOUR, MINUTE, dollars, iso, plural, some_of
from gpu_warden.core.verdict import Verdict

from .decision import GroupDecision, Need, Owed, Undone, Zeroed
from .earnings import FIRST, by_type
from .facts import BACKSTOP, ZERO, Sizes
from .obstacles import in_its_set_up

LEAVE_WITHIN = HOUR  # lifecycle hooks and draining take a while
BACK_WITHIN = 20 * MINUTE
SOON = 2 * HOUR  # a zero that is undone within this long was hardly worth new members
NOT_BACK = "not-back"
NO_ROOM = "no-room"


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


def follow_our_zero(decision: GroupDecision, otherwise: Callable[[GroupDecision], GroupDecision]) -> GroupDecision:
    """`otherwise` judges a group that is up, or that is owed nothing. The stop must have been settled."""
    group, stop = decision.group, decision.state.stop
    owed = decision.state.owed or _owed_by_its_marker(decision)
    if not owed:
        return otherwise(decision)
    if not (decision.state.owed or ROLE in group.tags) and _sizes_back(decision, owed) != group.sizes:
        return _never_ours(decision, owed)
    if _has_new_sizes(decision, owed):
        owed = replace(owed, own=group.sizes)
    decision = decision.with_state(owed=owed)
    if stop and (ended := ZEROING.end_if_restarted(decision, stop)):
        decision, stop = ended if decision.state.restored_at else _count_undone(ended, stop), None
    if not group.is_in_reach:
        return _out_of_reach(decision, owed)
    if group.sizes == ZERO and not stop:
        reason = "gpu-warden took it to zero, and it has not had its sizes back since."
        stop = Zeroed(at=decision.now, reason=reason, confirmed=True, seen_down=True)
        decision = ZEROING.store(decision, stop)
    hours, back = decision.policy.hours, decision.restart_time()
    is_opening = not (hours and back) or hours.is_open(decision.now) or decision.now >= back
    if group.sizes.desired >= owed.own.desired:
        reason = "It is not at zero, so what is left of our change is undone."
        return replace(_release(decision, owed, reason), is_for_hours=is_opening)
    if why := _why_now(decision, stop):
        return _release(decision, owed, why)
    if is_opening or not back:
        return replace(_release(decision, owed, "Its hours begin."), is_for_hours=True)
    if not stop:
        return _with_backstop(otherwise(decision), owed)
    reason = f"It has been at zero since {decision.when(stop.at)}, outside its hours. Its own sizes are {owed.own}."
    decision = decision.with_state(restored_at=None).without_refusal().keep(Verdict.AFTER_HOURS, reason, back)
    decision = decision if group.maximum else decision.keep_finding_open(NO_ROOM)
    return _with_backstop(_count_savings(decision, stop, until=iso(back)), owed)


def intend_release(decision: GroupDecision) -> GroupDecision:
    is_raised = decision.sizes and decision.sizes.desired > decision.group.sizes.desired
    return decision.with_state(restored_at=decision.now) if is_raised else decision


def confirm_release(decision: GroupDecision) -> GroupDecision:
    sizes = decision.sizes
    if stop := decision.state.stop:
        if decision.is_for_hours:
            decision = decision.with_state(undone=None)
        elif not decision.group.marked_sizes:
            decision = _count_undone(decision, stop)
        evidence = FOR_HOURS if decision.is_for_hours else {}
        decision = ZEROING.store(decision, None).with_history(Event.STARTED, decision.reason, evidence)
    decision = decision.with_state(owed=None)
    if sizes == decision.group.sizes:  # only the marker went, which does not show that a refused resize would work
        return decision
    decision = decision.without_refusal()
    if decision.is_for_hours:
        return decision
    return decision.with_news("restored", "has its sizes back", decision.reason, f"They are now: {sizes}.")


def release_half_done(decision: GroupDecision, why: str) -> GroupDecision:
    """It has its sizes, but is followed until nothing of ours is left on it."""
    assert decision.state.owed and decision.sizes
    owed = replace(decision.state.owed, own=decision.sizes)
    reason = f"AWS refused to remove our scheduled action or its {OWN_SIZES} tag: {why}"
    advice = f"Remove that tag, and the action if it is still there: {decision.backstop_by_hand}"
    return confirm_release(decision).with_state(owed=owed).with_finding(REFUSED, "keeps our tag", reason, advice)


def confirm_backstop(decision: GroupDecision) -> GroupDecision:
    assert decision.state.owed
    return decision.with_state(owed=replace(decision.state.owed, backstop=decision.backstop)).without_refusal()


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


def _why_now(decision: GroupDecision, stop: Zeroed | None) -> str:
    """Why it cannot wait for its hours."""
    policy = decision.policy
    if stop and stop.asked_by:
        return f"{stop.asked_by} asked for it."
    if policy.problem:
        return policy.problem
    if policy.role is not Role.INFERENCE or policy.ignores_its_hours:
        return "It has opted out."
    if policy.why_dry_run:
        return f"It is not kept at zero, because {policy.why_dry_run}."
    if stop and (until := policy.snoozed_after(decision.now)):
        return f"It is snoozed until {decision.when(until)}."
    if not decision.group.marked_sizes:
        return f"Its {OWN_SIZES} tag was removed or changed, and without it an opt-out could not be undone."
    return next((finding.reason for finding in in_its_set_up(decision.observation, decision.group)), "")


def _owed_by_its_marker(decision: GroupDecision) -> Owed | None:
    """A marker that we could not remove must not undo what its owner sets by day."""
    group, hours = decision.group, decision.policy.hours
    if not (own := group.marked_sizes):
        return None
    if 0 < group.sizes.desired < own.desired and hours and hours.is_open(decision.now):
        own = group.sizes
    return Owed(own=own, created=group.created)


def _has_new_sizes(decision: GroupDecision, owed: Owed) -> bool:
    """A smaller size is taken to be for one night, unless that night is over or the group has opted out."""
    group, policy = decision.group, decision.policy
    has_left = not (policy.role or policy.problem)
    is_over = owed.backstop is not None and decision.now >= owed.backstop.at
    return (has_left or is_over) and 0 < group.sizes.desired < min(owed.own.desired, group.maximum)


def _sizes_back(decision: GroupDecision, owed: Owed) -> Sizes:
    """A minimum that our scheduled action has set is not its owner's."""
    group, backstop = decision.group, owed.backstop
    raised = min(owed.own.desired, group.maximum)
    has_fired = group.sizes == Sizes(raised, raised)
    if backstop:
        has_fired = decision.now >= backstop.at and group.sizes.minimum == backstop.minimum
    if has_fired:
        group = replace(group, sizes=replace(group.sizes, minimum=0))
    return group.restored(owed.own)


def _release(decision: GroupDecision, owed: Owed, reason: str) -> GroupDecision:
    decision = decision.keep_all_findings_open()
    if not decision.group.maximum:
        why = f"Its maximum is 0, so it cannot have its sizes back ({owed.own})."
        advice = f"To bring it back: {decision.by_hand(owed.own)}"
        decision = decision.with_finding(NO_ROOM, "stays at zero", why, advice)
        if decision.policy.role and not decision.policy.why_dry_run:  # otherwise we leave, and take what is ours
            return decision.keep(Verdict.BLOCKED, why)
    return replace(decision, sizes=_sizes_back(decision, owed)).do(Action.RELEASE, Verdict.RESTORING, reason)


def _with_backstop(decision: GroupDecision, owed: Owed) -> GroupDecision:
    """Moves our scheduled action after a change of hours or of the maximum."""
    if decision.action is not Action.KEEP or decision.backstop in (None, owed.backstop):
        return decision
    return decision.keep_finding_open(REFUSED).do(Action.RESIZE, decision.verdict, decision.reason)


def _never_ours(decision: GroupDecision, owed: Owed) -> GroupDecision:
    reason = f"It has a {OWN_SIZES} tag, but no {ROLE} tag, and gpu-warden has no record of taking it to zero."
    advice = f"Remove that tag. To give it those sizes: {decision.by_hand(owed.own)}"
    return decision.leave_alone(Verdict.REPORT_ONLY, reason).with_finding(
        "stray-marker", "is left as it is", reason, advice
    )


def _out_of_reach(decision: GroupDecision, owed: Owed) -> GroupDecision:
    """It is followed until it is up again, so that deleting the stack names it."""
    group, sizes = decision.group, _sizes_back(decision, owed)
    is_pending = owed.backstop and decision.now < owed.backstop.at
    reason = f"Its {ROLE} and {OWN_SIZES} tags are both gone, so IAM lets gpu-warden undo nothing."
    advice = f"To give it its sizes back: {decision.by_hand(sizes if group.maximum else owed.own)}\n"
    if owed.backstop and is_pending:
        when = decision.when(owed.backstop.at)
        reason += f" At {when}, the scheduled action {BACKSTOP} sets its minimum to {owed.backstop.minimum}."
        advice += f"Then delete that action: {decision.backstop_by_hand}\n"
    advice += f"To opt a group out, remove only its {ROLE} tag."
    decision = decision.leave_alone(Verdict.REPORT_ONLY, reason)
    if group.sizes.desired and group.sizes.desired == sizes.desired:
        decision = decision.with_state(owed=None)
        if group.sizes == sizes and not is_pending:
            return decision
    return decision.with_finding("out-of-reach", "needs its sizes back by hand", reason, advice)


def _count_undone(decision: GroupDecision, stop: Zeroed) -> GroupDecision:
    """A stop without members is one that we found, and did not make."""
    if not stop.members:
        return decision
    before = decision.state.undone
    undone = Undone((before.times if before else 0) + 1, decision.now)
    return decision.with_state(undone=undone if decision.now < stop.at + SOON else None)


def _count_savings(decision: GroupDecision, stop: Zeroed, until: str) -> GroupDecision:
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
