"""Whether a workload that runs and has opted in has been idle for long enough."""

from dataclasses import replace
from datetime import timedelta

from gpu_warden.core.hours import BOOTING
from gpu_warden.core.stopping.countdown import DEADLINE_TOLERANCE
from gpu_warden.core.stopping.idleness import Edge, Quiet, Unknown, shortest
from gpu_warden.core.tags import NEVER, Role
from gpu_warden.core.units import MINUTE, format_duration
from gpu_warden.core.verdict import Verdict

from ..findings.workloads import Workload
from ..model.decision import WorkloadDecision
from ..model.state import Cause
from ..parking.rules.warning import BLIND, park_when_warned
from ..readings.rules.activity import is_shared, last_gpu_work, measured_since, quiet_spell, working
from ..readings.rules.signals import TRAFFIC
from .carried_over import with_earlier_scans

STEP_DRIFT = 5 * MINUTE  # the steps of the readings begin anew at each scan
BLIND_AFTER = 15 * MINUTE


def judge_idleness(decision: WorkloadDecision, workload: Workload) -> WorkloadDecision:
    if decision.policy.idle_after == NEVER:
        return decision.leave_alone(Verdict.EXEMPT, "Its idle-after is never.")
    spell = _quiet(decision, workload)
    if isinstance(spell, Unknown):
        return _blind(decision, workload, spell)
    decision, quiet = with_earlier_scans(decision, spell)
    decision = _note_use(_note_interruption(decision, quiet), quiet)
    if quiet.busy_now:
        is_unsure = workload.activity.may_have_callers and quiet.signal == TRAFFIC
        activity = workload.activity if is_unsure else working(quiet)
        return decision.keep_finding_open(BLIND).leave_alone(activity.verdict, activity.reason)
    hours = decision.policy.hours
    if decision.role is Role.INFERENCE and (why := _why_serving(decision)):
        verdict = Verdict.IDLE if workload.activity.verdict is Verdict.IDLE else Verdict.QUIET
        return decision.leave_alone(verdict, f"It is idle. {why}", hours.next_closing(decision.now) if hours else None)
    window = _window(decision)
    lead = decision.policy.lead(window)
    if decision.now - quiet.since < lead:
        return _not_idle(decision, quiet, window)
    if grace := _grace(decision):
        return grace
    if (warned := decision.state.warned) and quiet.since + lead > warned.at + STEP_DRIFT:
        decision = decision.cancel_warning("It was not idle throughout its warning.")
    reason = _since_when(decision, quiet)
    not_before = quiet.since + window - DEADLINE_TOLERANCE
    if hours and (window < decision.policy.idle_after or decision.role is Role.INFERENCE):
        reason += " It is outside its working hours."
        closing = hours.next_closing(decision.now) if hours.is_open(decision.now) else None
        not_before = max(not_before, closing or not_before)
    return park_when_warned(decision.falling_due(reason, cause=Cause.IDLE), not_before)


def _quiet(decision: WorkloadDecision, workload: Workload) -> Quiet | Unknown:
    """The workload's own verdict will not do, since its policy may have other thresholds."""
    gpus = quiet_spell(workload.pods, decision.cluster, decision.policy.thresholds)
    if isinstance(gpus, Unknown) or gpus.busy_now:
        return gpus
    rest = measured_since(decision.live.pods, decision.cluster, decision.policy.thresholds)
    return rest if isinstance(rest, Unknown) else shortest([gpus, rest])


def _blind(decision: WorkloadDecision, workload: Workload, unknown: Unknown) -> WorkloadDecision:
    """Missing GPU readings are one finding for the whole cluster."""
    decision = decision.keep_all_findings_open().keep(Verdict.UNKNOWN, unknown.cause)
    is_new = any(not pod.started or decision.now - pod.started < BLIND_AFTER for pod in decision.live.pods)
    if any(is_shared(pod, decision.cluster) for pod in workload.pods):
        advice = "Have it request whole GPUs as nvidia.com/gpu, or remove its gpu-warden label."
    elif workload.activity.verdict is not Verdict.UNKNOWN and not is_new:
        advice = (
            "Have Prometheus keep cAdvisor's metrics for CPU, network and disk. "
            "Container Insights is read only for pods with GPUs."
        )
    else:
        return decision
    return decision.with_finding(BLIND, "is missing metrics, so it is not parked", unknown.cause, advice).costing(BLIND)


