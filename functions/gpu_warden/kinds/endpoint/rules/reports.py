"""What its owner hears about an endpoint: that it was taken on, and what stands in the way. Never each night."""

from dataclasses import replace

from gpu_warden.core.decision import Action
from gpu_warden.core.history import Event
from gpu_warden.core.money.arithmetic import MONTH_HOURS, times, total
from gpu_warden.core.tags import NEVER, Role
from gpu_warden.core.units import HOUR, MINUTE, dollars, format_duration, plural, some_of
from gpu_warden.core.verdict import Verdict

from .decision import EndpointDecision
from .facts import Unit, UnitType
from .plan import next_change, serving_hours
from .state import Yielded

MORNING = 3 * HOUR  # a shortfall that begins later is not about the morning
MOST_NAMED = 8

_TO_COMPONENTS = (
    "If its callers can do without it, tag it gpu-warden = dev, so that it is deleted while unused. "
    "Or redeploy it as an inference component with MinInstanceCount = 0, or as an asynchronous endpoint."
)
_UNBLOCKING = {
    UnitType.PLAIN: ("A plain variant must keep one instance", _TO_COMPONENTS),
    UnitType.MULTI_MODEL: ("A multi-model variant must keep one instance", _TO_COMPONENTS),
    UnitType.COMPONENT: (
        "Its variant does not let SageMaker remove the last instance",
        "Update the endpoint to a configuration with ManagedInstanceScaling enabled and MinInstanceCount = 0.",
    ),
}


def on_managing(decision: EndpointDecision) -> EndpointDecision:
    if not decision.plans:
        reason = " ".join(notice.reason for notice in decision.findings) or "It has nothing that can be scaled yet."
        return decision.keep(Verdict.REPORT_ONLY, reason)
    until = min(filter(None, (plan.until for _, plan in decision.plans)), default=None)
    after_hours = any(plan.due != plan.day for _, plan in decision.plans)
    verdict = Verdict.AFTER_HOURS if after_hours else Verdict.MANAGED
    decision = _obstacles(decision.keep(verdict, _changes(decision), until))
    if decision.writes or decision.state.announced:
        return decision
    decision = decision.with_state(announced=True).with_history(Event.MANAGED, decision.reason)
    return decision.with_news("managed", "is now managed", decision.reason, _consequences(decision))


def on_watching(decision: EndpointDecision) -> EndpointDecision:
    """The engine's dry run turns this action into words. It has no writes, so it could change nothing."""
    if not decision.plans:
        return decision
    decision = _obstacles(decision.do(Action.SCALE, Verdict.MANAGED, _changes(decision)))
    return replace(decision, advice=_consequences(decision))


def on_yielding(decision: EndpointDecision, unit: Unit, yielded: Yielded) -> EndpointDecision:
    reason = f"{unit.name}: {yielded.cause} gpu-warden accepts that, and no longer sets its limits."
    advice = "To resume management, remove whatever else scales it, then edit any gpu-warden tag of the endpoint."
    return decision.with_finding("yielded", "is scaled by someone else", reason, advice, about=unit.id)


def on_failed_at_zero(decision: EndpointDecision, unit: Unit) -> EndpointDecision:
    reason = f"{unit.name} has failed while at zero copies, and SageMaker cannot change its count until it is repaired."
    advice = "Update or delete it. Until then gpu-warden's autoscaling stays, so that it is not left at zero."
    return decision.with_finding("failed", "cannot be restored yet", reason, advice, about=unit.id)


def report_only(decision: EndpointDecision, unit: Unit, why: str) -> EndpointDecision:
    reason = f"The {unit.kind} {unit.name} is not managed, because {why}."
    return decision.with_finding("report-only", "is only reported", reason, about=unit.id)


def morning_check(decision: EndpointDecision) -> EndpointDecision:
    """An accepted call is not capacity: a GPU shortage shows only in the count and the scaling activities."""
    observation = decision.observation
    hours = observation.policy.hours
    opening = hours.last_opening(observation.now) if hours else None
    for unit in observation.endpoint.units:
        state = decision.state.units.get(unit.id)
        if not (hours and opening and state and state.day) or state.yielded or unit.running >= state.day.low:
            continue
        warmed = state.since <= opening - observation.policy.scaling.warm_up + MINUTE
        if not (warmed and hours.is_open(observation.now) and observation.now < opening + MORNING):
            decision = decision.keep_finding_open(f"morning: {unit.id}")
            continue
        reason = (
            f"{unit.name} has {unit.running} of the {state.day.low} it needs, though its working hours began at "
            f"{decision.when(opening)}. {observation.last_activity.get(unit.id, '')}"
        )
        headline = "did not scale up in the morning"
        advice = "AWS keeps trying. If this type is often short, warm up earlier or remove the hours tag."
        decision = decision.with_finding("morning", headline, reason.strip(), advice, about=unit.id)
    if decision.verdict is Verdict.CHANGING and hours:
        return replace(decision, deadline=next_change(hours, observation.now))
    return decision


def _changes(decision: EndpointDecision) -> str:
    lines = []
    for unit, plan in decision.plans[:MOST_NAMED]:
        counted = "copies" if unit.kind is UnitType.COMPONENT else "instances"
        by_night = f" in working hours and {plan.night} outside them" if plan.actions else ""
        how = "keeps its own policies" if _may_never_shrink(decision, unit) else "scales with its load"
        lines.append(f"The {unit.kind} {unit.name} {how}: {plan.day} {counted}{by_night}.")
    if (more := len(decision.plans) - MOST_NAMED) > 0:
        lines.append(f"The same is true of {more} more.")
    return " ".join(lines)


