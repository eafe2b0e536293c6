"""Every five minutes: all endpoints, notebooks and clusters. On a state or tag event: the endpoint that it names."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.engine.meter import note_uptimes
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.kinds.endpoint.kind import EndpointKind
from gpu_warden.kinds.endpoint.meter import EndpointMeter
from gpu_warden.kinds.hyperpod.meter import HyperPodMeter
from gpu_warden.kinds.notebook.kind import NotebookKind
from gpu_warden.kinds.notebook.meter import NotebookMeter

from .events import endpoints_in, is_scheduled
from .runtime import ignore, invocation


def handler(event: Any, context: LambdaContext) -> None:
    names = endpoints_in(event)
    if not names and not is_scheduled(event):
        ignore(event)
        return
    with invocation(context) as run:
        endpoints = run.deployment.service(EndpointKind)
        if names:
            reconcile(run, endpoints, only=endpoints.ids_of(names))
            return
        with run.isolated("notebooks"):  # first, since only they depend on this run being on time
            reconcile(run, run.deployment.service(NotebookKind))
        try:
            reconcile(run, endpoints)
        finally:
            for meter in (EndpointMeter, NotebookMeter, HyperPodMeter):
                note_uptimes(run, run.deployment.service(meter), time_share=0.5)
