"""The decision for one endpoint: take it on, keep it as planned, yield, restore it, or use the off switch."""

from dataclasses import replace

from gpu_warden.core.decision import Action
from gpu_warden.core.history import Event
from gpu_warden.core.tags import Role, is_ours
from gpu_warden.core.verdict import Verdict

from ..off_switch.rules.deletions import follow_deletion
from ..off_switch.rules.idleness import judge_use, note_opt_in, note_rest
from ..off_switch.rules.remaking import judge_deleted
from ..off_switch.rules.unused import with_unused_finding
from . import reports
from .decision import GONE, EndpointDecision, EndpointObservation
from .facts import Unit
from .ownership import as_found, note_others, standing_conflict
from .plan import plan, unmanageable
from .savings import count_savings
from .state import ConfirmedLimits, EndpointState, UnitState, Yielded
from .writes import Verb, to_forget, to_manage, to_release, to_yield, waits_for_repair


def decide(observation: EndpointObservation) -> EndpointDecision:
    endpoint = observation.endpoint
    decision = replace(
        EndpointDecision.about(observation), started=None if endpoint.status == GONE else endpoint.created
    )
    decision = follow_deletion(decision)
    if decision.state.deletion:
        decision = judge_deleted(decision, decision.state.deletion)
    return decision if decision.state.deletion else with_unused_finding(_decide_for_live(note_opt_in(decision)))


def _decide_for_live(decision: EndpointDecision) -> EndpointDecision:
    observation = decision.observation
    status = observation.endpoint.status
    why_not = _why_not_managed(decision)
    if status not in ("InService", GONE):
        reason = f"It is {status}, so nothing is written to it."
        decision = decision.keep_all_findings_open().keep(Verdict.CHANGING, reason)
        return decision if why_not else reports.morning_check(decision)
    decision = _adopt_leftovers(_forget_vanished(decision))
    if decision.policy.role is Role.DEV and not observation.endpoint.scales_to_zero:
        return _with_off_switch(decision)
    if why_not:
        return _not_managed(decision, why_not)
    decision = note_rest(decision)
    for unit in observation.endpoint.units:
        decision = _manage(decision, unit)
    decision = count_savings(reports.morning_check(reports.on_managing(decision)))
    return replace(decision, action=Action.SCALE) if decision.writes else decision


def _with_off_switch(decision: EndpointDecision) -> EndpointDecision:
    """Any autoscaling from its time as `inference` goes first, so that only its owner's is saved."""
    if decision.state.units or decision.state.announced:
        decision = _released(count_savings(_release_all(decision), managed=False), "its role is dev")
        return replace(decision, action=Action.RELEASE) if decision.writes else decision
    return judge_use(decision)


def _not_managed(decision: EndpointDecision, why: str) -> EndpointDecision:
    policy = decision.policy
    decision = _released(count_savings(_release_all(decision), managed=False), why)
    if policy.problem:
        decision = decision.hands_off()
    if policy.is_on_trial and not (decision.state.units or policy.snoozed_after(decision.now)):
        return reports.on_watching(_imagined(decision))
    if policy.role:
        decision = decision.keep_all_findings_open()
    return replace(decision, action=Action.RELEASE) if decision.writes else decision


def _why_not_managed(decision: EndpointDecision) -> str:
    policy = decision.policy
    if decision.observation.endpoint.status == GONE:
        return "it was deleted"
    if not policy.role:
        return "a tag is unreadable" if policy.problem else "it has not opted in"
    if until := policy.snoozed_after(decision.now):
        return f"it is snoozed until {decision.when(until)}"
    return policy.why_dry_run


def _forget_vanished(decision: EndpointDecision) -> EndpointDecision:
    """What was stored is void for a unit of the same name that was made later, unless its autoscaling lived on."""
    observation = decision.observation
    units = {unit.id: unit for unit in observation.endpoint.units}
    for unit_id, state in observation.state.units.items():
        unit = units.get(unit_id)
        scaling = observation.scaling(unit_id)
        if unit and (unit.created == state.created or scaling.holds_ours):
            decision = decision.storing(unit_id, replace(state, created=unit.created))
        elif writes := to_forget(state, scaling):
            decision = decision.storing(unit_id, state, writes)
        else:
            decision = decision.storing(unit_id, None)
            if unit and not decision.state.units:
                decision = decision.with_state(announced=False, at_opt_in={}, by_day={})
    return decision


def _adopt_leftovers(decision: EndpointDecision) -> EndpointDecision:
    """Our autoscaling without a record is an earlier stack's. We manage or undo it, whatever the tags say."""
    for unit in decision.observation.endpoint.units:
        scaling = decision.observation.scaling(unit.id)
        if unit.id not in decision.state.units and scaling.limits and scaling.holds_ours:
            state = as_found(unit, scaling, decision.now)
            reason = (
                f"An earlier stack managed {unit.name}, and its record is gone. "
                f"When it opts out, its limits will be {state.original}."
            )
            advice = "If you had other limits before, set them again after opting out."
            decision = decision.storing(unit.id, state).with_news("taken-over", "was taken over", reason, advice)
    return decision


