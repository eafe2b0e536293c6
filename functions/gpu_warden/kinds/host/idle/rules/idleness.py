"""Is a running host idle? Every GPU must be quiet, and CPU, network, disk and GPU memory each have a veto."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_warden.core.facts.signals import Point, gpu_signal
from gpu_warden.core.history import Evidence
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.idleness import Edge, Quiet, Unknown, shortest
from gpu_warden.core.tags import NEVER, Role
from gpu_warden.core.units import MINUTE, format_duration
from gpu_warden.core.verdict import Verdict

from ...model.decision import HostDecision
from ...model.observation import STARVED_AFTER, HostObservation, Need
from ...model.state import StopCause
from ...stop.rules.warning import stop_when_warned
from .blindness import BLIND_AFTER, blind, may_stop_without_gpu_metrics, report_blind
from .mig import MEMORY, MIG, held_by_a_process, is_judged_by_memory, quiet_by_memory, report_held
from .stuck import report_false_work, report_starved


def judge_idleness(decision: HostDecision) -> HostDecision:
    observation = decision.observation
    now = decision.now
    if decision.policy.idle_after == NEVER:
        is_own = "idle_after" in decision.policy.from_tags
        reason = "Its idle-after tag is never." if is_own else "Its policy sets idle_after to never."
        decision = report_false_work(decision).keep_unwarned(Verdict.EXEMPT, reason)
        return replace(decision, settled_until=now + STARVED_AFTER)
    window = observation.window_at(decision.stop_time)
    gpu = _gpu_quiet(observation)
    if isinstance(gpu, Unknown):
        if _is_judged_without_gpu(decision):
            return _by_activity(report_blind(decision, gpu), gpu=None, window=window)
        return blind(decision, gpu)
    if is_judged_by_memory(observation):
        decision = decision.keep_finding_open(MIG)  # or it would be sent after each job
    if gpu.busy_now and gpu.signal == MEMORY:
        other = observation.activity_quiet()
        if isinstance(other, Quiet) and now - other.since < window:
            return _not_idle(decision, other, window) if other.busy_now else held_by_a_process(decision, gpu)
        return report_held(held_by_a_process(decision, gpu))
    if gpu.busy_now or now - gpu.since < min(decision.policy.lead(window), STARVED_AFTER):
        return _not_idle(report_false_work(decision), gpu, window)
    return _by_activity(decision, gpu, window)


def gpus_worked_this_boot(observation: HostObservation) -> bool | Unknown:
    booted = observation.host.booted
    thresholds = observation.policy.thresholds
    signal = gpu_signal(require(observation.gpu, Need.GPU), thresholds)
    if signal.series.since > booted and not signal.work():
        signal = gpu_signal(require(observation.peak_since_boot, Need.PEAK_SINCE_BOOT), thresholds)
    if signal.series.failed:
        return Unknown("the query for its GPU metrics failed")
    return any(point.at >= booted for point in signal.work())


def _gpu_quiet(observation: HostObservation) -> Quiet | Unknown:
    """The last quarter of an hour settles it for a working host; only the others need their whole window read."""
    if observation.hardware is None:
        return Unknown(f"EC2 would not describe the type {observation.host.type}")
    recent = require(observation.recent_gpu, Need.RECENT_GPU)
    quiet = observation.gpu_quiet(recent)
    if isinstance(quiet, Unknown):
        return quiet if recent.failed else quiet_by_memory(observation) or quiet
    if quiet.edge is Edge.WORK:
        return quiet
    return observation.gpu_quiet(require(observation.gpu, Need.GPU))


def _is_judged_without_gpu(decision: HostDecision) -> bool:
    hours = decision.policy.hours
    recent = decision.observation.recent_gpu
    if not (may_stop_without_gpu_metrics(decision) and hours) or hours.is_open(decision.stop_time):
        return False
    if recent is None or recent.failed or decision.now - decision.host.booted < BLIND_AFTER:
        return False
    return not require(decision.observation.any_gpu_series, Need.ANY_GPU_SERIES)


def _by_activity(decision: HostDecision, gpu: Quiet | None, window: timedelta) -> HostDecision:
    observation = decision.observation
    other = observation.activity_quiet()
    if isinstance(other, Unknown):
        return blind(decision, other)
    quiet = shortest(filter(None, (gpu, other, _since_new_job(decision))))
    lead = decision.policy.lead(window)
    if quiet.busy_now or decision.now - quiet.since < lead:
        return _not_idle(report_starved(decision, gpu, other), quiet, window)
    if decision.now < (until := _end_of_grace(decision)):
        reason = f"It was started for its working hours, so it gets no warning before {decision.when(until)}."
        return decision.keep_unwarned(Verdict.QUIET, reason, until + decision.policy.warn_before)
    if decision.was_warned_before(quiet.since + lead):
        sign = quiet.work or "a gap in its metrics"
        decision = decision.cancel_warning(f"It was not idle throughout its warning ({sign}).")
    cause = _stop_cause(observation)
    if isinstance(cause, Unknown):
        return blind(decision, cause)
    evidence = _evidence(observation, quiet)
    reason = _idle_reason(observation, quiet, evidence)
    if window < decision.policy.idle_after:
        reason += " It is outside its working hours."
    return stop_when_warned(replace(decision, evidence=evidence).falling_due(reason, cause=cause))


def _since_new_job(decision: HostDecision) -> Quiet | None:
    started = decision.policy.job_started
    return Quiet(since=min(started, decision.now), edge=Edge.WORK, work="a job began") if started else None


def _end_of_grace(decision: HostDecision) -> datetime:
    """A host that we started for its opening hours gets no warning before then."""
    booted = decision.host.booted
    return booted + decision.policy.morning_grace if decision.state.our_boot == booted else booted


def _not_idle(decision: HostDecision, quiet: Quiet, window: timedelta) -> HostDecision:
    if quiet.edge is Edge.GAP:
        return blind(decision, Unknown(f"its metrics have a gap that ended at {decision.when(quiet.since)}"))
    if quiet.busy_now:
        decision = decision.keep(Verdict.WORKING, f"It is working: {quiet.work}.")
    else:
        began = f"its last work ({quiet.work})" if quiet.edge is Edge.WORK else "it booted"
        so_far = format_duration(decision.now - quiet.since)
        reason = f"It has been idle for {so_far}, since {began}. The limit is {format_duration(window)}."
        deadline = max(_end_of_window(decision, quiet, window), _end_of_grace(decision) + decision.policy.warn_before)
        decision = decision.keep(Verdict.QUIET, reason, deadline=None if decision.obstacle else deadline)
    shortest_window = decision.policy.after_hours_idle if decision.policy.hours else window
    earliest_warning = quiet.since + decision.policy.lead(shortest_window)
    return replace(decision.cancel_warning(decision.reason), settled_until=earliest_warning)


def _end_of_window(decision: HostDecision, quiet: Quiet, window: timedelta) -> datetime:
    """The window shrinks when its hours end."""
    hours = decision.policy.hours
    closing = hours.next_closing(decision.now) if hours and hours.is_open(decision.now) else None
    if not closing:
        return quiet.since + window
    return min(quiet.since + window, max(closing, quiet.since + decision.observation.window_at(closing)))


def _stop_cause(observation: HostObservation) -> StopCause | Unknown:
    if observation.policy.role is not Role.TRAINING:
        return StopCause.DEV_IDLE
    if not observation.policy.may_terminate:
        return StopCause.STOP_ONLY
    worked = gpus_worked_this_boot(observation)
    if isinstance(worked, Unknown):
        return worked
    return StopCause.ABANDONED if worked else StopCause.NEVER_TRAINED


def _evidence(observation: HostObservation, quiet: Quiet) -> Evidence:
    activity = observation.own_activity()
    gpu = observation.gpu or observation.recent_gpu

    def peak(points: Sequence[Point]) -> float | None:
        values = [value for at, value in points if at >= quiet.since]
        return round(max(values), 3) if values else None

    return {
        "idle_minutes": round((observation.now - quiet.since) / MINUTE),
        "gpu_percent": peak(gpu.points if gpu else []),
        "cpu_cores": peak(activity.cpu),
        "network_mb_per_s": peak(activity.network),
        "disk_mb_per_s": peak(activity.disk),
    }


def _idle_reason(observation: HostObservation, quiet: Quiet, evidence: Evidence) -> str:
    span = ("over " if quiet.edge is Edge.HORIZON else "") + format_duration(observation.now - quiet.since)
    peak = evidence["gpu_percent"]
    cores = evidence["cpu_cores"]
    gpu = "it has no GPU metrics" if peak is None else f"GPU use peaked at {peak:.0f}%"
    if is_judged_by_memory(observation):
        gpu = "nothing held its GPUs' memory"
    cpu = "CPU use was low" if cores is None else f"CPU use peaked at {cores:.2f} cores"
    return f"Idle for {span}: {gpu}, {cpu}, and network and disk traffic were low."
