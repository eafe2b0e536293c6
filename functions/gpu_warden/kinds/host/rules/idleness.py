"""Is a running host idle? Every GPU must be quiet, and CPU, network and disk each have a veto."""

from dataclasses import replace
from datetime import datetime, timedelta

from gpu_warden.core.formatting import format_duration
from gpu_warden.core.history import Evidence
from gpu_warden.core.idleness import Edge, Quiet, Unknown, newest_values, shortest
from gpu_warden.core.signals import GPU_PERIOD
from gpu_warden.core.tags import NEVER, Role
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict

from .decision import HostDecision
from .observation import HUNG_AFTER, STARVED_AFTER, HostObservation, Need, require
from .state import StopCause
from .warning import ladder, standing_obstacle

BLIND, STARVED, HUNG = "blind", "starved", "hung"
BLIND_AFTER = 30 * MINUTE  # of uptime; an agent takes a while to start


def judge_idleness(decision: HostDecision) -> HostDecision:
    observation, now = decision.observation, decision.now
    if observation.ordinary_window == NEVER:
        reason = "Its idle-after tag is never."
        return replace(
            _hung(decision).cancel_warning(reason).keep(Verdict.EXEMPT, reason), settled_until=now + STARVED_AFTER
        )
    warned = decision.state.warned
    stop_time = max(now, warned.deadline) if warned else now + observation.settings.warn_before
    window, gpu = observation.window_at(stop_time), _gpu_quiet(observation)
    if isinstance(gpu, Unknown):
        without_gpu = _judged_without_gpu(decision, stop_time)
        return _by_activity(_blind(decision, gpu), None, window) if without_gpu else blind(decision, gpu)
    if gpu.busy_now or now - gpu.since < min(observation.lead(window), STARVED_AFTER):
        return _not_idle(_hung(decision), gpu, window)
    return _by_activity(decision, gpu, window)


def blind(decision: HostDecision, unknown: Unknown) -> HostDecision:
    """Unknown stops nothing. Nor does it clear a finding or cancel a warning: it is no evidence either way."""
    return (
        _blind(decision, unknown)
        .keep_all_findings_open()
        .keep(Verdict.UNKNOWN, f"Its activity is unknown: {unknown.cause}.")
    )


def _blind(decision: HostDecision, unknown: Unknown) -> HostDecision:
    if decision.now - decision.observation.host.booted < BLIND_AFTER:
        return decision.keep_finding_open(BLIND)
    advice = "It will not be stopped on missing data. `gpu-warden doctor` shows how to get its metrics flowing."
    return decision.with_finding(BLIND, "cannot be judged", f"Its activity is unknown: {unknown.cause}.", advice)


def _gpu_quiet(observation: HostObservation) -> Quiet | Unknown:
    """The last quarter of an hour settles it for a working host; only the others need their whole window read."""
    if observation.hardware is None:
        return Unknown(f"EC2 would not describe the type {observation.host.type}")
    quiet = observation.gpu_quiet(require(observation.recent_gpu, Need.RECENT_GPU))
    if isinstance(quiet, Unknown) or quiet.edge is Edge.WORK:
        return quiet
    return observation.gpu_quiet(require(observation.gpu, Need.GPU))


def _judged_without_gpu(decision: HostDecision, stop_time: datetime) -> bool:
    observation = decision.observation
    hours, recent = observation.policy.hours, observation.recent_gpu
    if not (observation.settings.dev.hours_without_gpu_metrics and hours and not hours.is_open(stop_time)):
        return False
    if (
        decision.state.gpu_seen
        or recent is None
        or recent.failed
        or decision.now - observation.host.booted < BLIND_AFTER
    ):
        return False
    return not require(observation.any_gpu_series, Need.ANY_GPU_SERIES)


def _by_activity(decision: HostDecision, gpu: Quiet | None, window: timedelta) -> HostDecision:
    observation, now = decision.observation, decision.now
    other = observation.activity_quiet()
    if isinstance(other, Unknown):
        return blind(decision, other)
    quiet, lead = shortest([gpu, other] if gpu else [other]), observation.lead(window)
    if quiet.busy_now or now - quiet.since < lead:
        return _not_idle(_starved(decision, gpu, other), quiet, window)
    if (warned := decision.state.warned) and quiet.since + lead > warned.at:
        decision = decision.cancel_warning(
            f"It was not idle throughout its warning ({quiet.work or 'a gap in its metrics'})."
        )
    cause = _stop_cause(observation)
    if isinstance(cause, Unknown):
        return blind(decision, cause)
    evidence = _evidence(observation, quiet)
    reason = _idle_reason(observation, quiet, evidence) + (
        " It is outside its hours." if window < observation.ordinary_window else ""
    )
    return ladder(replace(decision, cause=cause, evidence=evidence, reason=reason))


