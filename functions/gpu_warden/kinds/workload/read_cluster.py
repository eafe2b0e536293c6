"""One scan of a cluster: its objects, then its readings. This needs the `kubernetes` extra."""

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
from .findings.cluster import ClusterScan, ScanResult
from .findings.workloads import workloads_of
from .model.facts import Broken, ClusterState, Link, link_finding
from .readings.container_insights import with_insights
from .readings.dcgm import with_dcgm
from .readings.past_pods import with_past_pods
from .readings.prometheus import Prometheus


def scan_eks(account: Account, cluster: Cluster) -> ScanResult:
    """For `doctor`, which needs no past pods."""
    try:
        with from_eks(account.clients, cluster) as api:
            return scan_cluster(api, cluster, account.settings, account, remembered_until=now())
    except Broken as broken:
        return broken.finding


def scan_cluster(
    api: KubeApi,
    cluster: Cluster,
    settings: Settings,
    account: Account | None,
    remembered_until: datetime | None = None,
    readings_end: datetime | None = None,
) -> ClusterScan:
    """Raises `Broken` if nodes or pods cannot be listed. Any other failure is among the state's problems."""
    state = list_objects(api, cluster.name, account)
    try:
        if cluster.prometheus:
            clients = account.clients if account else None
            seconds = (readings_end - now()).total_seconds() if readings_end else inf
            prometheus = Prometheus(cluster.prometheus, cluster.prometheus_labels, clients, seconds)
            state = _with_prometheus(prometheus, state, settings, remembered_until)
        elif account and state.holders:
            state = with_insights(account.metrics, state, settings)
    except Broken as broken:
        state = state.with_problem(broken.finding)
    return ClusterScan(state, workloads_of(state, settings))


def _with_prometheus(
    prometheus: Prometheus, state: ClusterState, settings: Settings, remembered_until: datetime | None
) -> ClusterState:
    with ThreadPoolExecutor(max_workers=1) as beside:
        past = beside.submit(with_past_pods, prometheus, state, remembered_until)
        state = with_dcgm(prometheus, state, settings)
    try:
        return replace(state, sightings=past.result())
    except Broken as broken:
        fix = "Raise its limits on a query's time and samples. Until then, only pods that we see are counted."
        return state.with_problem(link_finding(Link.PAST_PODS, broken.finding.reason, fix))
