"""A dev endpoint that runs: when it has been unused for long enough, its warning, and its deletion.

Its metrics are read only once its window could be over, so one that is in use costs one read for each window.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.signals import Signal
from gpu_warden.core.finding import Finding
from gpu_warden.core.observation import require
from gpu_warden.core.policy import SHORTEST_LEAD
from gpu_warden.core.stopping.countdown import Phase
from gpu_warden.core.stopping.idleness import Edge, Unknown, covers, idle_since
from gpu_warden.core.tags import NEVER, Role
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict

from ...rules import reports
from ...rules.decision import GONE, EndpointDecision
from ...rules.facts import UnitType
from ...rules.plan import NEVER_MANAGED
from .definition import obstacles, spared_by_deleting
from .deletions import what_follows
from .readings import Need, last_request
from .state import Use

BLIND = "blind"
UNDELETABLE = "undeletable"


def note_opt_in(decision: EndpointDecision) -> EndpointDecision:
    """Its window begins when it is first seen tagged dev, and again with each deploy."""
    endpoint = decision.observation.endpoint
    use = decision.state.use
    if decision.policy.role is not Role.DEV or endpoint.status == GONE:
        use = None
    elif not use or (use.created, use.config) != (endpoint.created, endpoint.config):
        use = Use(since=decision.now, created=endpoint.created, config=endpoint.config)
    decision = decision.with_state(use=use).check_warning()
    if use and endpoint.status == "InService" and not endpoint.scales_to_zero:
        return decision
    return decision.cancel_warning("It has changed since its warning.").without_refusal()


def judge_use(decision: EndpointDecision) -> EndpointDecision:
    """This is for one that cannot scale to zero."""
    policy = decision.policy
    for unit in decision.observation.endpoint.units:
        if unit.kind in (UnitType.SERVERLESS, UnitType.SHADOW):
            decision = reports.report_only(decision, unit, NEVER_MANAGED[unit.kind])
            return decision.leave_alone(Verdict.REPORT_ONLY, decision.findings[-1].reason)
    if policy.idle_after == NEVER:
        return decision.leave_alone(Verdict.EXEMPT, "Its idle-after is never.")
    if until := policy.snoozed_after(decision.now):
        return decision.snoozed(until)
    if _is_early(decision):
        return _kept(decision.keep_finding_open(BLIND, UNDELETABLE))
    signals = require(decision.observation.requests, Need.REQUESTS)
    decision, unknown = _after_reading(decision, signals)
    if unknown:
        decision = _blind(decision, unknown)
    if _is_early(decision):
        return _kept(decision)
    return decision.keep(Verdict.UNKNOWN, _unknown(unknown)) if unknown else _due(decision, signals)


def note_rest(decision: EndpointDecision) -> EndpointDecision:
    """One that can scale to zero is not deleted. Its minimum is 0 from the end of its window until its next request."""
    use = decision.state.use
    if not use:
        return decision
    units = decision.observation.endpoint.units
    if decision.policy.idle_after == NEVER or not any(unit.can_reach_zero for unit in units):
        return _with_use(decision, resting_since=None)
    if use.resting_since and not any(unit.running for unit in units):
        return decision
    if not (use.resting_since or _window_is_over(decision)):
        return decision.keep_finding_open(BLIND)
    decision, unknown = _after_reading(decision, require(decision.observation.requests, Need.REQUESTS))
    if use.resting_since:
        return decision
    if unknown:
        return _blind(decision, unknown)
    return _with_use(decision, resting_since=decision.now) if _window_is_over(decision) else decision


def _window_is_over(decision: EndpointDecision) -> bool:
    return decision.now >= _use(decision).quiet_since + decision.policy.idle_after


def _after_reading(decision: EndpointDecision, signals: Sequence[Signal]) -> tuple[EndpointDecision, Unknown | None]:
    """Moves the start of its window past any request, and past any gap in its metrics."""
    use = _use(decision)
    if used_at := last_request(signals, use.quiet_since, decision.now):
        wanted_at = decision.now if decision.state.warned else use.wanted_at
        decision = _with_use(decision, used_at=used_at, wanted_at=wanted_at, unused_mornings=0, resting_since=None)
        decision = decision.cancel_warning("It has had a request.")
        if _is_early(decision):
            return decision, None
    quiet = idle_since(signals, _use(decision).quiet_since, decision.now)
    if isinstance(quiet, Unknown):
        return decision, quiet
    if quiet.edge is Edge.HORIZON or quiet.since <= _use(decision).quiet_since:
        return decision, None
    decision = _with_use(decision, since=quiet.since)
    has_gap = quiet.edge is Edge.GAP and _is_early(decision)
    return decision, Unknown(f"its metrics had a gap until {decision.when(quiet.since)}") if has_gap else None


def _due_at(decision: EndpointDecision) -> datetime:
    """Outside its hours the window is short, unless someone has shown there that it is wanted."""
    policy = decision.policy
    use = _use(decision)
    due = use.quiet_since + policy.idle_after
    if use.unused_mornings:
        due = max(due, use.since + policy.morning_grace)
    if not (hours := policy.hours):
        return due
    moment = decision.stop_time
    is_night = policy.is_night_ahead(moment)
    is_wanted = any(hours.closed_throughout(sign, moment) for sign in filter(None, (use.created, use.wanted_at)))
    closing = hours.last_closing(moment) if is_night and not is_wanted else hours.next_closing(moment)
    return min(due, max(closing, use.quiet_since + policy.after_hours_idle)) if closing else due


def _is_early(decision: EndpointDecision) -> bool:
    is_new = decision.now < _use(decision).quiet_since + SHORTEST_LEAD
    return is_new or decision.phase(_due_at(decision)) is Phase.KEEP


def _kept(decision: EndpointDecision) -> EndpointDecision:
    use = _use(decision)
    since = decision.when(use.quiet_since)
    reason = f"Its time without requests counts from {since} at the earliest."
    if use.quiet_since == use.used_at:
        reason = f"It had a request at {decision.when(use.quiet_since - MINUTE)}, and may have had more since."
    return decision.leave_alone(Verdict.KEPT, reason, _due_at(decision))


def _unknown(unknown: Unknown) -> str:
    return f"Its use is unknown, because {unknown.cause}."


def blind_finding(unknown: Unknown) -> Finding:
    advice = "Look for its metrics under AWS/SageMaker in CloudWatch. It runs until they cover its whole window."
    return Finding(BLIND, "is missing request metrics", _unknown(unknown), advice)


def _blind(decision: EndpointDecision, unknown: Unknown) -> EndpointDecision:
    return decision.keep_finding_open(UNDELETABLE).with_findings(blind_finding(unknown)).costing(BLIND)


def _due(decision: EndpointDecision, signals: Sequence[Signal]) -> EndpointDecision:
    observation = decision.observation
    due = _due_at(decision)
    since = _use(decision).quiet_since
    counting = "" if since == _use(decision).used_at else "gpu-warden began counting, at "
    reason = f"It has had no request since {counting}{decision.when(since)}."
    if due < since + decision.policy.idle_after:
        reason += " It is outside its working hours."
    if obstacle := next(obstacles(observation, require(observation.sources, Need.SOURCES)), None):
        reason = f"{reason} {obstacle.reason}"
        decision = decision.with_finding(UNDELETABLE, "is unused, but is not deleted", reason, obstacle.advice)
        return replace(decision.costing(UNDELETABLE), cause=obstacle.code).leave_alone(Verdict.BLOCKED, reason)
    spared, hourly = spared_by_deleting(observation)
    decision = replace(decision, evidence={"spared": spared, "spared_hourly": hourly})
    return _count_down(decision.falling_due(reason, due=due).still_refused(), signals)


def _count_down(decision: EndpointDecision, signals: Sequence[Signal]) -> EndpointDecision:
    reason = decision.reason
    warned = decision.state.warned
    phase = decision.phase(decision.due)
    if warned and phase is not Phase.WARN:
        is_confirmed = covers([signal for signal in signals if signal.required], warned.at, decision.now)
        if phase is Phase.ACT and is_confirmed:
            return decision.do(Action.STOP, Verdict.DUE, reason)
        return decision.keep(Verdict.WARNED, reason, warned.deadline)
    if denial := decision.recent_denial():
        return decision.keep(Verdict.BLOCKED, f"{reason} {denial}")
    return decision.warn("is deleted", what_follows(decision), due=decision.due)


def _use(decision: EndpointDecision) -> Use:
    assert decision.state.use
    return decision.state.use


def _with_use(decision: EndpointDecision, **fields: datetime | int | None) -> EndpointDecision:
    return decision.with_state(use=replace(_use(decision), **fields))  # type: ignore[arg-type]
