"""GPU pods, from the series that Container Insights publishes. The cluster itself is never contacted."""

from collections import defaultdict
from datetime import datetime
from functools import cache

from gpu_warden.aws.account import Account
from gpu_warden.aws.metrics import Query, floor
from gpu_warden.core.ec2 import Power
from gpu_warden.core.signals import Point
from gpu_warden.core.units import HOUR

from .rules.pods import IDLE_AFTER, Workload

_KEYS = ("ClusterName", "Namespace", "PodName")


class Pods:
    def __init__(self, account: Account) -> None:
        self._metrics = account.metrics
        self._instances = account.instances
        self._instance_types = account.instance_types
        self._prices = account.prices

    def workloads(self, since: datetime, now: datetime, idle_percent: float) -> list[Workload]:
        listed = self._metrics.series(dict.fromkeys(_KEYS), "ContainerInsights", "pod_gpu_utilization")
        groups = defaultdict(list)
        for series in listed:
            groups[tuple(dict(series.dimensions)[key] for key in _KEYS)].append(series)
        # The same samples are published under several sets of dimensions. The largest set has one series a GPU.
        finest = {
            key: [one for one in group if len(one.dimensions) == max(len(other.dimensions) for other in group)]
            for key, group in groups.items()
        }
        stats = ("Average", "SampleCount", "Maximum")
        queries = (one._replace(stat=stat) for group in finest.values() for one in group for stat in stats)
        readings, price = self._metrics.read(queries, floor(since, HOUR), now, HOUR), cache(self._gpu_hourly)

        def read(series: Query, stat: str) -> list[Point]:
            return readings[series._replace(stat=stat)] or []

        found = []
        for (cluster, namespace, name), group in finest.items():
            hours = [
                (mean.value, count.value / 60)
                for one in group
                for mean, count in zip(read(one, "Average"), read(one, "SampleCount"), strict=False)
            ]
            idle = [one for one in group if _is_idle(read(one, "Maximum"), now, idle_percent)]
            if gpu_hours := sum(weight for _, weight in hours):
                percent = sum(mean * weight for mean, weight in hours) / gpu_hours
                pods = tuple(sorted({dict(one.dimensions).get("FullPodName", name) for one in idle}))
                found.append(Workload(cluster, namespace, name, gpu_hours, percent, len(idle), pods, price(cluster)))
        return found

    def _gpu_hourly(self, cluster: str) -> float | None:
        nodes = [
            host for host in self._instances.with_tag(f"kubernetes.io/cluster/{cluster}") if host.power is Power.RUNNING
        ]
        nodes = nodes or self._instances.matching([{"Name": "tag:aws:eks:cluster-name", "Values": [cluster]}])
        known = self._instance_types.hardware({node.type for node in nodes})
        priced = [
            (self._prices.of_host(node), known[node.type].gpus)
            for node in nodes
            if node.type in known and known[node.type].gpus
        ]
        gpus = sum(count for usd, count in priced if usd)
        return sum(usd for usd, _ in priced if usd) / gpus if gpus else None


def _is_idle(peaks: list[Point], now: datetime, percent: float) -> bool:
    """It was there before the last two whole hours, and has done nothing in them or since."""
    start = floor(now, HOUR) - IDLE_AFTER
    recent = [value for at, value in peaks if at >= start]
    return len(recent) >= IDLE_AFTER // HOUR and len(recent) < len(peaks) and max(recent) < percent
