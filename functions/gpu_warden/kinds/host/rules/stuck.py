"""Hosts that are not idle, but do no useful GPU work either. They are reported, and left running."""

from gpu_warden.core.formatting import format_duration
from gpu_warden.core.idleness import Edge, Quiet, newest_values
from gpu_warden.core.observation import require
from gpu_warden.core.signals import GPU_PERIOD

from .decision import HostDecision
from .observation import HUNG_AFTER, STARVED_AFTER, Need

STARVED = "starved"
HUNG = "hung"
PINNED_PERCENT = 99
NO_TRAFFIC_PERCENT = 0.5


def report_starved(decision: HostDecision, gpu: Quiet | None, other: Quiet) -> HostDecision:
    if not gpu or decision.now - gpu.since < STARVED_AFTER or other.edge is not Edge.WORK:
        return decision
    if not other.busy_now:
        return decision.keep_finding_open(STARVED)
    reason = f"Its GPUs have done nothing for {format_duration(STARVED_AFTER)} or more, but it is busy: {other.work}."
    advice = "It stays up. If this step needs no GPU, a CPU host does it for less; if it does, check the data loader."
    return decision.with_finding(STARVED, "is not using its GPUs", reason, advice)


def report_hung(decision: HostDecision) -> HostDecision:
    observation = decision.observation
    recent = require(observation.recent_gpu, Need.RECENT_GPU)
    if not recent.points:
        return decision.keep_finding_open(HUNG)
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
    if not _is_pinned(newest_values(gpu, HUNG_AFTER, GPU_PERIOD)):
        return decision
    reason = f"Its GPUs have sat at 100% with no memory traffic for {format_duration(HUNG_AFTER)} or more."
    advice = "It stays up. A stuck collective looks like this: check that every rank is alive."
    return decision.with_finding(HUNG, "looks hung", reason, advice)


def _is_pinned(percents: list[float]) -> bool:
    return min(percents, default=0) >= PINNED_PERCENT