def _consequences(decision: EndpointDecision) -> str:
    lines = []
    for unit, plan in decision.plans:
        may_rest = unit.can_reach_zero and _may_rest(decision)
        if may_rest:
            window = format_duration(decision.policy.idle_after)
            lines.append(f"It is never deleted. After {window} without requests, its minimum is 0 until the next one.")
        if not plan.night.high:
            lines.append("Outside its hours callers get errors, and nothing wakes it.")
        elif (plan.wake or may_rest) and unit.kind is UnitType.COMPONENT:
            lines.append("At zero, a request wakes it, and callers get errors for about ten minutes. They must retry.")
        elif plan.wake or may_rest:
            lines.append("At zero, requests queue for about ten minutes while it wakes.")
    if any(plan.actions and not _may_never_shrink(decision, unit) for unit, plan in decision.plans):
        lines.append(f"Expected saving, with no requests at night: {_monthly(decision, _removable(decision))}.")
    lines.append(f"Before a deploy that changes its type or variants: gpu-warden snooze {decision.resource.id} 2h")
    return "\n".join(dict.fromkeys(lines))


def _may_rest(decision: EndpointDecision) -> bool:
    return decision.policy.role is Role.DEV and decision.policy.idle_after != NEVER


def _may_never_shrink(decision: EndpointDecision, unit: Unit) -> bool:
    return decision.observation.scaling(unit.id).may_never_shrink


def _removable(decision: EndpointDecision) -> float | None:
    """The hourly price of the instances that its after-hours limits let go."""
    removable = {}
    for unit, plan in decision.plans:
        fleet = unit.fleet
        usual = decision.state.at_opt_in.get(fleet.variant, fleet.instances)
        if unit.kind is not UnitType.COMPONENT:
            removable[fleet] = max(0, min(usual, plan.day.low) - plan.night.low)
        else:
            removable[fleet] = usual if unit.can_reach_zero else 0
    held = {unit.fleet for unit, _ in decision.plans if _may_never_shrink(decision, unit)}
    return total(times(fleet.hourly, count) for fleet, count in removable.items() if count and fleet not in held)


def _monthly(decision: EndpointDecision, hourly: float | None) -> str:
    policy = decision.policy
    assert policy.hours
    share = serving_hours(policy.hours, policy.scaling.warm_up, decision.now).closed_share()
    return dollars(times(hourly, share * MONTH_HOURS), " a month")


def _own_policies(decision: EndpointDecision, unit: Unit) -> EndpointDecision:
    scaling = decision.observation.scaling(unit.id)
    found = []
    if scaling.their_grow_only:
        found.append(
            f"Its target tracking ({some_of(scaling.their_grow_only)}) has DisableScaleIn, so it never scales in."
        )
    if scaling.their_steps:
        found.append(
            f"It has step policies ({some_of(scaling.their_steps)}), which scale in only if their alarms say so."
        )
    reason = f"{unit.name}: {' '.join(found)} gpu-warden adds no tracking beside them, and promises no saving."
    advice = "Make sure that one of them removes capacity. Or delete them, and gpu-warden tracks its load."
    return decision.with_finding("own-policies", "is scaled by its own policies", reason, advice, about=unit.id)


def _obstacles(decision: EndpointDecision) -> EndpointDecision:
    policy = decision.policy
    for unit, _ in decision.plans:
        fleet = unit.fleet
        if unit.kind is UnitType.ASYNC and policy.closed_after_hours:
            reason = "Queued requests expire within six hours, so an asynchronous endpoint is never closed."
            advice = "It is run on demand instead. Remove its gpu-warden:after-hours tag."
            decision = decision.with_finding("closed", "cannot be closed", reason, advice)
        if _may_never_shrink(decision, unit):
            decision = _own_policies(decision, unit)
        elif not unit.can_reach_zero and policy.hours and policy.hours.spans:
            blocker, remedy = _UNBLOCKING[unit.kind]
            floor = fleet.instances if fleet.floor is None else fleet.floor
            kept = max(1, floor) if unit.kind is UnitType.COMPONENT else 1
            saving = _monthly(decision, times(fleet.hourly, kept))
            reason = f"{blocker}, so {fleet.variant} keeps {plural(kept, 'instance')} all night. "
            reason += f"Scaling to zero would save {saving}."
            advice = f"{remedy} Snooze it first, so that its autoscaling does not block the deploy."
            decision = decision.with_finding("zero", "cannot scale to zero", reason, advice, about=fleet.variant)
        elif not unit.can_reach_zero and policy.capacity and not policy.capacity.low:
            blocker, remedy = _UNBLOCKING[unit.kind]
            reason = f"{blocker}, so its minimum is 1, not the 0 that its capacity tag asks for."
            decision = decision.with_finding("zero", "cannot scale to zero", reason, remedy, about=fleet.variant)
        elif not unit.can_reach_zero and _may_rest(decision):
            blocker, remedy = _UNBLOCKING[unit.kind]
            reason = f"{blocker}, and an endpoint with components is never deleted. So it is billed while unused."
            decision = decision.with_finding("zero", "cannot scale to zero", reason, remedy, about=fleet.variant)
    return decision