def _note_interruption(decision: WorkloadDecision, quiet: Quiet) -> WorkloadDecision:
    warned = decision.state.warned
    seen = decision.state.seen
    if warned and seen and quiet.edge is Edge.WORK and quiet.since > warned.at:
        return decision.with_state(seen=replace(seen, interrupted_at=decision.now))
    return decision


def _why_serving(decision: WorkloadDecision) -> str:
    hours = decision.policy.hours
    wake = decision.state.wake
    stop_time = decision.stop_time
    if not hours:
        return "A server is parked only outside its working hours, and it has none."
    if not decision.is_night(stop_time):
        return "A server is parked only outside its working hours."
    closing = hours.last_closing(stop_time)
    if wake and not wake.for_hours and not (closing and closing > wake.at):
        return "It was woken by hand, so it runs until its working hours next end."
    return ""


def _window(decision: WorkloadDecision) -> timedelta:
    """What was started outside its hours, or worked there after a warning, is wanted, and gets its whole window."""
    policy = decision.policy
    hours = policy.hours
    assert decision.started and decision.state.seen
    if not hours or decision.role is Role.TRAINING or hours.is_open(decision.stop_time):
        return policy.idle_after
    signs = filter(None, (decision.started, decision.state.seen.interrupted_at))
    is_wanted = any(hours.closed_throughout(moment, decision.stop_time) for moment in signs)
    return policy.idle_after if is_wanted else policy.after_hours_idle


def _grace(decision: WorkloadDecision) -> WorkloadDecision | None:
    wake = decision.state.wake
    policy = decision.policy
    if not wake or decision.role is Role.INFERENCE:
        return None
    until = wake.at + (policy.morning_grace if wake.for_hours else policy.lead(policy.idle_after))
    if decision.now >= until:
        return None
    how = "for its working hours" if wake.for_hours else "recently"
    reason = f"It was woken {how}, so it gets no warning before {decision.when(until)}."
    return decision.leave_alone(Verdict.QUIET, reason, until + policy.warn_before)


def _not_idle(decision: WorkloadDecision, quiet: Quiet, window: timedelta) -> WorkloadDecision:
    if quiet.edge is Edge.GAP:
        reason = f"Its readings have a gap in the last {format_duration(window)}."
        return decision.keep_all_findings_open().keep(Verdict.UNKNOWN, reason)
    reason = f"{_since_when(decision, quiet)} The limit is {format_duration(window)}."
    if (labelled := decision.state.labelled) and quiet == Quiet(labelled.at, Edge.HORIZON):
        reason += " It counts from when gpu-warden first saw its label."
    return decision.leave_alone(Verdict.QUIET, reason, (quiet.since + window).replace(second=0, microsecond=0))


def _since_when(decision: WorkloadDecision, quiet: Quiet) -> str:
    """A duration would change at each scan, and be stored each time."""
    or_earlier = " or earlier" if quiet.edge is Edge.HORIZON else ""
    return f"Idle since {decision.when(quiet.since)}{or_earlier}: its GPUs, CPUs, network and disks were quiet."


def _note_use(decision: WorkloadDecision, quiet: Quiet) -> WorkloadDecision:
    """Whatever began its quiet spell again counts as use, a gap in its readings too."""
    wake = decision.state.wake
    live = decision.live
    if not (wake and wake.for_hours and decision.started) or wake.was_used:
        return decision
    gpus_worked = any(last_gpu_work(pod, live.cluster, decision.policy.thresholds) for pod in live.holders)
    lingers = 2 * max(live.cluster.readings[pod.name].period for pod in live.holders)  # a mean outlasts its work
    is_used = gpus_worked or quiet.since > decision.started + BOOTING + lingers
    return decision.with_state(wake=replace(wake, was_used=True)) if is_used else decision
