"""The demo's cluster, as one scan finds it: last night's Airflow pods of the forty regions, and what runs today."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from gpu_warden.core.facts.sighting import Phase, Sighting
from gpu_warden.core.facts.signals import Point, Series
from gpu_warden.core.money.list_prices import FALLBACK
from gpu_warden.core.settings import Settings
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.kinds.workload.findings.cluster import ClusterScan
from gpu_warden.kinds.workload.findings.workloads import workloads_of
from gpu_warden.kinds.workload.model.facts import ClusterState, Node, Owner, Pod, PodName, PodReadings, Quota

from .regions import FAILURES_A_NIGHT, FRIDAY, OUTGROWN, REGIONS, tries_from

NAME = "research"
GIB = 2**30
STEP = 5 * MINUTE
_NODES = {
    "gpu-a": ("p4d.24xlarge", 8),
    "gpu-b": ("p4d.24xlarge", 8),
    "gpu-c": ("g5.12xlarge", 4),
    "gpu-d": ("g5.12xlarge", 4),
}


def demo_scan(settings: Settings) -> ClusterScan:
    percents = [
        (_pod("language/Job/pretrain", "gpu-a", gpus=8), 93),
        (_pod("vision/Notebook/experiments", "gpu-b", gpus=4), 0),
        (replace(_pod("vision/Job/export", "gpu-b"), work_ended=FRIDAY - 9 * HOUR, sidecars=("istio-proxy",)), 0),
        (_pod("search/Deployment/embed", "gpu-c"), 12),
        (replace(_pod("search/InferenceService/rerank", "gpu-c"), knative_minimum=1), 64),
        (_pod("speech/Deployment/transcribe", "gpu-c"), None),
    ]
    shell = replace(
        _pod("tools/Pod/debug-shell", "gpu-d", gpus=0),
        blocks_removal="has no controller, so cluster-autoscaler will not evict it",
    )
    cluster = ClusterState(
        name=NAME,
        at=FRIDAY,
        pods=[*(pod for pod, _ in percents), shell],
        nodes={
            name: Node(name=name, gpus=gpus, cards=gpus, type=instance_type, hourly=FALLBACK[instance_type])
            for name, (instance_type, gpus) in _NODES.items()
        },
        quotas=[
            Quota(namespace="language", name="gpus", key="requests.nvidia.com/gpu", gpus=16, used=8),
            Quota(namespace="vision", name="gpus", key="limits.nvidia.com/gpu", gpus=2, used=0),
        ],
        readings={pod.name: _steady(percent) for pod, percent in percents if percent is not None},
        sightings=list(_last_night()),
    )
    return ClusterScan(cluster, workloads_of(cluster, settings))


def _pod(workload: str, node: str, gpus: int = 1) -> Pod:
    owner = Owner(*workload.split("/"))
    return Pod(
        name=PodName(owner.namespace, owner.name if owner.kind == "Pod" else f"{owner.name}-0"),
        owner=owner,
        node=node,
        gpus=gpus,
        cards=gpus,
        started=FRIDAY - 3 * DAY,
        labels={"team": owner.namespace},
    )


def _steady(percent: float) -> PodReadings:
    points = [Point(FRIDAY - back * STEP, percent) for back in range(DAY // STEP + 1, 0, -1)]
    return PodReadings(gpu=Series(points[0].at, points), period=STEP, mean_percent=percent, gpu_memory_share=0.2)


def _last_night() -> Iterator[Sighting]:
    """Airflow has deleted them all. This is what kube-state-metrics remembers."""
    chance = Random(0)
    for region in REGIONS:
        failures = FAILURES_A_NIGHT if region in OUTGROWN else 0
        labels = {"dag_id": "pricing", "task_id": region, "run_id": "scheduled__2027-01-15"}
        first = FRIDAY - 16 * HOUR + chance.randrange(60) * MINUTE
        for number, (start, end, succeeded) in enumerate(tries_from(first, failures, minutes=25), start=1):
            yield Sighting(
                namespace="airflow",
                pod=f"{region}-try-{number}",
                phase=Phase.SUCCEEDED if succeeded else Phase.FAILED,
                reason="" if succeeded else "OOMKilled",
                started=start,
                until=end,
                labels=labels | {"try_number": str(number), "team": "pricing"},
                gpus=1,
                type="g5.12xlarge",
                hourly=FALLBACK["g5.12xlarge"] / 4,
                memory_request=16 * GIB,
                memory_limit=24 * GIB,
                memory_peak=(23.8 if failures else 11) * GIB,
            )