def _manage(decision: EndpointDecision, unit: Unit) -> EndpointDecision:
    scaling = decision.observation.scaling(unit.id)
    stored = decision.state.units.get(unit.id)
    if not unit.ready or (stored and stored.created != unit.created):
        return decision.keep_all_findings_open()
    state, cause = note_others(stored or as_found(unit, scaling, decision.now), unit, scaling, decision.now)
    tags = repr(sorted((key, value) for key, value in decision.resource.tags.items() if is_ours(key)))
    if state.yielded and state.yielded.tags != tags:
        state = replace(state, count=state.count_to_restore, yielded=None, seen=None)
        cause = standing_conflict(scaling)
    if (why := unmanageable(unit, state, decision.policy)) and not (state.yielded or cause):
        return reports.report_only(_release(decision, unit) if stored else decision, unit, why)
    if cause and not state.yielded:
        state = replace(state, yielded=Yielded(tags, cause), seen=None)
    if yielded := state.yielded:
        writes = to_yield(unit, state, scaling)
        if not (writes or waits_for_repair(unit, state, scaling)):
            state = replace(state, written=tuple(limits for limits in state.written if limits == scaling.limits))
        return reports.on_yielding(decision.storing(unit.id, state, writes), unit, yielded)
    return _follow_plan(decision, unit, state)


def _follow_plan(decision: EndpointDecision, unit: Unit, state: UnitState) -> EndpointDecision:
    scaling = decision.observation.scaling(unit.id)
    use = decision.state.use
    wanted = plan(unit, scaling, state, decision.policy, decision.now, is_resting=bool(use and use.resting_since))
    writes = to_manage(wanted, scaling)
    written = {wanted.day, wanted.night}
    moves_limits = any(write.verb in (Verb.SET_LIMITS, Verb.SCHEDULE, Verb.UNSCHEDULE) for write in writes)
    if moves_limits:
        written |= {*state.written, *(write.value for write in writes if isinstance(write.value, tuple))}
        confirmed = None
    else:
        confirmed = ConfirmedLimits(wanted.due, wanted.until)
    state = replace(state, written=tuple(sorted(written)), day=wanted.day, seen=confirmed)
    return replace(decision.storing(unit.id, state, writes), plans=(*decision.plans, (unit, wanted)))


def _release_all(decision: EndpointDecision) -> EndpointDecision:
    for unit in decision.observation.endpoint.units:
        if unit.ready and (stored := decision.state.units.get(unit.id)) and stored.created == unit.created:
            decision = _release(decision, unit)
    return decision


def _release(decision: EndpointDecision, unit: Unit) -> EndpointDecision:
    scaling = decision.observation.scaling(unit.id)
    state, _ = note_others(decision.state.units[unit.id], unit, scaling, decision.now)
    if waits_for_repair(unit, state, scaling):
        return reports.on_failed_at_zero(decision.storing(unit.id, state), unit)
    writes = to_release(unit, state, scaling)
    return decision.storing(unit.id, replace(state, seen=None) if writes else None, writes)


def _released(decision: EndpointDecision, why: str) -> EndpointDecision:
    if decision.state.units:
        return decision.keep(Verdict.RESTORING, f"Its own autoscaling is being restored, because {why}.")
    was_managed = decision.state.announced
    gone = decision.observation.endpoint.status == GONE
    verdict = Verdict.SNOOZED if decision.policy.snoozed_after(decision.now) else Verdict.NOT_MANAGED
    if not (was_managed or gone or decision.policy.role):
        verdict = Verdict.NOT_OPTED_IN
    decision = replace(decision, state=EndpointState(use=decision.state.use))
    decision = decision.keep(verdict, f"It is not managed, because {why}.")
    if not was_managed:
        return decision
    reason = decision.reason if gone else f"{decision.reason} Its autoscaling is as its owner left it."
    units = decision.observation.endpoint.units
    short = [f"{unit.name} runs {unit.running} of {unit.desired}" for unit in units if unit.running < unit.desired]
    advice = f"Its capacity is not back yet: {', '.join(short)}. Check that it comes." if short else ""
    return decision.with_history(Event.RELEASED, reason).with_news("released", "is no longer managed", reason, advice)


def _imagined(decision: EndpointDecision) -> EndpointDecision:
    """Adds the plans that it would get if it were managed."""
    for unit in decision.observation.endpoint.units:
        scaling = decision.observation.scaling(unit.id)
        state = as_found(unit, scaling, decision.now)
        if why := unmanageable(unit, state, decision.policy):
            decision = reports.report_only(decision, unit, why)
        elif cause := standing_conflict(scaling):
            decision = reports.on_yielding(decision, unit, Yielded(tags="", cause=cause))
        else:
            wanted = plan(unit, scaling, state, decision.policy, decision.now)
            decision = replace(decision, plans=(*decision.plans, (unit, wanted)))
    return decision
