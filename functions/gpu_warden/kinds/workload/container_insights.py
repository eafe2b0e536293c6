"""Pods' readings from CloudWatch Container Insights, for a cluster without Prometheus."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from statistics import fmean

from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.aws.metrics import Metrics, Query, floor, most_detailed
from gpu_warden.core.signals import Point, Series
from gpu_warden.core.units import MINUTE

from .rules.facts import Broken, Link, Pod, PodName, PodReadings, Snapshot, highest

_FIX = "Allow cloudwatch:ListMetrics and cloudwatch:GetMetricData."


def read_insights(metrics: Metrics, snapshot: Snapshot, window: timedelta) -> dict[PodName, PodReadings]:
    cards = _cards(metrics, snapshot)
    cpus = {name: _cpu_beside(queries[0]) for name, queries in cards.items()}
    start = floor(snapshot.at - window, MINUTE) - 5 * MINUTE
    read = metrics.read([*(one for some in cards.values() for one in some), *cpus.values()], start, snapshot.at, MINUTE)
    if None in read.values():
        raise Broken(Link.READINGS, "CloudWatch did not give all of its Container Insights metrics.", _FIX)

    def readings(pod: Pod) -> PodReadings:
        series: Sequence[list[Point]] = [read[one] or [] for one in cards[pod.name]]
        reporting = Counter(point.at for points in series for point in points)
        values = [point.value for points in series for point in points]
        node_cpus = snapshot.nodes[pod.node].cpus if pod.node in snapshot.nodes else 0
        return PodReadings(
            gpu=Series(start, highest(series), partial={at for at, count in reporting.items() if count < pod.gpus}),
            period=MINUTE,
            cpu=[Point(at, percent / 100 * node_cpus) for at, percent in read[cpus[pod.name]] or () if node_cpus],
            mean_percent=fmean(values) if values else None,
        )

    return {pod.name: readings(pod) for pod in snapshot.holders if pod.name in cards}


def _cards(metrics: Metrics, snapshot: Snapshot) -> dict[PodName, list[Query]]:
    """One series for each GPU."""
    having = {"ClusterName": snapshot.cluster, "Namespace": None, "FullPodName": None}
    try:
        listed = metrics.series(having, "ContainerInsights", "pod_gpu_utilization")
    except FAILURES as error:
        raise Broken(Link.READINGS, f"CloudWatch did not list its metrics: {describe(error)}", _FIX) from None
    found = defaultdict(list)
    for series in listed:
        dimensions = dict(series.dimensions)
        found[PodName(dimensions["Namespace"], dimensions["FullPodName"])].append(series._replace(stat="Maximum"))
    return {pod.name: most_detailed(found[pod.name]) for pod in snapshot.holders if pod.name in found}


def _cpu_beside(card: Query) -> Query:
    """It is a percentage of the whole node."""
    dimensions = tuple(pair for pair in card.dimensions if pair[0] != "GpuDevice")
    return card._replace(name="pod_cpu_utilization", dimensions=dimensions, stat="Average")
