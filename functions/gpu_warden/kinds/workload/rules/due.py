"""Whether a workload that runs and has opted in is due: because it is idle, a zombie, or past its time."""

from dataclasses import replace
from datetime import datetime, timedelta
from zlib import crc32

from gpu_warden.core.formatting import format_duration
from gpu_warden.core.idleness import Edge, Quiet, Unknown, shortest
from gpu_warden.core.tags import NEVER, Role
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict

from .activity import cpus_quiet, is_shared, last_gpu_work, quiet_spell, working
from .decision import WorkloadDecision
from .state import NOTED_EVERY, Cause, Seen
from .warning import park_when_warned
from .workloads import SIDECAR, SUPERSEDED, Workload

SHORTEST_LEAD = 5 * MINUTE
ZOMBIE_AFTER = 30 * MINUTE  # a sidecar may still be uploading results
READINGS_LAG = 10 * MINUTE
BLIND = "blind"
BLIND_AFTER = 15 * MINUTE


def with_what_was_seen(decision: WorkloadDecision) -> WorkloadDecision:
    """It sets `started`, which outlasts a pod that is replaced."""
    look = decision.look
    starts = [pod.started for pod in look.holders if pod.started]
    if not (starts and decision.policy.role) or decision.state.park:
        return replace(decision, started=min(starts, default=None)).with_state(seen=None)
    pods = crc32(" ".join(sorted(pod.name.name for pod in look.holders)).encode())
    seen = decision.state.seen
    began = look.switch.top.began if look.switch else None
    if not seen or (began and began > seen.running_since):  # it has been made anew, or resumed
        wake = decision.state.wake  # a pod from before it may still be ending
        seen = Seen(pods=pods, running_since=max(min(starts), wake.at) if wake else min(starts))
    if seen.pods != pods:  # one that has gone may have been working
        seen = Seen(pods=pods, pods_changed_at=look.snapshot.at, running_since=seen.running_since)
    is_timed = decision.role is Role.TRAINING
    return replace(decision, started=seen.running_since if is_timed else min(starts)).with_state(seen=seen)


def judge_run(decision: WorkloadDecision, workload: Workload) -> WorkloadDecision:
    """The causes that do not need idleness. If neither holds, the decision has no cause, and is only for a bare pod."""
    switch = decision.look.switch
    found = {finding.key: finding.reason for finding in workload.findings}
    if switch and switch.recipe.is_eviction and decision.policy.idle_after != NEVER:
        if SUPERSEDED in found:
            return park_when_warned(decision.falling_due(found[SUPERSEDED], cause=Cause.SUPERSEDED))
        if SIDECAR in found:
            decision, has_rested = _since_its_work_ended(decision, workload)
            if has_rested:
                return park_when_warned(decision.falling_due(found[SIDECAR], cause=Cause.ZOMBIE))
    limit = decision.policy.max_runtime
    due = decision.started + limit if decision.started and limit else None
    if limit and due and decision.now >= due - decision.policy.warn_before:
        reason = f"Its max-runtime of {format_duration(limit)} lets it run only until {decision.when(due)}."
        return park_when_warned(decision.falling_due(reason, cause=Cause.RUNTIME, due=due), not_before=due)
    rule = "A pod without an owner is evicted only as a zombie, or after its max-runtime."
    return decision.leave_running(workload.activity.verdict, f"{workload.activity.reason} {rule}", due)


def judge_idleness(decision: WorkloadDecision, workload: Workload) -> WorkloadDecision:
    if decision.policy.idle_after == NEVER:
        return decision.leave_running(Verdict.EXEMPT, "Its idle-after is never.")
    spell = _quiet(decision, workload)
    if isinstance(spell, Unknown):
        return _blind(decision, workload, spell)
    decision, quiet = _with_earlier_looks(decision, spell)
    if quiet.busy_now:
        return decision.leave_running(Verdict.WORKING, working(quiet).reason)
    if decision.role is Role.INFERENCE and (why := _why_serving(decision)):
        return _serving(decision, workload, why)
    window = _window(decision)
    lead = _lead(decision, window)
    if decision.now - quiet.since < lead:
        return _not_idle(decision, quiet, window)
    if grace := _grace(decision):
        return grace
    if (warned := decision.state.warned) and quiet.since + lead > warned.at + READINGS_LAG / 2:
        decision = decision.cancel_warning("It was not idle throughout its warning.")
    reason = _since_when(decision, quiet)
    hours = decision.policy.hours
    if not (hours and (window < decision.policy.idle_after or decision.role is Role.INFERENCE)):
        return park_when_warned(decision.falling_due(reason, cause=Cause.IDLE))
    closing = hours.next_closing(decision.now) if hours.is_open(decision.now) else None
    decision = decision.falling_due(f"{reason} It is outside its hours.", cause=Cause.IDLE)
    return park_when_warned(decision, not_before=closing)


def _quiet(decision: WorkloadDecision, workload: Workload) -> Quiet | Unknown:
    look = decision.look
    gpus = quiet_spell(workload.pods, look.snapshot, decision.policy.thresholds)
    if isinstance(gpus, Unknown) or gpus.busy_now:
        return gpus
    cpus = cpus_quiet(look.pods, look.snapshot, decision.policy.thresholds)
    return cpus if isinstance(cpus, Unknown) else shortest([gpus, cpus])


