"""Whether a workload works. It is idle only if every GPU of every pod has been quiet for the whole window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from gpu_warden.core.formatting import format_duration, format_time
from gpu_warden.core.idleness import Edge, Quiet, Unknown, idle_since, shortest
from gpu_warden.core.settings import Settings
from gpu_warden.core.signals import LONGEST_GAP, Series, Signal, gpu_signal
from gpu_warden.core.units import SECOND
from gpu_warden.core.verdict import Verdict

from .facts import Pod, PodReadings, Snapshot

SILENCE = LONGEST_GAP - SECOND  # so that one missing five-minute point is a gap


@dataclass(frozen=True)
class Activity:
    verdict: Verdict
    reason: str  # it has no figure that changes at each look, so that it is seldom stored anew


def activity_of(pods: Sequence[Pod], snapshot: Snapshot, settings: Settings) -> Activity:
    spells = []
    for pod in pods:
        spell = _quiet_spell(pod, snapshot, settings)
        if isinstance(spell, Unknown):
            return Activity(Verdict.UNKNOWN, f"Its pod {pod.name.name} cannot be judged: {spell.cause}.")
        spells.append(spell)
    spell = shortest(spells)
    window = settings.workloads.idle_after
    if spell.busy_now:
        return Activity(Verdict.WORKING, f"It is using its {spell.work.split()[0]}s.")
    if snapshot.at - spell.since >= window:
        return Activity(Verdict.IDLE, f"All its GPUs have been quiet for {format_duration(window)} or more.")
    if spell.edge is Edge.GAP:
        return Activity(Verdict.UNKNOWN, f"Its GPU readings have a gap in the last {format_duration(window)}.")
    if spell.edge is Edge.WORK:
        return Activity(Verdict.QUIET, f"It is quiet now, but has worked in the last {format_duration(window)}.")
    newest = format_time(max(pod.started or snapshot.at for pod in pods), settings.timezone)
    return Activity(Verdict.QUIET, f"It is quiet, but its newest pod started only at {newest}.")


def is_shared(pod: Pod, snapshot: Snapshot) -> bool:
    node = snapshot.nodes.get(pod.node)
    readings = snapshot.readings.get(pod.name)
    return pod.is_shared or bool(node and node.is_shared) or bool(readings and readings.is_shared)


def _quiet_spell(pod: Pod, snapshot: Snapshot, settings: Settings) -> Quiet | Unknown:
    readings = snapshot.readings.get(pod.name)
    if is_shared(pod, snapshot):
        return Unknown("its GPU is shared or sliced, so no reading is its own")
    if not pod.started:
        return Unknown("it has not started")
    if not readings or not readings.gpu.points:
        return Unknown(f"it does not run ({pod.waits_for})" if pod.waits_for else "it has no GPU readings")
    gpu = _without_first_period(readings, pod.started)
    if readings.period >= LONGEST_GAP and gpu.points[-1].at in gpu.partial:
        return Unknown("not all of its GPUs have reported in the last few minutes")
    newest_ended = gpu.points[-1].at + readings.period
    if pod.started < newest_ended < snapshot.at - SILENCE:  # `idle_since` would give an age, which keeps changing
        return Unknown("its GPU readings have stopped")
    return idle_since(_signals(gpu, readings, settings), pod.started, snapshot.at)


def _without_first_period(readings: PodReadings, started: datetime) -> Series:
    """Nothing is missing from before a pod was there."""
    return replace(readings.gpu, partial={at for at in readings.gpu.partial if at > started})


def _signals(gpu: Series, readings: PodReadings, settings: Settings) -> list[Signal]:
    signal = replace(gpu_signal(gpu, settings.idle), period=readings.period, max_age=SILENCE, longest_gap=SILENCE)
    cpu = Series(gpu.since, readings.cpu)
    return [
        signal,
        replace(signal, name="CPU", unit=" cores", series=cpu, threshold=settings.idle.cpu_cores, required=False),
    ]
