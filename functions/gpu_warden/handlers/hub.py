"""Only in the hub's stack. Once a day: one digest for all targets. On a request from Slack: pass it on."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.operations.hub.digest import post_common_digest
from gpu_warden.operations.hub.relay import relay

from .events import is_scheduled, slack_request_in
from .runtime import ignore, invocation


def handler(event: Any, context: LambdaContext) -> None:
    if signed := slack_request_in(event):
        with invocation(context) as run:
            relay(run, signed)
    elif is_scheduled(event):
        with invocation(context) as run:
            post_common_digest(run)
    else:
        ignore(event)
