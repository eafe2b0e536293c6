"""The decision for one group, whatever its state."""

from dataclasses import replace

from gpu_warden.core.history import Event
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.tags import OWN_SIZES, Role, is_silenced
from gpu_warden.core.units import MINUTE, some_of
from gpu_warden.core.verdict import Verdict

from .at_zero import ZEROING
from .closing import idle_members, judge_closing
from .coming_back import follow_our_zero, follow_return
from .decision import GroupDecision, GroupObservation, GroupState
from .facts import BACKSTOP, ZERO
from .obstacles import MEMBER_TAG, in_its_set_up, in_members_tags, not_opted_in, outside_it, with_price

SETTLING = 2 * MINUTE  # a listing that is read this soon after our call may be from before it


def decide(observation: GroupObservation) -> GroupDecision:
    """Raises `Missing` if it needs a reading that the observation lacks."""
    started = max((member.host.booted for member in observation.members), default=None)
    decision = GroupDecision(observation=observation, state=observation.state, now=observation.now, started=started)
    group, owed = observation.group, observation.state.owed
    if observation.lost_record:
        return _without_its_record(decision)
    decision = decision.with_state(changing_since=None)  # it is set again for as long as it holds
    if not (is_silenced(decision.resource.tags) or decision.policy.control.paused):
        decision = decision.with_findings(*in_members_tags(observation), *outside_it(observation))
    if observation.failure:
        return _undescribed(decision)
    if not group:
        return _members_only(_forget(decision), "It has been deleted.")
    if owed and owed.created != group.created:
        decision = _forget(decision)
    if decision.policy.role is not Role.INFERENCE:
        decision = decision.with_state(undone=None)
    if _is_settling(decision):
        return decision.keep_all_findings_open().keep(Verdict.CHANGING, "Its sizes have just been changed.")
    decision = ZEROING.note_if_down(ZEROING.settle_intent(decision)).check_warning()
    return follow_our_zero(decision, otherwise=_as_its_owner_sized_it)


def _as_its_owner_sized_it(decision: GroupDecision) -> GroupDecision:
    observation, group, policy = decision.observation, decision.group, decision.policy
    if policy.control.paused:
        verdict = Verdict.KEPT if policy.role else Verdict.NOT_OPTED_IN
        return decision.keep_all_findings_open().keep(verdict, "Nothing is done, because gpu-warden is paused.")
    decision = follow_return(decision)
    if policy.problem:
        return decision.leave_alone(Verdict.HANDS_OFF, policy.problem).hands_off()
    if not policy.role:
        return _members_only(decision, "It has not opted in.")
    if group.sizes == ZERO:
        return _at_a_zero_of_its_own(decision)
    if policy.ignores_its_hours:
        return decision.leave_alone(Verdict.EXEMPT, "Its idle-after is never.")
    if finding := next(in_its_set_up(observation, group), None):
        return decision.leave_alone(Verdict.NOT_MANAGED, finding.reason).with_findings(with_price(finding, observation))
    if until := policy.snoozed_after(decision.now):
        return decision.snoozed(until)
    assert policy.hours
    return judge_closing(decision, policy.hours)


def _at_a_zero_of_its_own(decision: GroupDecision) -> GroupDecision:
    decision = decision.keep_all_findings_open().leave_alone(Verdict.STOPPED, "Someone else set it to zero.")
    if OWN_SIZES not in decision.group.tags:
        return decision
    reason = f"It is at zero, and its {OWN_SIZES} tag is unreadable or was copied from another group."
    return decision.with_finding("sizes-unknown", "stays at zero", reason, "Set its sizes, and remove that tag.")


def _members_only(decision: GroupDecision, reason: str) -> GroupDecision:
    observation = decision.observation
    if any(member.has_a_role for member in observation.members) and not is_silenced(decision.resource.tags):
        finding = not_opted_in(observation)
        if idle := idle_members(observation):
            reason = f"{finding.reason} Idle now: {some_of([member.host.id for member in idle])}."
            finding = replace(finding, reason=reason, hourly=total(member.hourly for member in idle))
        return decision.leave_alone(Verdict.REPORT_ONLY, finding.reason).with_findings(with_price(finding, observation))
    if observation.group and not observation.members:  # or it would be sent each time that the group scales out
        decision = decision.keep_finding_open("report-only", MEMBER_TAG)
    return decision.leave_alone(Verdict.NOT_OPTED_IN, reason)


def _undescribed(decision: GroupDecision) -> GroupDecision:
    """Its tags are those that were last seen."""
    decision = decision.keep_all_findings_open()
    reason = f"It could not be described: {decision.observation.failure}"
    owed = decision.state.owed
    if not (owed or decision.policy.role):
        return _members_only(decision, reason)
    advice = "Allow the rights in docs/permissions.md."
    if owed:
        advice += f" To give it its sizes back yourself: {decision.by_hand(owed.own)}"
    return decision.keep(Verdict.UNKNOWN, reason).with_finding("unchecked", "cannot be read", reason, advice)


def _without_its_record(decision: GroupDecision) -> GroupDecision:
    group = decision.group
    reason = f"gpu-warden cannot give {group.name} its sizes back: {decision.observation.lost_record}."
    advice = f"The scheduled action {BACKSTOP} raises its minimum when it opens."
    if own := group.marked_sizes:
        advice += f" To give it exactly its own sizes: {decision.by_hand(own)}"
    return decision.keep(Verdict.UNKNOWN, reason).with_finding("lost-record", "cannot be opened", reason, advice)


def _forget(decision: GroupDecision) -> GroupDecision:
    reason = "It was deleted."
    if decision.state.stop:
        decision = decision.with_history(Event.GONE, reason)
    return decision.cancel_warning(reason).with_state(**vars(GroupState()))


def _is_settling(decision: GroupDecision) -> bool:
    """A listing from before our own call would pass for someone else's change, and our way back would be removed."""
    state = decision.state
    if decision.group.sizes == ZERO:
        return bool(state.restored_at and not state.stop and decision.now < state.restored_at + SETTLING)
    return bool(state.stop and decision.now < state.stop.at + SETTLING)