def _blind(decision: WorkloadDecision, workload: Workload, unknown: Unknown) -> WorkloadDecision:
    """Missing GPU readings are one finding for the whole cluster."""
    snapshot = decision.look.snapshot
    decision = decision.keep_all_findings_open().keep(Verdict.UNKNOWN, unknown.cause)
    is_new = any(not pod.started or decision.now - pod.started < BLIND_AFTER for pod in decision.look.pods)
    if any(is_shared(pod, snapshot) for pod in workload.pods):
        advice = "Give it whole GPUs, or take its gpu-warden label off."
    elif workload.activity.verdict is not Verdict.UNKNOWN and not is_new:
        advice = "Have Prometheus collect cAdvisor's metrics. Container Insights is read only for pods with GPUs."
    else:
        return decision
    return decision.with_finding(BLIND, "cannot be judged, so it is never parked", unknown.cause, advice).costing(BLIND)


def _since_its_work_ended(decision: WorkloadDecision, workload: Workload) -> tuple[WorkloadDecision, bool]:
    """Whether the rest of a bare pod has been seen quiet for long enough. Its GPU may no longer report."""
    (pod, *_) = workload.pods
    snapshot = decision.look.snapshot
    policy = decision.policy
    cpus = cpus_quiet([pod], snapshot, policy.thresholds)
    if isinstance(cpus, Unknown) or not pod.work_ended:
        return decision, False
    decision, quiet = _with_earlier_looks(
        decision, shortest([cpus, last_gpu_work(pod, snapshot, policy.thresholds) or cpus])
    )
    wait = policy.idle_after if "idle_after" in policy.from_tags or policy.named.idle_after else ZOMBIE_AFTER
    return decision, not quiet.busy_now and decision.now - max(quiet.since, pod.work_ended) >= wait


def _with_earlier_looks(decision: WorkloadDecision, spell: Quiet) -> tuple[WorkloadDecision, Quiet]:
    """Readings go back only so far. A longer spell is put together from looks that overlap."""
    seen = decision.state.seen
    assert seen
    is_joined = seen.still_quiet_at and spell.since <= seen.still_quiet_at - READINGS_LAG
    if spell.edge is Edge.HORIZON and seen.quiet_since and is_joined:
        spell = replace(spell, since=min(spell.since, seen.quiet_since))
    if spell.busy_now:
        seen = replace(seen, quiet_since=None, still_quiet_at=None)
    elif not seen.still_quiet_at or spell.since > seen.still_quiet_at - READINGS_LAG or _is_stale(seen, decision.now):
        seen = replace(seen, quiet_since=spell.since, still_quiet_at=decision.look.snapshot.at)
    if seen.pods_changed_at:
        spell = shortest([spell, Quiet(seen.pods_changed_at, Edge.BOOT)])
    return decision.with_state(seen=seen), spell


def _is_stale(seen: Seen, now: datetime) -> bool:
    return not seen.still_quiet_at or now - seen.still_quiet_at >= NOTED_EVERY


def _why_serving(decision: WorkloadDecision) -> str:
    hours = decision.policy.hours
    wake = decision.state.wake
    stop_time = decision.stop_time
    if not hours:
        return "It has no hours, and a server is parked only outside them."
    if not hours.closed_throughout(stop_time, stop_time + decision.policy.scaling.warm_up):
        return "A server is parked only outside its hours."
    closing = hours.last_closing(stop_time)
    if wake and not wake.for_hours and not (closing and closing > wake.at):
        return "It was woken by hand, so it stays up until its hours next close."
    return ""


def _serving(decision: WorkloadDecision, workload: Workload, why: str) -> WorkloadDecision:
    hours = decision.policy.hours
    verdict = Verdict.IDLE if workload.activity.verdict is Verdict.IDLE else Verdict.QUIET
    return decision.leave_running(verdict, f"It is quiet. {why}", hours.next_closing(decision.now) if hours else None)


def _window(decision: WorkloadDecision) -> timedelta:
    """Whatever was started outside its hours is wanted outside them, and gets its whole window."""
    policy = decision.policy
    hours = policy.hours
    assert decision.started
    if not hours or decision.role is Role.TRAINING or hours.is_open(decision.stop_time):
        return policy.idle_after
    is_wanted = hours.closed_throughout(decision.started, decision.stop_time)
    return policy.idle_after if is_wanted else policy.after_hours_idle


def _lead(decision: WorkloadDecision, window: timedelta) -> timedelta:
    """How long it must have been idle to be warned."""
    return max(window - decision.policy.warn_before, SHORTEST_LEAD)


def _grace(decision: WorkloadDecision) -> WorkloadDecision | None:
    wake = decision.state.wake
    policy = decision.policy
    if not wake or decision.role is Role.INFERENCE:
        return None
    until = wake.at + (policy.morning_grace if wake.for_hours else _lead(decision, policy.idle_after))
    if decision.now >= until:
        return None
    how = "for its opening hours" if wake.for_hours else "lately"
    reason = f"It was woken {how}, so it gets no warning before {decision.when(until)}."
    return decision.leave_running(Verdict.QUIET, reason, until + policy.warn_before)


def _not_idle(decision: WorkloadDecision, quiet: Quiet, window: timedelta) -> WorkloadDecision:
    if quiet.edge is Edge.GAP:
        reason = f"Its readings have a gap in the last {format_duration(window)}."
        return decision.keep_all_findings_open().keep(Verdict.UNKNOWN, reason)
    reason = f"{_since_when(decision, quiet)} It is due after {format_duration(window)}."
    return decision.leave_running(Verdict.QUIET, reason, (quiet.since + window).replace(second=0, microsecond=0))


def _since_when(decision: WorkloadDecision, quiet: Quiet) -> str:
    """A duration would change at each look, and be stored each time."""
    or_earlier = " or earlier" if quiet.edge is Edge.HORIZON else ""
    return f"Its GPUs and CPUs have been quiet since {decision.when(quiet.since)}{or_earlier}."
