"""What makes a training run due without being idle: its max-runtime, or being a zombie."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.stopping.idleness import Unknown, shortest
from gpu_warden.core.tags import NEVER, Role
from gpu_warden.core.units import MINUTE, format_duration

from ..findings.workloads import SIDECAR, SUPERSEDED, Workload
from ..model.decision import WorkloadDecision
from ..model.facts import Pod
from ..model.state import Cause
from ..parking.rules.warning import park_when_warned
from ..readings.rules.activity import measured_since, work_seen
from .carried_over import with_earlier_scans

ZOMBIE_AFTER = 30 * MINUTE  # a sidecar may still be uploading results


def end_of_runtime(decision: WorkloadDecision) -> datetime | None:
    limit = decision.policy.max_runtime if decision.role is Role.TRAINING else None
    return decision.started + limit if decision.started and limit else None


def judge_overrun(decision: WorkloadDecision) -> WorkloadDecision | None:
    due = end_of_runtime(decision)
    limit = decision.policy.max_runtime
    if not (due and limit) or decision.now < due - decision.policy.warn_before:
        return None
    reason = f"Its max-runtime of {format_duration(limit)} lets it run only until {decision.when(due)}."
    return park_when_warned(decision.falling_due(reason, cause=Cause.RUNTIME, due=due), not_before=due)


def judge_bare_pod(decision: WorkloadDecision, workload: Workload) -> WorkloadDecision:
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
