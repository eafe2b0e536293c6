"""A cluster's objects, listed and joined."""

from collections.abc import Iterator, Sequence

from gpu_warden.aws.account import Account
from gpu_warden.engine.run import now

from .api import KubeApi
from .budgets import Budgets
from .objects import gpus_of, has_ended, on_gpu_node, parse_node, parse_pod, parse_quotas, with_gpus, with_owner
from .owners import Lister, Metadata, Owners, parse_metadata
from .prices import priced
from .rules.facts import Owner, Pod, Snapshot
from .rules.switch import Switch
from .switches import Reference, controller_of, pod_switch
from .tries import sightings_of


def list_objects(api: KubeApi, cluster: str, account: Account | None) -> Snapshot:
    """Pods are parsed as their pages come, so that a large cluster's JSON is never held whole."""
    lister = Lister(api)
    nodes = {node.name: node for node in priced(list(filter(None, map(parse_node, api.list("nodes")))), account)}
    listed = lister.if_allowed("Namespace", metadata_only=True)
    namespaces = {one["metadata"]["name"]: parse_metadata(one) for one in listed}
    quotas = [quota for item in lister.if_allowed("ResourceQuota") for quota in parse_quotas(item)]
    budgets = Budgets(lister.if_allowed("PodDisruptionBudget", "policy/v1"))
    owners = Owners(lister)
    at = now().replace(microsecond=0)
    pods = []
    without_gpus = []
    bare: dict[Owner, Switch] = {}
    sightings = []
    for item in api.list("pods"):
        pod = parse_pod(item, budgets)
        node = nodes.get(pod.node)
        if gpus := gpus_of(item):
            chain = owners.chain(*pod.name, parse_metadata(item))
            pod = with_gpus(with_owner(pod, chain, namespaces.get(pod.name.namespace, Metadata())), item, gpus, node)
            sightings += sightings_of(item, pod, chain, node, at)
            if not has_ended(item):
                pods.append(pod)
                if len(chain) == 1:
                    bare[pod.owner] = pod_switch(item)
        elif not has_ended(item):
            if node:
                pods.append(on_gpu_node(pod, item))
            if controller := controller_of(item):
                without_gpus.append((pod, controller))
    return Snapshot(
        cluster=cluster,
        at=at,
        pods=pods,
        nodes=nodes,
        quotas=quotas,
        namespace_labels={name: one.labels for name, one in namespaces.items()},
        namespace_annotations={name: one.annotations for name, one in namespaces.items()},
        cpu_pods=list(_of_opted_in_workloads(without_gpus, pods, owners)),
        sightings=sightings,
        failed_jobs=owners.failed_jobs(),
        switches={**owners.switches(), **bare},
        budget_versions=budgets.versions,
        unlisted=lister.unlisted,
        problems=lister.problems,
    )


def _of_opted_in_workloads(
    without_gpus: Sequence[tuple[Pod, Reference]], pods: Sequence[Pod], owners: Owners
) -> Iterator[Pod]:
    opted_in = {pod.owner for pod in pods if pod.has_opted_in}
    near = {owner.namespace for owner in opted_in}
    for pod, controller in without_gpus:
        if pod.name.namespace in near:
            chain = owners.chain(*pod.name, Metadata(controller=controller))
            owned = with_owner(pod, chain, namespace=Metadata())
            if owned.owner in opted_in:
                yield owned
