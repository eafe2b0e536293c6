"""One scan of a cluster: its objects, then its readings. This needs the `kubernetes` extra."""

from collections.abc import Iterable, Iterator, Mapping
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
from .cluster_api.objects import (
    Budgets,
    gpus_of,
    has_ended,
    on_gpu_node,
    parse_node,
    parse_pod,
    parse_quotas,
    with_gpus,
    with_owner,
)
from .cluster_api.owners import Lister, Metadata, Owners, controller_of, parse_metadata, pod_switch
from .cluster_api.tries import sightings_of
from .cluster_api.volumes import claims_of
from .costs.prices import priced
from .findings.cluster import ClusterScan, ScanResult
from .findings.workloads import workloads_of
from .model.facts import Broken, ClusterState, Link, Node, Owner, Pod, Storage, link_finding
from .model.recipes import REPLICATED
from .model.switch import Switch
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
    state = _list_objects(api, cluster.name, account)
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


def _list_objects(api: KubeApi, cluster: str, account: Account | None) -> ClusterState:
    """Pods are parsed as their pages come, so that a large cluster's JSON is never held whole."""
    lister = Lister(api)
    nodes, hostnames = _nodes(api, account)
    listed = lister.if_allowed("Namespace", metadata_only=True)
    namespaces = {item["metadata"]["name"]: parse_metadata(item) for item in listed}
    quotas = [quota for item in lister.if_allowed("ResourceQuota") for quota in parse_quotas(item)]
    budgets = Budgets(lister.if_allowed("PodDisruptionBudget", "policy/v1"))
    owners = Owners(lister)
    at = now().replace(microsecond=0)
    pods = []
    without_gpus = []
    bare: dict[Owner, Switch] = {}
    sightings = []
    newest: dict[Owner, datetime] = {}
    for item in api.list("pods"):
        pod = parse_pod(item, budgets)
        node = nodes.get(pod.node)
        controller = controller_of(item)
        owner = Owner(pod.name.namespace, controller.kind, controller.name) if controller else pod.owner
        if (gpus := gpus_of(item)) or pod.has_claim:
            chain = owners.chain(*pod.name, parse_metadata(item))
            pod = with_gpus(with_owner(pod, chain, namespaces.get(pod.name.namespace, Metadata())), item, gpus, node)
            owner = pod.owner
            sightings += sightings_of(item, pod, chain, node, at) if gpus else []
            if not has_ended(item):
                pods.append(pod)
                if len(chain) == 1:
                    bare[pod.owner] = pod_switch(item)
        elif not has_ended(item):
            if node:
                pods.append(on_gpu_node(pod, item))
            if controller:
                without_gpus.append((pod, parse_metadata(item)))
        if pod.started and not (owner.kind in REPLICATED and has_ended(item)):
            newest[owner] = max(pod.started, newest.get(owner, pod.started))
    cpu_pods = list(_of_opted_in_workloads(without_gpus, pods, owners, namespaces))
    return ClusterState(
        name=cluster,
        context=api.context,
        at=at,
        pods=pods,
        nodes=nodes,
        hostnames=hostnames,
        claims=_claims(lister, [*(pod for pod in pods if pod.has_opted_in), *cpu_pods]),
        newest_pods=newest,
        quotas=quotas,
        namespace_labels={name: namespace.labels for name, namespace in namespaces.items()},
        namespace_annotations={name: namespace.annotations for name, namespace in namespaces.items()},
        cpu_pods=cpu_pods,
        sightings=sightings,
        failed_jobs=owners.failed_jobs(),
        switches={**owners.switches(), **bare},
        budget_versions=budgets.versions,
        unlisted=lister.unlisted,
        problems=lister.problems,
    )


def _nodes(api: KubeApi, account: Account | None) -> tuple[dict[str, Node], dict[str, str]]:
    """Those with GPUs, and the hostname of each node."""
    found: list[Node] = []
    hostnames = {}
    for item in api.list("nodes"):
        found += filter(None, [parse_node(item)])
        hostnames[item["metadata"]["name"]] = item["metadata"].get("labels", {}).get("kubernetes.io/hostname", "")
    return {node.name: node for node in priced(found, account)}, hostnames


def _claims(lister: Lister, opted_in: Iterable[Pod]) -> dict[tuple[str, str], Storage]:
    """Only a park needs them, so no failure here may hold a wake up."""
    if not any(volume.claim for pod in opted_in for volume in pod.volumes):
        return {}
    try:
        return dict(claims_of(lister.if_allowed("PersistentVolume")))
    except Broken as broken:
        lister.unlisted.add("PersistentVolume")
        lister.problems.append(broken.finding)
        return {}


def _of_opted_in_workloads(
    without_gpus: list[tuple[Pod, Metadata]], pods: list[Pod], owners: Owners, namespaces: Mapping[str, Metadata]
) -> Iterator[Pod]:
    opted_in = {pod.owner for pod in pods if pod.has_opted_in}
    near = {owner.namespace for owner in opted_in}
    for pod, metadata in without_gpus:
        if pod.name.namespace in near:
            chain = owners.chain(*pod.name, metadata)
            owned = with_owner(pod, chain, namespaces.get(pod.name.namespace, Metadata()))
            if owned.owner in opted_in:
                yield owned
