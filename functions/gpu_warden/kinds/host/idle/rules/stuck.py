"""Hosts that are not idle, but do no useful GPU work either: the findings about them, and `stop_stuck_after`."""

from dataclasses import replace
from datetime import datetime, timedelta
from math import inf
from typing import NamedTuple

from gpu_warden.core.facts.signals import (
    EC2_PERIOD,
    GPU_PERIOD,
    Activity,
    Point,
    Series,
    Signal,
    activity_signals,
    gpu_signal,
)
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.idleness import Edge, Quiet, idle_since, newest_values
from gpu_warden.core.units import HOUR, MINUTE, format_duration

from ...model.decision import HostDecision
from ...model.observation import EMPTY_AFTER, EMPTY_BELOW_MB, HUNG_AFTER, STARVED_AFTER, HostObservation, Need
from ...model.state import StopCause
from ...stop.rules.warning import stop_when_warned

STARVED = "starved"
HUNG = "hung"
EMPTY = "empty-card"
PINNED_PERCENT = 99
NO_TRAFFIC_PERCENT = 0.5


def report_starved(decision: HostDecision, gpu: Quiet | None, other: Quiet) -> HostDecision:
    if not gpu or decision.now - gpu.since < STARVED_AFTER or other.edge is not Edge.WORK:
        return decision
    if other.busy_now:
        return _as_starved(decision, other.work)
    if _in_each_hour(decision, decision.observation.memory_changes().work(), STARVED_AFTER):
        return _as_starved(decision, "its GPU memory keeps changing, as when a program crashes and starts again")
    return decision.keep_finding_open(STARVED)


