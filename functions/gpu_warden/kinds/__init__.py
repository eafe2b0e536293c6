"""The registry of the kinds of resource. Each is imported on first use, so a function loads only its own."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from gpu_warden.core.parsing import Unreadable
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import AnyKind
from gpu_warden.engine.meter import Meter

_KINDS = {
    "host": "host.kind:HostKind",
    "endpoint": "endpoint.kind:EndpointKind",
    "notebook": "notebook.kind:NotebookKind",
    "job": "job.kind:JobKind",
    "task": "job.watchdog:TaskKind",
    "pods": "job.watchdog:PodsKind",
    "workload": "workload.kind:WorkloadKind",
    "cluster": "workload.cluster_kind:ClusterKind",
}
_METERS = (
    "host.meter:HostMeter",
    "endpoint.meter:EndpointMeter",
    "notebook.meter:NotebookMeter",
    "hyperpod.meter:HyperPodMeter",
    "job.meter:TrainingMeter",
    "job.meter:ProcessingMeter",
)


def kind_named(deployment: Deployment, name: str) -> AnyKind:
    kind: AnyKind = deployment.service(_imported(_KINDS[name]))
    return kind


def all_meters(deployment: Deployment) -> Iterator[Meter]:
    return (deployment.service(_imported(path)) for path in _METERS)


def all_kinds(deployment: Deployment) -> Iterator[AnyKind]:
    return (kind_named(deployment, name) for name in _KINDS)


def kind_of(deployment: Deployment, resource_id: str) -> AnyKind:
    for kind in all_kinds(deployment):
        if kind.owns(resource_id):
            return kind
    raise Unreadable(f"{resource_id} is not the id of anything that gpu-warden knows.")


def _imported(path: str) -> Any:
    module, _, attribute = path.partition(":")
    return getattr(import_module(f".{module}", __name__), attribute)
