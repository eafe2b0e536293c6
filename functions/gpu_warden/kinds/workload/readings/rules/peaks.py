"""The readings that `explain` shows. They are stored, since a command may have no way to the cluster's metrics."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from gpu_warden.core.facts.signals import CPU, DISK, GPU, NETWORK, Point, Series, Signal
from gpu_warden.core.settings import Idle
from gpu_warden.core.units import MINUTE

from ...model.facts import ClusterState, Pod
from ...model.state import Peaks
from .signals import summed

PEAK_STEP = 5 * MINUTE
PEAK_STEPS = 24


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
