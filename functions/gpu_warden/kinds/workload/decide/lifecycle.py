"""The decision for one workload, whatever its state."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.stopping.countdown import FOLLOWED_FOR
from gpu_warden.core.stopping.idleness import Unknown, shortest
from gpu_warden.core.tags import NEVER, Role, is_silenced
from gpu_warden.core.units import MINUTE, format_duration, plural
from gpu_warden.core.verdict import Verdict

from ..findings.workloads import IDLE, SIDECAR, SUPERSEDED, Workload
from ..model.annotations import describe_problem
from ..model.decision import LastCheck, WorkloadDecision, WorkloadObservation
from ..model.facts import Pod
from ..model.state import Cause, WorkloadState
from ..parking.rules.parks import abandon_park, follow_park, wait_if_park_unknown
from ..parking.rules.waking import follow_wake, judge_parked, tidy_up, with_overdue_wake, with_revert_finding
from ..parking.rules.warning import park_when_warned
from ..readings.rules.activity import measured_since, work_seen
from .carried_over import track_pods, with_earlier_scans
from .idleness import judge_idleness

ZOMBIE_AFTER = 30 * MINUTE  # a sidecar may still be uploading results


def decide_workload(observation: WorkloadObservation) -> WorkloadDecision:
    """Raises `Missing` if it needs an answer that the observation lacks."""
    decision = WorkloadDecision.about(observation)
    if isinstance(observation.listed, LastCheck):
        return _as_last_seen(decision, observation.listed)
    if not observation.listed:
        return _forget(abandon_park(decision), "Its cluster is no longer in the settings.")
    if unclear := wait_if_park_unknown(decision):
        return unclear
    decision = track_pods(follow_wake(follow_park(decision))).check_warning()
    decision = with_revert_finding(_with_unreadable_tags(decision))
    if decision.state.park:
        return judge_parked(decision).remembered()
    if tidying := tidy_up(decision):
        return tidying.remembered()
    if workload := decision.live.workload:
        return _running(decision, workload).remembered()
    return _without_gpus(decision)


def _with_unreadable_tags(decision: WorkloadDecision) -> WorkloadDecision:
    if not decision.policy.problem:
        return decision
    of_namespace = decision.cluster.namespace_tags(decision.live.owner.namespace)
    reason = describe_problem(decision.policy, decision.resource.tags, of_namespace)
    advice = "gpu-warden leaves it alone until that is corrected."
    return decision.with_bad_tags("has an unreadable label or annotation", reason, advice)


def _running(decision: WorkloadDecision, workload: Workload) -> WorkloadDecision:
    policy = decision.policy
    if policy.problem:
        return _reported(decision, workload)
    if not policy.role:
        return _reported(decision.leave_alone(workload.activity.verdict, workload.activity.reason), workload)
    if until := policy.snoozed_after(decision.now):
        return decision.snoozed(until)
    if decision.state.reverted:
        return decision.leave_alone(Verdict.REPORT_ONLY, f"{decision.state.reverted} It will not be parked again.")
    return _judge_overrun(decision) or _within_its_time(decision, workload)


def _within_its_time(decision: WorkloadDecision, workload: Workload) -> WorkloadDecision:
    switch = decision.live.switch
    is_bare = bool(decision.role is Role.TRAINING and switch and switch.recipe.is_eviction)
    decision = _judge_bare_pod(decision, workload) if is_bare else judge_idleness(decision, workload)
    if decision.cause:  # its warning, or what stands in the way, says enough
        return decision
    deadlines = filter(None, (decision.deadline, _end_of_runtime(decision)))
    decision = replace(decision, deadline=min(deadlines, default=None))
    if decision.role is Role.INFERENCE and not decision.policy.hours and decision.verdict is Verdict.IDLE:
        advice = 'To have it parked at night, annotate it: gpu-warden/hours="Mon-Fri 08:00-20:00"'
        decision = decision.with_finding(IDLE, "holds idle GPUs", decision.reason, advice).costing(IDLE)
    return _reported(decision, workload, is_idleness_news=is_bare or workload.activity.may_have_callers)


def _reported(decision: WorkloadDecision, workload: Workload, *, is_idleness_news: bool = True) -> WorkloadDecision:
    if is_silenced(workload.resource.tags):
        return decision
    if decision.policy.snoozed_after(decision.now):
        return decision.keep_all_findings_open()
    decision = decision.keep_finding_open(SUPERSEDED)  # the later try may have ended and gone
    if workload.activity.verdict in (Verdict.UNKNOWN, Verdict.IDLE):
        decision = decision.keep_finding_open(IDLE)
    news = (finding for finding in workload.findings if is_idleness_news or finding.key != IDLE)
    return decision.with_findings(*news)


def _without_gpus(decision: WorkloadDecision) -> WorkloadDecision:
    """It is remembered only while its last park still matters."""
    switch = decision.live.switch
    wake = decision.state.wake
    is_recent = wake and (wake.is_awaited or decision.policy.role) and decision.now < wake.at + FOLLOWED_FOR
    if not (switch and (switch.note or is_recent or decision.state.reverted)):
        return _forget(decision, "It holds no GPU any more.")
    if wake and ((wake.is_awaited and not wake.had_pods) or decision.live.pods):
        return decision.leave_alone(Verdict.STARTING, "It was woken, and its pods have no nodes yet.").remembered()
    return decision.leave_alone(Verdict.STOPPED, "It holds no GPU, though it is not parked.").remembered()


def _forget(decision: WorkloadDecision, reason: str) -> WorkloadDecision:
    decision = replace(decision.cancel_warning(reason), state=WorkloadState(), findings=())
    return decision.keep(Verdict.REPORT_ONLY, reason)


def _as_last_seen(decision: WorkloadDecision, last: LastCheck) -> WorkloadDecision:
    decision = replace(decision, findings=tuple(notice.finding for notice in last.findings))
    state = decision.state
    if last.has_failed or not (last.health.read_at and last.health.is_current(decision.now)):
        since = f" since {decision.when(last.health.read_at)}" if last.health.read_at else ""
        parked = f"It was parked at {decision.when(state.park.at)}. " if state.park else ""
        reason = f"{parked}Its cluster has not been read{since}. `gpu-warden doctor` shows why."
        return with_overdue_wake(decision.keep_all_findings_open().keep(Verdict.UNKNOWN, reason), advice="")
    verdict = Verdict(state.verdict)
    reason = state.reason
    until = decision.policy.snoozed_after(decision.now)
    if until and decision.policy.role and not state.park:
        return decision.keep(Verdict.SNOOZED, f"It is snoozed until {decision.when(until)}.")
    if state.park and state.park.asked_by:
        reason += f" {state.park.asked_by} has asked to wake it."
    if state.gpus:
        reason += f" It held {plural(state.gpus, 'GPU')} at {decision.when(last.health.read_at)}."
    if until and not decision.policy.role:
        reason += f" Its findings are snoozed until {decision.when(until)}."
    return decision.keep(verdict, reason, state.deadline)


def _end_of_runtime(decision: WorkloadDecision) -> datetime | None:
    limit = decision.policy.max_runtime if decision.role is Role.TRAINING else None
    return decision.started + limit if decision.started and limit else None


def _judge_overrun(decision: WorkloadDecision) -> WorkloadDecision | None:
    due = _end_of_runtime(decision)
    limit = decision.policy.max_runtime
    if not (due and limit) or decision.now < due - decision.policy.warn_before:
        return None
    reason = f"Its max-runtime of {format_duration(limit)} lets it run only until {decision.when(due)}."
    return park_when_warned(decision.falling_due(reason, cause=Cause.RUNTIME, due=due), not_before=due)


def _judge_bare_pod(decision: WorkloadDecision, workload: Workload) -> WorkloadDecision:
    """An eviction cannot be undone, so idleness is not enough."""
    found = {finding.key: finding.reason for finding in workload.findings}
    may_go = decision.policy.idle_after != NEVER
    seen = decision.state.seen
    if seen and not workload.pods[0].work_ended and (superseded := found.get(SUPERSEDED, seen.superseded)):
        decision = decision.with_state(seen=replace(seen, superseded=superseded))
        if may_go:
            return park_when_warned(decision.falling_due(superseded, cause=Cause.SUPERSEDED))
    if may_go and SIDECAR in found:
        decision, has_rested = _since_its_work_ended(decision, workload.pods[0])
        if has_rested:
            return park_when_warned(decision.falling_due(found[SIDECAR], cause=Cause.ZOMBIE))
    rule = "A pod without an owner is evicted only when its work has ended or been replaced, or after its max-runtime."
    return decision.leave_alone(workload.activity.verdict, f"{workload.activity.reason} {rule}")


def _since_its_work_ended(decision: WorkloadDecision, pod: Pod) -> tuple[WorkloadDecision, bool]:
    """Whether the rest of it has been seen quiet for long enough. Its GPU may no longer report."""
    cluster = decision.cluster
    policy = decision.policy
    rest = measured_since([pod], cluster, policy.thresholds)
    if isinstance(rest, Unknown) or not pod.work_ended or pod.has_claim:
        return decision, False
    decision, quiet = with_earlier_scans(decision, shortest([rest, *work_seen(pod.owner, cluster, policy.thresholds)]))
    wait = policy.idle_after if "idle_after" in policy.from_tags or policy.named.idle_after else ZOMBIE_AFTER
    return decision, not quiet.busy_now and decision.now - max(quiet.since, pod.work_ended) >= wait
