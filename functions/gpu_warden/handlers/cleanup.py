"""The stack's custom resource. Its deletion removes what the other functions made, but not the table or snapshots.

Its update fails if the new settings would leave a parked server with nothing to wake it.
"""

import json
from typing import Any
from urllib.request import Request, urlopen

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.aws.clients import describe
from gpu_warden.clock import now
from gpu_warden.core.control import Control
from gpu_warden.engine.capabilities.mixins import Uninstalling
from gpu_warden.engine.run import Run
from gpu_warden.kinds import kinds_with
from gpu_warden.kinds.workload.starter import wake_leaving
from gpu_warden.store.checkpoints import INSTALLED, write_checkpoint
from gpu_warden.store.control import write_control

from .runtime import invocation, logger

_ECHOED = ("StackId", "RequestId", "LogicalResourceId")
LONGEST_REASON = 2000  # CloudFormation takes 4 KB in all


def handler(event: Any, context: LambdaContext) -> None:
    if not isinstance(event, dict) or not {"RequestType", "ResponseURL", *_ECHOED} <= event.keys():
        logger.warning("Ignored an event that is not from CloudFormation.")
        return
    problems, advice = _handle(event["RequestType"], context)
    answer = {
        **{key: event[key] for key in _ECHOED},
        # It never changes, so an update is never taken for a replacement and followed by a deletion.
        "PhysicalResourceId": event.get("PhysicalResourceId", "gpu-warden-cleanup"),
        "Status": "FAILED" if problems else "SUCCESS",
        "Reason": f"{' '.join(problems)[:LONGEST_REASON]} {advice}" if problems else "",
    }
    # The presigned URL is signed for an empty content type.
    request = Request(event["ResponseURL"], json.dumps(answer).encode(), {"Content-Type": ""}, method="PUT")
    urlopen(request, timeout=15).close()


def _handle(request: str, context: LambdaContext) -> tuple[list[str], str]:
    """Returns what went wrong, and what to do about it."""
    again = "delete the stack again" if request == "Delete" else "deploy again"
    advice = f"Not everything could be done. See {context.log_group_name}, then {again}."
    try:
        with invocation(context) as run:
            if request == "Delete":
                _uninstall(run)
            elif request == "Create":  # our own cost counts from now
                write_checkpoint(run.deployment.table, INSTALLED, now())
            else:
                staying = {cluster.name for cluster in run.deployment.settings.cluster}
                leaving = wake_leaving(run.deployment, staying=staying)
                return leaving.parked, f"Nothing could wake them without their cluster. {leaving.advice}"
    except Exception as error:  # CloudFormation waits an hour for an answer that never comes
        logger.exception("Could not attend to the request.")
        return [describe(error)], advice
    if run.counts["OutOfTime"]:
        run.problems.append("Time ran out.")
    return list(dict.fromkeys(run.problems)), advice


def _uninstall(run: Run) -> None:
    # A run that is still in flight sees the pause, and makes nothing new.
    write_control(run.deployment.table, Control(paused=True, by="stack deletion", at=now(), for_deletion=True))
    for kind in kinds_with(run.deployment, Uninstalling):
        with run.isolated(kind.name):
            kind.uninstall(run)
