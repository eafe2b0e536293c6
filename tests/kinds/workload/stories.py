"""For timelines in the simulated cluster. They begin at 10:00 on a Tuesday."""

from dataclasses import replace

from gpu_warden.clock import now
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import Role
from gpu_warden.core.units import DAY
from gpu_warden.engine.capabilities.starter import change_record
from gpu_warden.handlers import runtime
from gpu_warden.kinds import kind_of
from gpu_warden.kinds.workload.model.state import Labelled
from gpu_warden.simulator.account import ACCOUNT, REGION
from tests.stories import history, minutes

CLUSTER = 'cluster = [{ name = "research" }]\n'
CHAT = "workload/research/ml/Deployment/chat"
UNTIL_11 = "daily 09:00-11:00"
OPENING = 23 * 60


def add(cluster, role="dev", kind="Deployment", name="chat", labels=(), age=DAY, **annotations):
    """It has been idle, and has had its label, since it started."""
    labels = {**dict(labels), **({"gpu-warden": role} if role else {})}
    annotations = {f"gpu-warden/{key.replace('_', '-')}": text for key, text in annotations.items()}
    spec = {"replicas": 1} if kind == "Deployment" else {}
    seen_labelled(f"workload/{cluster.name}/ml/{kind}/{name}", role, since=now() - age)
    return cluster.add(f"ml/{kind}/{name}", labels, annotations, started=now() - age, **spec)


def seen_labelled(resource_id, role, since):
    """As if the stack had seen that label then, which spares a story its first window."""
    if role in tuple(Role):
        labelled = Labelled(role=Role(role), at=since)
        deployment = runtime.deployment(ACCOUNT, REGION)
        change_record(
            kind_of(deployment, resource_id).records,
            Resource(resource_id),
            lambda record: replace(record, state=replace(record.state, labelled=labelled)),
        )


def times_of(aws, event, resource=CHAT):
    return minutes(aws, [entry.at for entry in history(aws, resource) if entry.event == event])


def parks(aws, resource=CHAT):
    return times_of(aws, "stopped", resource)


def scan_at(aws, minute):
    aws.wait(minute)
    aws.invoke("clusters")


def pod_of(workload):
    return workload.pods[0]


def add_pod(workload, name, **metadata):
    """One without a GPU."""
    first = pod_of(workload)
    pod = {
        "metadata": first["metadata"] | {"name": name, **metadata},
        "spec": {"nodeName": "cpu-0", "containers": [{"name": "main"}]},
        "status": dict(first["status"]),
    }
    workload.others.append(pod)
    return pod
