"""Whether a workload works. It is idle only if none of its pods has shown a sign of work for the whole window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from gpu_warden.core.facts.signals import CPU, DISK, GPU, LONGEST_GAP, NETWORK
from gpu_warden.core.settings import Idle, Settings
from gpu_warden.core.stopping.idleness import Edge, Quiet, Unknown, idle_since, last_work, shortest
from gpu_warden.core.tags import LONGEST_WINDOW
from gpu_warden.core.units import HOUR, SECOND, format_duration, format_time
from gpu_warden.core.verdict import Verdict

from ...model.facts import ClusterState, Owner, Pod
from .signals import LIMIT, REQUESTS, SILENCE, TRAFFIC, activity_of_pod, gpu_signal_of, needed_now, signs_of_work

FRESH = 90 * SECOND  # the age of the oldest sample that a park may rest on
_KERNEL = "kernel"
_WORKING = {
    GPU: "It is using its GPUs.",
    CPU: "It is using its CPUs.",
    NETWORK: "It is using the network.",
    DISK: "It is using its disks.",
    LIMIT: "One of its pods is near its CPU limit.",
    REQUESTS: "It is answering requests.",
    TRAFFIC: "It may have callers: a pod without a request counter has had more traffic than health probes make.",
    _KERNEL: "Kubeflow says that it is in use.",
}


@dataclass(frozen=True)
class Activity:
    verdict: Verdict
    reason: str  # it has no figure that changes at each scan, so that it is seldom stored anew
    may_have_callers: bool = False  # only its traffic keeps it from being idle


def activity_of(pods: Sequence[Pod], cluster: ClusterState, settings: Settings) -> Activity:
    spell = quiet_spell(pods, cluster, settings.idle)
    if isinstance(spell, Unknown):
        return Activity(Verdict.UNKNOWN, spell.cause)
    window = settings.workloads.idle_after
    if spell.signal == TRAFFIC and cluster.at - spell.since < window:
        rest = quiet_spell(pods, cluster, settings.idle, without=TRAFFIC)
        if isinstance(rest, Quiet) and cluster.at - rest.since >= window:
            return Activity(Verdict.UNKNOWN, f"Its GPUs are idle. {_WORKING[TRAFFIC]}", may_have_callers=True)
        if isinstance(rest, Quiet) and rest.edge is Edge.GAP:
            spell = rest
    if spell.busy_now:
        return working(spell)
    if cluster.at - spell.since >= window:
        return Activity(Verdict.IDLE, f"All its GPUs have been idle for {format_duration(window)} or more.")
    if spell.edge is Edge.GAP:
        return Activity(Verdict.UNKNOWN, f"Its GPU readings have a gap in the last {format_duration(window)}.")
    if spell.edge is Edge.WORK:
        return Activity(Verdict.QUIET, f"It is idle now, but has worked in the last {format_duration(window)}.")
    newest = format_time(max(pod.started or cluster.at for pod in pods), settings.timezone, now=cluster.at)
    return Activity(Verdict.QUIET, f"It is idle, but its newest pod started only at {newest}.")


def working(spell: Quiet) -> Activity:
    return Activity(Verdict.WORKING, _WORKING[spell.signal])


def quiet_spell(pods: Sequence[Pod], cluster: ClusterState, thresholds: Idle, without: str = "") -> Quiet | Unknown:
    """`pods` are those of one workload that hold GPUs. Only their GPU readings are needed, and the rest show work."""
    spells = []
    for pod in pods:
        spell = _gpus_quiet(pod, cluster, thresholds)
        if isinstance(spell, Unknown):
            return Unknown(f"Its pod {pod.name.name} cannot be measured: {spell.cause}.")
        spells.append(spell)
    if (gpus := shortest(spells)).busy_now:
        return gpus
    spells += (work for work in work_seen(pods[0].owner, cluster, thresholds) if work.signal != without)
    return shortest(spells)


def work_seen(owner: Owner, cluster: ClusterState, thresholds: Idle) -> Iterator[Quiet]:
    """The last work that each sign shows."""
    pods = cluster.by_owner[owner]
    measured = [(pod, cluster.readings[pod.name]) for pod in pods if pod.started and pod.name in cluster.readings]
    for signal in signs_of_work(measured, thresholds) if measured else ():
        if spell := last_work(signal, datetime.fromtimestamp(0, UTC), cluster.at):
            yield spell
    switch = cluster.switches.get(owner)
    if switch and (used := switch.top.last_used):
        is_now = cluster.at - used < LONGEST_GAP
        yield Quiet(min(used, cluster.at), Edge.WORK, busy_now=is_now, signal=_KERNEL)


def measured_since(pods: Sequence[Pod], cluster: ClusterState, thresholds: Idle) -> Quiet | Unknown:
    """A report does without CPU, network and disk readings, but a park needs them for every pod that runs."""
    spells = [Quiet(cluster.at - LONGEST_WINDOW, Edge.HORIZON)]
    for pod in pods:
        readings = cluster.readings.get(pod.name)
        if not pod.started:
            continue
        if not readings:
            return Unknown(f"Its pod {pod.name.name} has no readings.")
        for signal in activity_of_pod(readings, thresholds):
            spell = idle_since([signal], pod.started, cluster.at)
            if isinstance(spell, Unknown):
                recent = "recent " if signal.series.points else ""
                return Unknown(f"Its pod {pod.name.name} has no {recent}{signal.name} readings.")
            spells.append(spell)
    return shortest(spells)


def why_stale(pods: Sequence[Pod], cluster: ClusterState, now: datetime) -> str:
    """Empty if each pod that runs has fresh samples. All of them must have readings."""
    started = (pod for pod in pods if pod.started)
    for pod in started:
        readings = cluster.readings[pod.name]
        for name in needed_now(pod, readings):
            sampled = readings.sampled.get(name)
            if not sampled or now - sampled > FRESH:
                return f"The newest {name} sample of its pod {pod.name.name} is over {FRESH.seconds} seconds old."
    return ""


def last_gpu_work(pod: Pod, cluster: ClusterState, thresholds: Idle) -> Quiet | None:
    if pod.started and (readings := cluster.readings.get(pod.name)):
        return last_work(gpu_signal_of(readings, thresholds), pod.started, cluster.at)
    return None


def lookback(settings: Settings) -> timedelta:
    """Long enough for one scan to overlap the last, however short the window is."""
    return max(settings.workloads.idle_after, HOUR)


def is_shared(pod: Pod, cluster: ClusterState) -> bool:
    """No reading of a shared card is known to be the pod's own."""
    node = cluster.nodes.get(pod.node)
    readings = cluster.readings.get(pod.name)
    return pod.is_shared or pod.has_claim or bool(node and node.is_shared) or bool(readings and readings.is_shared)


def _gpus_quiet(pod: Pod, cluster: ClusterState, thresholds: Idle) -> Quiet | Unknown:
    readings = cluster.readings.get(pod.name)
    if pod.has_claim:
        return Unknown("it claims devices through Dynamic Resource Allocation, so its GPUs are not known")
    if is_shared(pod, cluster):
        return Unknown("its GPU is shared or sliced, so its own use cannot be measured")
    if not pod.started:
        return Unknown("it has not started")
    if not readings or not readings.gpu.points:
        return Unknown(f"it does not run ({pod.waits_for})" if pod.waits_for else "it has no GPU readings")
    # Nothing is missing from before a pod was there.
    gpu = replace(readings.gpu, partial={at for at in readings.gpu.partial if at > pod.started})
    if readings.period >= LONGEST_GAP and gpu.points[-1].at in gpu.partial:
        return Unknown("not all of its GPUs have reported in the last few minutes")
    newest_ended = gpu.points[-1].at + readings.period
    if pod.started < newest_ended < cluster.at - SILENCE:  # `idle_since` would give an age, which keeps changing
        return Unknown("its GPU readings have stopped")
    return idle_since([replace(gpu_signal_of(readings, thresholds), series=gpu)], pod.started, cluster.at)
