"""One look at a cluster: its objects, then its readings. This needs the `kubernetes` extra."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from math import inf

from gpu_warden.aws.account import Account
from gpu_warden.clock import now
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.clusters import Cluster

from .cluster_api.api import KubeApi
from .cluster_api.eks import from_eks
from .cluster_api.listing import list_objects
from .findings.cluster import Look
from .findings.workloads import workloads_of
from .model.facts import Broken, ClusterState, Link, Problem
from .readings.container_insights import with_insights
from .readings.dcgm import with_dcgm
from .readings.past_pods import with_past_pods
from .readings.prometheus import Prometheus


def look_at_eks(account: Account, cluster: Cluster) -> Look | Problem:
    """For `doctor`, which needs no past pods."""
    try:
        with from_eks(account.clients, cluster) as api:
            return look_at(api, cluster, account.settings, account, remembered_until=now())
    except Broken as broken:
        return broken.problem


def look_at(
    api: KubeApi,
    cluster: Cluster,
    settings: Settings,
    account: Account | None,
    remembered_until: datetime | None = None,
    readings_end: datetime | None = None,
) -> Look:
    """Raises `Broken` if nodes or pods cannot be listed. Any other failure is among the snapshot's problems."""
    snapshot = list_objects(api, cluster.name, account)
    try:
        if cluster.prometheus:
            prometheus = Prometheus(
                cluster.prometheus,
                cluster.prometheus_labels,
                account.clients if account else None,
                seconds=(readings_end - now()).total_seconds() if readings_end else inf,
            )
            snapshot = _with_prometheus(prometheus, snapshot, settings, remembered_until)
        elif account and snapshot.holders:
            snapshot = with_insights(account.metrics, snapshot, settings)
    except Broken as broken:
        snapshot = snapshot.with_problem(broken.problem)
    return Look(snapshot, workloads_of(snapshot, settings))


def _with_prometheus(
    prometheus: Prometheus, snapshot: ClusterState, settings: Settings, remembered_until: datetime | None
) -> ClusterState:
    with ThreadPoolExecutor(max_workers=1) as beside:
        past = beside.submit(with_past_pods, prometheus, snapshot, remembered_until)
        snapshot = with_dcgm(prometheus, snapshot, settings)
    try:
        return replace(snapshot, sightings=past.result())
    except Broken as broken:
        fix = "Raise its limits on a query's time and samples. Until then, only pods that we see are counted."
        return snapshot.with_problem(Problem(Link.PAST_PODS, broken.problem.found, fix))
