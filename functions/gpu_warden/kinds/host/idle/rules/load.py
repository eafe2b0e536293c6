"""Work that began too recently for EC2's readings: the host's own sample shows it, or else the stop waits for them."""

from typing import NamedTuple

from gpu_warden.core.facts.signals import EC2_PERIOD, Signal, activity_signals, gpu_signal
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import DEADLINE_TOLERANCE, Warned
from gpu_warden.core.stopping.idleness import covers
from gpu_warden.core.units import SECOND
from gpu_warden.core.verdict import Verdict

from ...model.answers import Answer, Load, NotAsked
from ...model.decision import HostDecision
from ...model.observation import MARKER_GRACE, Need
from ...model.state import StopCause


class SampledWork(NamedTuple):
    busy: tuple[str, ...] = ()  # what earns a whole idle window
    delay: str = ""  # what the stop only waits for


def sampled_work(decision: HostDecision, load: Load) -> SampledWork:
    copy = decision.state.local_copy
    if copy and not copy.ended:  # it would show our own upload
        return SampledWork()
    observation = decision.observation
    is_stuck = decision.cause == StopCause.STUCK
    whole = require(observation.stuck_readings, Need.STUCK_READINGS).activity if is_stuck else None
    signals = activity_signals(observation.own_activity(whole), decision.policy.thresholds)
    cpu, *traffic = (
        "" if is_stuck and _was_busy_already(signal) else _work(signal, mean)  # that is how a stuck host looks
        for signal, mean in zip(signals, load, strict=True)
    )
    marker = decision.policy.marker if decision.due else None
    if not marker:
        return SampledWork(busy=tuple(filter(None, (cpu, *traffic))))
    if cpu and decision.now > marker.at + MARKER_GRACE:
        return SampledWork(busy=(cpu,))
    work = next(filter(None, (cpu, *traffic)), "")
    return SampledWork(delay=f"it is still busy: {work}" if work else "")


def held_for_readings(decision: HostDecision, warned: Warned) -> HostDecision | None:
    """None if the host itself has just shown all that it does, or its readings reach the warning's end."""
    observation = decision.observation
    answer = observation.answer
    if isinstance(answer, Answer) and None not in answer.load and not answer.unseen:
        return None
    if isinstance(answer, NotAsked) and decision.state.has_answered:
        return None
    gpu = gpu_signal(require(observation.recent_gpu, Need.RECENT_GPU), decision.policy.thresholds)
    last_period = max(warned.at, warned.deadline - DEADLINE_TOLERANCE - EC2_PERIOD)
    if covers([gpu, *observation.activity_signals()], last_period, decision.now):
        return None
    return decision.stalled(Verdict.FINISHING, "The stop waits for readings from after its warning.")


def is_read_past_snapshots(decision: HostDecision) -> bool:
    """Whether its readings reach over ten minutes past the start of its newest snapshot. Work in them voids it."""
    observation = decision.observation
    began = max(snapshot.began for snapshot in require(observation.snapshots, Need.SNAPSHOTS))
    return covers(observation.activity_signals(), began + EC2_PERIOD + SECOND, decision.now)


def _work(signal: Signal, mean: float | None) -> str:
    return f"{signal.name} at {mean:.1f}{signal.unit}" if mean is not None and mean >= signal.threshold else ""


def _was_busy_already(signal: Signal) -> bool:
    return any(point.value >= signal.threshold for point in signal.series.points[-3:])
