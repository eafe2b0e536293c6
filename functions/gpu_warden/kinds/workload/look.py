"""One look at a cluster: its objects, then its readings. This needs the `kubernetes` extra."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime

from gpu_warden.aws.account import Account
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.clusters import Cluster
from gpu_warden.engine.run import now

from .api import KubeApi
from .container_insights import read_insights
from .dcgm import read_dcgm
from .eks import from_eks
from .objects import gpus_of, has_ended, parse_gpu_pod, parse_node, parse_other_pod, parse_quotas
from .owners import Owners, if_allowed
from .past_pods import with_past_pods
from .prices import priced
from .prometheus import Prometheus
from .rules.cluster import Look
from .rules.facts import Broken, Link, Problem, Snapshot
from .rules.workloads import workloads_of
from .tries import sightings_of


def look_at_eks(account: Account, cluster: Cluster, remembered_until: datetime | None) -> Look | Problem:
    try:
        with from_eks(account.clients, cluster) as api:
            return look_at(api, cluster, account.settings, account, remembered_until)
    except Broken as broken:
        return broken.problem


def look_at(
    api: KubeApi,
    cluster: Cluster,
    settings: Settings,
    account: Account | None,
    remembered_until: datetime | None = None,
) -> Look:
    """Raises `Broken` if nodes or pods cannot be listed. Any other failure is among the snapshot's problems."""
    snapshot = _objects(api, cluster.name, account)
    try:
        if cluster.prometheus:
            prometheus = Prometheus(cluster.prometheus, cluster.prometheus_labels, account.clients if account else None)
            snapshot = _with_prometheus(prometheus, snapshot, settings, remembered_until)
        elif account and snapshot.holders:
            readings = read_insights(account.metrics, snapshot, settings.workloads.idle_after)
            snapshot = replace(snapshot, readings=readings)
    except Broken as broken:
        snapshot = snapshot.with_problem(broken.problem)
    return Look(snapshot, workloads_of(snapshot, settings))


def _objects(api: KubeApi, cluster: str, account: Account | None) -> Snapshot:
    """Pods are parsed as their pages come, so that a large cluster's JSON is never held whole."""
    problems: list[Problem] = []
    nodes = {node.name: node for node in priced(list(filter(None, map(parse_node, api.list("nodes")))), account)}
    namespaces = if_allowed(api.list("namespaces", metadata_only=True), problems)
    labels = {one["metadata"]["name"]: one["metadata"].get("labels", {}) for one in namespaces}
    quotas = [quota for item in if_allowed(api.list("resourcequotas"), problems) for quota in parse_quotas(item)]
    budgets = if_allowed(api.list("poddisruptionbudgets", "policy/v1"), problems)
    used_up = [one for one in budgets if not one.get("status", {}).get("disruptionsAllowed")]
    owners = Owners(api)
    at = now().replace(microsecond=0)
    pods = []
    sightings = []
    for item in api.list("pods"):
        node = nodes.get(item["spec"].get("nodeName"))
        if gpus := gpus_of(item):
            chain = owners.chain(item)
            pod = parse_gpu_pod(item, gpus, chain, node, labels.get(item["metadata"]["namespace"], {}))
            sightings += sightings_of(item, pod, chain, node, at)
            if not has_ended(item):
                pods.append(pod)
        elif node and not has_ended(item):
            pods.append(parse_other_pod(item, used_up))
    failed_jobs = owners.failed_jobs()
    return Snapshot(
        cluster=cluster,
        at=at,
        pods=pods,
        nodes=nodes,
        quotas=quotas,
        namespace_labels=labels,
        sightings=sightings,
        failed_jobs=failed_jobs,
        problems=[*problems, *owners.problems],
    )


def _with_prometheus(
    prometheus: Prometheus, snapshot: Snapshot, settings: Settings, remembered_until: datetime | None
) -> Snapshot:
    with ThreadPoolExecutor(max_workers=1) as beside:
        past = beside.submit(with_past_pods, prometheus, snapshot, remembered_until)
        snapshot = replace(snapshot, readings=read_dcgm(prometheus, snapshot.holders, settings, snapshot.at))
    try:
        return replace(snapshot, sightings=past.result())
    except Broken as broken:
        fix = "Raise its limits on a query's time and samples. Until then, only pods that we see are counted."
        return snapshot.with_problem(Problem(Link.PAST_PODS, broken.problem.found, fix))