def _in_each_hour(decision: HostDecision, work: list[Point], span: timedelta) -> bool:
    return {(decision.now - point.at) // HOUR for point in work}.issuperset(range(span // HOUR))


def _as_starved(decision: HostDecision, work: str = "its CPU is in use") -> HostDecision:
    reason = f"Its GPUs have done nothing for {format_duration(STARVED_AFTER)} or more, but it is busy: {work}."
    advice = "If this step needs no GPU, a CPU host is cheaper. If it needs one, check the data loader."
    found = decision.with_finding(STARVED, "is not using its GPUs", reason, f"{_outlook(decision)} {advice}")
    return found.costing(STARVED)


def report_false_work(decision: HostDecision) -> HostDecision:
    """For GPUs that read as busy: is there a process on them, and does it get anywhere?"""
    observation = decision.observation
    recent = require(observation.recent_gpu, Need.RECENT_GPU)
    if not recent.points:
        return decision.keep_finding_open(HUNG, EMPTY)
    if not gpu_signal(recent, decision.policy.thresholds).work():
        return decision.keep_finding_open(EMPTY)
    if_not_empty = _report_hung(decision, recent)
    memory = require(observation.memory_used, Need.MEMORY_USED)
    if memory.failed:
        return if_not_empty.keep_finding_open(EMPTY)
    if memory.points and memory.points[-1].value < EMPTY_BELOW_MB:
        return _report_empty(decision, memory)
    return if_not_empty


def _report_empty(decision: HostDecision, memory: Series) -> HostDecision:
    """Without persistence mode, each reading wakes the card, which then reports that waking as use."""
    decision = decision.keep_finding_open(EMPTY)
    if max(newest_values(memory, EMPTY_AFTER, EC2_PERIOD), default=EMPTY_BELOW_MB) >= EMPTY_BELOW_MB:
        return decision
    work = gpu_signal(require(decision.observation.gpu, Need.GPU), decision.policy.thresholds).work()
    if not _in_each_hour(decision, work, EMPTY_AFTER):
        return decision
    reason = f"Its GPUs have read as busy for {format_duration(EMPTY_AFTER)} or more, but nothing holds their memory."
    advice = (
        "It is not stopped, because that reading counts as work. "
        "An empty card can read like this without persistence mode. On the host, run: sudo nvidia-smi -pm 1"
    )
    return decision.with_finding(EMPTY, "reads as busy with nothing on its GPUs", reason, advice).costing(EMPTY)


def _report_hung(decision: HostDecision, recent: Series) -> HostDecision:
    observation = decision.observation
    if not _is_pinned([point.value for point in recent.points]):
        return decision
    traffic = require(observation.memory_traffic, Need.MEMORY_TRAFFIC)
    if not traffic.points:
        return decision.keep_finding_open(HUNG)
    if max(newest_values(traffic, HUNG_AFTER, GPU_PERIOD), default=100) > NO_TRAFFIC_PERCENT:
        return decision
    gpu = require(observation.gpu, Need.GPU)
    if gpu.failed:
        return decision.keep_finding_open(HUNG)
    return _as_hung(decision) if _is_pinned(newest_values(gpu, HUNG_AFTER, GPU_PERIOD)) else decision


def _as_hung(decision: HostDecision) -> HostDecision:
    reason = f"Its GPUs have been at 100% with no memory traffic for {format_duration(HUNG_AFTER)} or more."
    advice = f"{_outlook(decision)} A stuck NCCL operation looks like this. Check that every rank still runs."
    return decision.with_finding(HUNG, "looks hung", reason, advice).costing(HUNG)


def _outlook(decision: HostDecision) -> str:
    limit = decision.policy.stop_stuck_after
    if not limit or decision.obstacle or decision.policy.is_on_trial:
        return "It is not stopped."
    return f"If this lasts for {format_duration(limit)}, it is stopped after a warning."


def _is_pinned(percents: list[float]) -> bool:
    return min(percents, default=0) >= PINNED_PERCENT


class Stuck(NamedTuple):
    since: datetime
    is_hung: bool  # if not, it uses only its CPU


def judge_stuck(decision: HostDecision) -> HostDecision | None:
    """Returns None unless the host is due. Every reading of the whole time must be there, as for idleness."""
    observation = decision.observation
    limit = decision.policy.stop_stuck_after
    stuck = _stuck(observation) if limit and observation.hardware else None
    if not (limit and stuck):
        return None
    since = max(stuck.since, decision.policy.job_started or stuck.since)
    lead = max(limit - decision.policy.warn_before, HUNG_AFTER)
    if decision.now - since < lead:
        return None
    if decision.was_warned_before(since + lead):
        decision = decision.cancel_warning("It was not stuck throughout its warning.")
    so_far = decision.now - since
    if stuck.is_hung:  # the finding goes on, in case the stop cannot follow
        decision = _as_hung(decision)
        how = f"Its GPUs have been at 100% with no memory traffic for {format_duration(so_far)}."
    else:
        decision = _as_starved(decision) if so_far >= STARVED_AFTER else decision.keep_finding_open(STARVED)
        how = f"For {format_duration(so_far)} its GPUs have been idle while its CPU was busy."
    reason = f'{how} The policy "{decision.policy.named.name}" stops such hosts after {format_duration(limit)}.'
    decision = replace(decision, evidence={"stuck_minutes": round(so_far / MINUTE)})
    return stop_when_warned(decision.falling_due(reason, cause=StopCause.STUCK))


def _stuck(observation: HostObservation) -> Stuck | None:
    """The short readings come first, since they rule most hosts out."""
    recent = require(observation.recent_gpu, Need.RECENT_GPU)
    if _since(observation, _pinned(observation, recent)):
        traffic = require(observation.memory_traffic, Need.MEMORY_TRAFFIC)
        if not _since(observation, memory_traffic_signal(observation, traffic)):
            return None
        whole = require(observation.stuck_readings, Need.STUCK_READINGS)
        signals = _pinned(observation, whole.gpu), memory_traffic_signal(observation, whole.memory_traffic)
        since = _since(observation, *signals)
        return Stuck(since, is_hung=True) if since else None
    thresholds = observation.policy.thresholds
    if _since(observation, gpu_signal(recent, thresholds)):
        if not _since(observation, _busy_cpu(observation, require(observation.activity, Need.ACTIVITY))):
            return None
        whole = require(observation.stuck_readings, Need.STUCK_READINGS)
        since = _since(observation, gpu_signal(whole.gpu, thresholds), _busy_cpu(observation, whole.activity))
        return Stuck(since, is_hung=False) if since else None
    return None


def _since(observation: HostObservation, *signals: Signal) -> datetime | None:
    """Since when none of them has reached its threshold or had a gap. None if one does so now."""
    spell = idle_since(signals, observation.host.booted, observation.now)
    return spell.since if isinstance(spell, Quiet) and not spell.busy_now else None


def _pinned(observation: HostObservation, gpu: Series) -> Signal:
    dips = [Point(at, value=float(percent < PINNED_PERCENT)) for at, percent in gpu.points]
    return replace(gpu_signal(replace(gpu, points=dips), observation.policy.thresholds), threshold=1)


def memory_traffic_signal(observation: HostObservation, traffic: Series) -> Signal:
    signal = gpu_signal(traffic, observation.policy.thresholds)
    return replace(signal, name="GPU memory traffic", threshold=NO_TRAFFIC_PERCENT)


def _busy_cpu(observation: HostObservation, activity: Activity) -> Signal:
    """Keeps only the CPU's busy readings, so that two quiet ones in a row count as a gap."""
    cpu, *_ = activity_signals(observation.own_activity(activity), observation.policy.thresholds)
    return replace(cpu, series=replace(cpu.series, points=cpu.work()), threshold=inf)
