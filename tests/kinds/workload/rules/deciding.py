"""One decision about one workload, with no cluster and no table. It has been idle, and labelled, for a day."""

from dataclasses import replace

from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.core.tags import Role
from gpu_warden.core.units import DAY
from gpu_warden.kinds.workload.decide.lifecycle import decide_workload
from gpu_warden.kinds.workload.findings.cluster import ClusterScan
from gpu_warden.kinds.workload.findings.workloads import workloads_of
from gpu_warden.kinds.workload.model.annotations import own_tags, protections_in
from gpu_warden.kinds.workload.model.decision import LiveWorkload, WorkloadObservation
from gpu_warden.kinds.workload.model.facts import Owner, Storage, Volume
from gpu_warden.kinds.workload.model.recipes import BARE_POD, JUPYTERHUB, PATCHED
from gpu_warden.kinds.workload.model.state import Labelled, WorkloadState
from gpu_warden.kinds.workload.model.switch import Switch
from tests.kinds.workload.rules.clusters import NOON, cluster_with, measured, pod

RECIPES = {recipe.kind: recipe for recipe in PATCHED} | {"Pod": BARE_POD, "JupyterHub": JUPYTERHUB}
HOME = Volume("home", Storage.NETWORK)


def decide(
    kind="Deployment",
    role="dev",
    *,
    pods=({},),
    read=None,
    annotations=(),
    by_namespace=False,
    state=None,
    switch=(),
    now=NOON,
    settings="",
    **more,
):
    """`pods` are the fields of each, and `read` is the readings of all."""
    recipe = RECIPES[kind]
    owner = Owner("ml", recipe.kind, "0")
    label = {"gpu-warden": role}
    ours = own_tags({}, {f"gpu-warden/{key}": text for key, text in dict(annotations).items()})
    usual = {"labels": label, "annotations": ours, "protections": protections_in([ours]), "volumes": (HOME,)}
    members = [
        replace(pod(str(number), owner_group=recipe.group, **usual | fields), owner=owner)
        for number, fields in enumerate(pods)
    ]
    tags = ours if by_namespace else label | ours
    cluster = cluster_with(
        *members,
        read={member.name.name: read or measured(now) for member in members},
        now=now,
        namespace_labels={"ml": label if by_namespace else {}},
        switches={owner: Switch(recipe=recipe, api_version="v1", namespace="ml", name="0", tags=tags, **dict(switch))},
        **more,
    )
    parsed = parse_settings(settings)
    (workload,) = workloads_of(cluster, parsed)
    observation = WorkloadObservation(
        resource=workload.resource,
        policy=resolve_policy(workload.resource.tags, parsed, now, idle_section=parsed.workloads),
        state=state or labelled(role),
        now=now,
        listed=LiveWorkload(ClusterScan(cluster, [workload]), owner, workload),
        objection="",
    )
    return decide_workload(observation)


def labelled(role="dev", since=NOON - DAY, **more):
    return WorkloadState(labelled=Labelled(role=Role(role), at=since), **more)