def _not_idle(decision: HostDecision, quiet: Quiet, window: timedelta) -> HostDecision:
    observation, now = decision.observation, decision.now
    if quiet.edge is Edge.GAP:
        return blind(decision, Unknown(f"its metrics have a gap that ended at {decision.when(quiet.since)}"))
    if quiet.busy_now:
        verdict, reason, deadline = Verdict.WORKING, f"It is working: {quiet.work}.", None
    else:
        began = f"its last work ({quiet.work})" if quiet.edge is Edge.WORK else "it booted"
        verdict, deadline = Verdict.QUIET, None if standing_obstacle(observation) else quiet.since + window
        reason = (
            f"It has been quiet for {format_duration(now - quiet.since)} of {format_duration(window)}, since {began}."
        )
    earliest = quiet.since + observation.lead(observation.night_window if observation.policy.hours else window)
    return replace(decision.cancel_warning(reason).keep(verdict, reason, deadline), settled_until=earliest)


def _stop_cause(observation: HostObservation) -> StopCause | Unknown:
    if observation.policy.role is not Role.TRAINING:
        return StopCause.DEV_IDLE
    worked = gpus_worked_this_boot(observation)
    return worked if isinstance(worked, Unknown) else StopCause.ABANDONED if worked else StopCause.NEVER_TRAINED


def gpus_worked_this_boot(observation: HostObservation) -> bool | Unknown:
    booted, limit = observation.host.booted, observation.settings.idle.gpu_percent
    signal = require(observation.gpu, Need.GPU)
    if signal.since > booted and not any(minute.value >= limit for minute in signal.points):
        signal = require(observation.peak_since_boot, Need.PEAK_SINCE_BOOT)
    if signal.failed:
        return Unknown("the query for its GPU metrics failed")
    return any(minute.value >= limit and minute.at >= booted for minute in signal.points)


def _evidence(observation: HostObservation, quiet: Quiet) -> Evidence:
    activity, gpu = require(observation.activity, Need.ACTIVITY), observation.gpu or observation.recent_gpu

    def peak(points: list[tuple[datetime, float]]) -> float | None:
        values = [value for at, value in points if at >= quiet.since]
        return round(max(values), 3) if values else None

    return {
        "idle_minutes": round((observation.now - quiet.since) / MINUTE),
        "gpu_percent": peak([(minute.at, minute.value) for minute in gpu.points] if gpu else []),
        "cpu_cores": peak(list(activity.cpu)),
        "network_mb_per_s": peak(list(activity.network)),
        "disk_mb_per_s": peak(list(activity.disk)),
    }


def _idle_reason(observation: HostObservation, quiet: Quiet, evidence: Evidence) -> str:
    span = ("over " if quiet.edge is Edge.HORIZON else "") + format_duration(observation.now - quiet.since)
    peak, cores = evidence["gpu_percent"], evidence["cpu_cores"]
    gpu = "no GPU metrics" if peak is None else f"GPU peak {peak:.0f}%"
    cpu = "CPU" if cores is None else f"CPU peak {cores:.2f} cores,"
    return f"Idle for {span}: {gpu}, {cpu} network and disk quiet."


def _starved(decision: HostDecision, gpu: Quiet | None, other: Quiet) -> HostDecision:
    if not gpu or decision.now - gpu.since < STARVED_AFTER or other.edge is not Edge.WORK:
        return decision
    if not other.busy_now:
        return decision.keep_finding_open(STARVED)
    reason = f"Its GPUs have done nothing for {format_duration(STARVED_AFTER)} or more, but it is busy: {other.work}."
    advice = "It stays up. If this step needs no GPU, a CPU host does it for less; if it does, check the data loader."
    return decision.with_finding(STARVED, "is not using its GPUs", reason, advice)


def _hung(decision: HostDecision) -> HostDecision:
    observation = decision.observation
    if not _is_pinned([point.value for point in require(observation.recent_gpu, Need.RECENT_GPU).points]):
        return decision
    traffic = require(observation.memory_traffic, Need.MEMORY_TRAFFIC)
    if traffic.failed:
        return decision.keep_finding_open(HUNG)
    if max(newest_values(traffic, HUNG_AFTER, GPU_PERIOD), default=100) > 0.5:
        return decision
    if not _is_pinned(newest_values(require(observation.gpu, Need.GPU), HUNG_AFTER, GPU_PERIOD)):
        return decision
    reason = f"Its GPUs have sat at 100% with no memory traffic for {format_duration(HUNG_AFTER)} or more."
    advice = "It stays up. A stuck collective looks like this: check that every rank is alive."
    return decision.with_finding(HUNG, "looks hung", reason, advice)


def _is_pinned(percents: list[float]) -> bool:
    return min(percents, default=0) >= 99
