"""The registry of the kinds of resource. Each is imported on first use, so a function loads only its own."""

from collections.abc import Iterator
from importlib import import_module

from gpu_warden.core.parsing import Unreadable
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import AnyKind

_KINDS = {
    "host": "host.kind:HostKind",
    "endpoint": "endpoint.kind:EndpointKind",
    "notebook": "notebook.kind:NotebookKind",
    "job": "job.kind:JobKind",
    "task": "job.watchdog:TaskKind",
    "pods": "job.watchdog:PodsKind",
}


def kind_named(deployment: Deployment, name: str) -> AnyKind:
    module, _, attribute = _KINDS[name].partition(":")
    kind: AnyKind = deployment.service(getattr(import_module(f".{module}", __name__), attribute))
    return kind


def all_kinds(deployment: Deployment) -> Iterator[AnyKind]:
    return (kind_named(deployment, name) for name in _KINDS)


def kind_of(deployment: Deployment, resource_id: str) -> AnyKind:
    for kind in all_kinds(deployment):
        if kind.owns(resource_id):
            return kind
    raise Unreadable(f"{resource_id} is not the id of anything that gpu-warden knows.")
