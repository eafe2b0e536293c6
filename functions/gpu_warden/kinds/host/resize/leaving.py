"""When the stack is deleted, stopped hosts get their next type, and the owners of the others hear how to."""

from contextlib import suppress

from gpu_warden.aws.clients import FAILURES
from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import NEXT_TYPE
from gpu_warden.engine.notify import post_report
from gpu_warden.engine.run import Run

from ..model.next_type import next_type
from .calls import TypeChange
from .rules.changes import how_to_change, is_type_due


def settle_types(run: Run) -> None:
    """A tag is removed only once the chat has heard what it said."""
    deployment = run.deployment
    changes = [TypeChange(deployment, host) for host in deployment.instances.with_tag(NEXT_TYPE)]
    for change in changes:
        with suppress(Refused, *FAILURES):
            if is_type_due(change.host):
                change.set_next_type()
    lines = [
        f"{host.label} stays a {host.type}, and does not become a {coming.type}. {how_to_change(host, coming)}"
        for host in (change.host for change in changes)
        if (coming := next_type(host))
    ]
    if not lines or post_report(run, f"gpu-warden is being removed: {deployment.location}", {"": lines}):
        for change in changes:
            change.forget()
