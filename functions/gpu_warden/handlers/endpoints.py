"""Every five minutes: all endpoints and notebooks. On a state or tag event: the endpoint that it names."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.engine.reconcile import reconcile
from gpu_warden.kinds.endpoint.kind import EndpointKind
from gpu_warden.kinds.notebook.kind import NotebookKind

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
        reconcile(run, endpoints)
