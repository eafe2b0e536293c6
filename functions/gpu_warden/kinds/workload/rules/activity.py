"""Whether a workload works. It is idle only if every GPU of every pod has been quiet for the whole window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpu_warden.core.formatting import format_duration, format_time
from gpu_warden.core.idleness import Edge, Quiet, Unknown, idle_since, last_work, shortest
from gpu_warden.core.settings import Idle, Settings
from gpu_warden.core.signals import LONGEST_GAP, Series, Signal, gpu_signal
from gpu_warden.core.tags import LONGEST_WINDOW
from gpu_warden.core.units import HOUR, SECOND
from gpu_warden.core.verdict import Verdict

from .facts import Pod, PodReadings, Snapshot

SILENCE = LONGEST_GAP - SECOND  # so that one missing five-minute point is a gap
_REQUESTS = "requests"


@dataclass(frozen=True)
class Activity:
    verdict: Verdict
    reason: str  # it has no figure that changes at each look, so that it is seldom stored anew


def activity_of(pods: Sequence[Pod], snapshot: Snapshot, settings: Settings) -> Activity:
    spell = quiet_spell(pods, snapshot, settings.idle)
    if isinstance(spell, Unknown):
        return Activity(Verdict.UNKNOWN, spell.cause)
    window = settings.workloads.idle_after
    if spell.busy_now:
        return working(spell)
    if snapshot.at - spell.since >= window:
        return Activity(Verdict.IDLE, f"All its GPUs have been idle for {format_duration(window)} or more.")
    if spell.edge is Edge.GAP:
        return Activity(Verdict.UNKNOWN, f"Its GPU readings have a gap in the last {format_duration(window)}.")
    if spell.edge is Edge.WORK:
        return Activity(Verdict.QUIET, f"It is idle now, but has worked in the last {format_duration(window)}.")
    newest = format_time(max(pod.started or snapshot.at for pod in pods), settings.timezone, now=snapshot.at)
    return Activity(Verdict.QUIET, f"It is idle, but its newest pod started only at {newest}.")


def working(spell: Quiet) -> Activity:
    name = spell.work.split()[0]
    return Activity(Verdict.WORKING, "It is answering requests." if name == _REQUESTS else f"It is using its {name}s.")


def quiet_spell(pods: Sequence[Pod], snapshot: Snapshot, thresholds: Idle) -> Quiet | Unknown:
    """`pods` are those of one workload that hold GPUs. Its pods without GPUs can show work too."""
    spells = [_other_work(snapshot.by_owner[pods[0].owner], snapshot, thresholds)]
    for pod in pods:
        spell = _gpus_quiet(pod, snapshot, thresholds)
        if isinstance(spell, Unknown):
            return Unknown(f"Its pod {pod.name.name} cannot be measured: {spell.cause}.")
        spells.append(spell)
    return shortest(filter(None, spells))


def cpus_quiet(pods: Sequence[Pod], snapshot: Snapshot, thresholds: Idle) -> Quiet | Unknown:
    """A report does without CPU readings, but a park needs them for every pod that runs."""
    spells = [Quiet(snapshot.at - LONGEST_WINDOW, Edge.HORIZON)]
    for pod in pods:
        readings = snapshot.readings.get(pod.name)
        if not pod.started:
            continue
        if not (readings and readings.cpu):
            return Unknown(f"Its pod {pod.name.name} has no CPU readings.")
        cpu, _ = _other_signals(readings, thresholds)
        spell = idle_since([replace(cpu, required=True)], pod.started, snapshot.at)
        if isinstance(spell, Unknown):
            return Unknown(f"The CPU readings of its pod {pod.name.name} have stopped.")
        spells.append(spell)
    return shortest(spells)


def last_gpu_work(pod: Pod, snapshot: Snapshot, thresholds: Idle) -> Quiet | None:
    readings = snapshot.readings.get(pod.name)
    signal = _gpu_signal(readings.gpu, readings, thresholds) if readings else None
    return last_work(signal, pod.started, snapshot.at) if signal and pod.started else None


def _other_work(pods: Sequence[Pod], snapshot: Snapshot, thresholds: Idle) -> Quiet | None:
    """The last CPU work or request, if the readings show any."""
    spells: list[Quiet] = []
    for pod in pods:
        if pod.started and (readings := snapshot.readings.get(pod.name)) and (readings.cpu or readings.requests):
            signals = _other_signals(readings, thresholds)
            spells += filter(None, (last_work(signal, pod.started, snapshot.at) for signal in signals))
    return shortest(spells) if spells else None


def lookback(settings: Settings) -> timedelta:
    """Long enough for one look to overlap the last, however short the window is."""
    return max(settings.workloads.idle_after, HOUR)


def is_shared(pod: Pod, snapshot: Snapshot) -> bool:
    node = snapshot.nodes.get(pod.node)
    readings = snapshot.readings.get(pod.name)
    return pod.is_shared or bool(node and node.is_shared) or bool(readings and readings.is_shared)


def _gpus_quiet(pod: Pod, snapshot: Snapshot, thresholds: Idle) -> Quiet | Unknown:
    readings = snapshot.readings.get(pod.name)
    if is_shared(pod, snapshot):
        return Unknown("its GPU is shared or sliced, so its own use cannot be measured")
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
    return idle_since([_gpu_signal(gpu, readings, thresholds)], pod.started, snapshot.at)


def _without_first_period(readings: PodReadings, started: datetime) -> Series:
    """Nothing is missing from before a pod was there."""
    return replace(readings.gpu, partial={at for at in readings.gpu.partial if at > started})


def _gpu_signal(gpu: Series, readings: PodReadings, thresholds: Idle) -> Signal:
    return replace(gpu_signal(gpu, thresholds), period=readings.period, max_age=SILENCE, longest_gap=SILENCE)


def _other_signals(readings: PodReadings, thresholds: Idle) -> list[Signal]:
    since = readings.gpu.since
    signal = replace(_gpu_signal(readings.gpu, readings, thresholds), required=False)
    return [
        replace(signal, name="CPU", unit=" cores", series=Series(since, readings.cpu), threshold=thresholds.cpu_cores),
        replace(signal, name=_REQUESTS, unit="", series=Series(since, readings.requests), threshold=1),
    ]
