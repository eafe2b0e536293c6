"""Every five minutes: all endpoints, notebooks and clusters. On a state or tag event: the endpoint that it names."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.engine.meter import note_uptimes
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.kinds import all_kinds, all_meters
from gpu_warden.kinds.endpoint.kind import EndpointKind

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
        for kind in all_kinds(run.deployment, handler="endpoints"):
            if kind is not endpoints:  # the others go first, since their stops depend on this run being on time
                with run.isolated(f"{kind.name}s"):
                    reconcile(run, kind)
        try:
            reconcile(run, endpoints)
        finally:
            for meter in all_meters(run.deployment, handler="endpoints"):
                note_uptimes(run, meter, time_share=0.5)
