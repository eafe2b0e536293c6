"""The stack's custom resource. Its deletion removes what the other functions made."""

import json
from typing import Any
from urllib.request import Request, urlopen

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.engine.run import now
from gpu_warden.operations.uninstall import uninstall
from gpu_warden.store.checkpoints import INSTALLED, write_checkpoint

from .runtime import invocation, logger


def handler(event: Any, context: LambdaContext) -> None:
    if (
        not isinstance(event, dict)
        or not {"RequestType", "ResponseURL", "StackId", "RequestId", "LogicalResourceId"} <= event.keys()
    ):
        logger.warning("Ignored an event that is not from CloudFormation.")
        return
    clean = _attend(event["RequestType"], context)
    answer = {
        **{key: event[key] for key in ("StackId", "RequestId", "LogicalResourceId")},
        # It never changes, so an update is never taken for a replacement and followed by a deletion.
        "PhysicalResourceId": event.get("PhysicalResourceId", "gpu-warden-cleanup"),
        "Status": "SUCCESS" if clean else "FAILED",
        "Reason": ""
        if clean
        else f"Not everything could be undone; see {context.log_group_name} and delete the stack again.",
    }
    # The presigned URL is signed for an empty content type.
    urlopen(
        Request(event["ResponseURL"], json.dumps(answer).encode(), {"Content-Type": ""}, method="PUT"), timeout=15
    ).close()


def _attend(request: str, context: LambdaContext) -> bool:
    try:
        with invocation(context) as run:
            if request == "Delete":
                uninstall(run)
            elif request == "Create":  # our own cost counts from now
                write_checkpoint(run.deployment.table, INSTALLED, now())
    except Exception:  # CloudFormation waits an hour for an answer that never comes
        logger.exception("Could not attend to the request.")
        return False
    return not (run.counts["Failures"] or run.counts["OutOfTime"])
