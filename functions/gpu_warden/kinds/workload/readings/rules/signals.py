"""The signs of work in a workload's readings, which are a host's and a few more, and the peaks that `explain` shows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from gpu_warden.core.facts.signals import (
    CPU,
    DISK,
    GPU,
    LONGEST_GAP,
    NETWORK,
    Activity,
    Point,
    Series,
    Signal,
    activity_signals,
    gpu_signal,
)
from gpu_warden.core.settings import Idle
from gpu_warden.core.tags import ROLE, Role, value_of
from gpu_warden.core.units import MINUTE, SECOND

from ...model.facts import ClusterState, Pod, PodReadings, highest
from ...model.state import Peaks

SILENCE = LONGEST_GAP - SECOND  # so that one missing five-minute point is a gap
NEAR_LIMIT = 75  # percent
PROBES_MB_PER_S = 0.002048  # one health probe is about 1 kB, and two every ten seconds are usual
LIMIT = "CPU limit"
REQUESTS = "requests"
TRAFFIC = "traffic"
_SERVERS = ("Deployment", "LeaderWorkerSet", "InferenceService")
Measured = tuple[Pod, PodReadings]
PEAK_STEP = 5 * MINUTE
PEAK_STEPS = 24


def gpu_signal_of(readings: PodReadings, thresholds: Idle) -> Signal:
    return _in_steps(gpu_signal(readings.gpu, thresholds), readings)


def activity_of_pod(readings: PodReadings, thresholds: Idle) -> list[Signal]:
    """CPU, network and disk. Unlike a host, a pod may lack any of them, so each is required."""
    activity = Activity(readings.gpu.since, cpu=readings.cpu, network=readings.network, disk=readings.disk)
    return [_in_steps(signal, readings) for signal in activity_signals(activity, thresholds)]


def signs_of_work(pods: Sequence[Measured], thresholds: Idle) -> list[Signal]:
    """The signs are of the workload as a whole, which is held to the thresholds of one host."""
    _, first = pods[0]

    def each(read: Callable[[PodReadings], Iterable[Point]]) -> list[list[Point]]:
        return [_since_start(pod, readings, read(readings)) for pod, readings in pods]

    def sign(name: str, series: Iterable[Sequence[Point]], threshold: float) -> Signal:
        series_of_all = Series(first.gpu.since, highest(series))
        return replace(gpu_signal_of(first, thresholds), name=name, series=series_of_all, threshold=threshold)

    totals = replace(
        first,
        cpu=summed(each(lambda readings: readings.cpu)),
        network=summed(each(lambda readings: readings.network)),
        disk=summed(each(lambda readings: readings.disk)),
    )
    signals = [
        sign(GPU, each(lambda readings: readings.gpu.points), thresholds.gpu_percent),
        *activity_of_pod(totals, thresholds),
        sign(LIMIT, each(lambda readings: readings.percent_of_limit), NEAR_LIMIT),
        sign(REQUESTS, each(lambda readings: readings.requests), threshold=1),
    ]
    if any(_is_server(pod) for pod, _ in pods):
        signals.append(sign(TRAFFIC, each(_uncounted_traffic), PROBES_MB_PER_S))
    return signals


def needed_now(pod: Pod, readings: PodReadings) -> list[str]:
    """The signals of which a park needs a fresh sample. The GPU of a container that has ended may not report."""
    has_traffic = any(value >= PROBES_MB_PER_S for _, value in readings.network[-1:])
    needs = {GPU: pod.gpus and not pod.work_ended, REQUESTS: has_traffic and _is_server(pod)}
    return [CPU, NETWORK, DISK, *(name for name, is_needed in needs.items() if is_needed)]


def summed(series: Iterable[Iterable[Point]]) -> list[Point]:
    """Adds up the values at each time, oldest first."""
    totals = defaultdict[datetime, float](float)
    for points in series:
        for at, value in points:
            totals[at] += value
    return [Point(*pair) for pair in sorted(totals.items())]


def _is_server(pod: Pod) -> bool:
    """Whether it may have callers, whatever its label says. Every Ray pod has ports, so Ray Serve's is asked for."""
    kind = pod.owner.kind
    listens = "serve" in pod.ports or (kind == "StatefulSet" and bool(pod.ports))
    return listens or kind in _SERVERS or value_of(pod.labels, ROLE) == Role.INFERENCE


def _uncounted_traffic(readings: PodReadings) -> list[Point]:
    """Where no counter says that there were no requests, only the network can."""
    counted = {point.at for point in readings.requests}
    return [point for point in readings.network if point.at not in counted]


def _since_start(pod: Pod, readings: PodReadings, points: Iterable[Point]) -> list[Point]:
    """Earlier points are of another pod that had its name."""
    assert pod.started
    first = pod.started - readings.period
    return [point for point in points if point.at > first]


def _in_steps(signal: Signal, readings: PodReadings) -> Signal:
    return replace(signal, period=readings.period, max_age=SILENCE, longest_gap=SILENCE, required=True)


def peaks_of(pods: Iterable[Pod], cluster: ClusterState) -> Peaks:
    """They are stored for `explain`, since a command may have no way to the cluster's metrics."""
    until = cluster.at
    readings = [cluster.readings[pod.name] for pod in pods if pod.name in cluster.readings]
    return Peaks(
        until=until,
        gpu=_by_step((point for of_pod in readings for point in of_pod.gpu.points), until),
        cpu=_by_step(summed(of_pod.cpu for of_pod in readings), until),
        network=_by_step(summed(of_pod.network for of_pod in readings), until),
        disk=_by_step(summed(of_pod.disk for of_pod in readings), until),
    )


def peak_signals(peaks: Peaks, thresholds: Idle) -> list[Signal]:
    since = peaks.until - len(peaks.gpu) * PEAK_STEP

    def signal(name: str, unit: str, values: Sequence[float | None], threshold: float) -> Signal:
        points = [Point(since + step * PEAK_STEP, value) for step, value in enumerate(values) if value is not None]
        series = Series(since, points)
        return Signal(
            name=name, unit=unit, series=series, threshold=threshold, period=PEAK_STEP, max_age=PEAK_STEP, required=True
        )

    return [
        signal(GPU, "%", peaks.gpu, thresholds.gpu_percent),
        signal(CPU, " cores", peaks.cpu, thresholds.cpu_cores),
        signal(NETWORK, " MB/s", peaks.network, thresholds.network_mb_per_s),
        signal(DISK, " MB/s", peaks.disk, thresholds.disk_mb_per_s),
    ]


def _by_step(points: Iterable[Point], until: datetime) -> tuple[float | None, ...]:
    since = until - PEAK_STEPS * PEAK_STEP
    peaks = {(at - since) // PEAK_STEP: round(value, 2) for at, value in sorted(points, key=lambda point: point.value)}
    return tuple(map(peaks.get, range(PEAK_STEPS)))
