"""When a group gets its own sizes back, and whether its members return."""

from collections.abc import Callable
from dataclasses import replace

from gpu_warden.core.decision import REFUSED, Action
from gpu_warden.core.history import FOR_HOURS, Event
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import FOLLOWED_FOR
from gpu_warden.core.tags import OWN_SIZES, ROLE, Role
from gpu_warden.core.units import MINUTE, iso
from gpu_warden.core.verdict import Verdict

from .at_zero import ZEROING, count_savings, count_undone
from .decision import GroupDecision, Need, Owed, Zeroed
from .facts import BACKSTOP, ZERO, Sizes
from .obstacles import in_its_set_up

BACK_WITHIN = 20 * MINUTE
NOT_BACK = "not-back"
NO_ROOM = "no-room"


def follow_our_zero(decision: GroupDecision, otherwise: Callable[[GroupDecision], GroupDecision]) -> GroupDecision:
    """`otherwise` judges a group that is up, or that is owed nothing. The stop must have been settled."""
    group, stop = decision.group, decision.state.stop
    owed = decision.state.owed or _owed_by_its_marker(decision)
    if not owed:
        return otherwise(decision)
    if not (decision.state.owed or ROLE in group.tags) and _sizes_back(decision, owed) != group.sizes:
        return _never_ours(decision, owed)
    if _has_new_sizes(decision, owed):
        minimum = group.sizes.minimum or min(owed.own.minimum, group.sizes.desired)  # a 0 is still ours
        owed = replace(owed, own=Sizes(minimum, group.sizes.desired))
    decision = decision.with_state(owed=owed)
    if stop and (ended := ZEROING.end_if_restarted(decision, stop)):
        decision, stop = ended if decision.state.restored_at else count_undone(ended, stop), None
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
    return _with_backstop(count_savings(decision, stop, until=iso(back)), owed)


def intend_release(decision: GroupDecision) -> GroupDecision:
    is_raised = decision.sizes and decision.sizes.desired > decision.group.sizes.desired
    return decision.with_state(restored_at=decision.now) if is_raised else decision


def confirm_release(decision: GroupDecision) -> GroupDecision:
    sizes = decision.sizes
    if stop := decision.state.stop:
        if decision.is_for_hours:
            decision = decision.with_state(undone=None)
        elif not decision.group.marked_sizes:
            decision = count_undone(decision, stop)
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
