"""Every five minutes: all hosts. The event is ignored."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.engine.pauses import announce_pauses
from gpu_warden.kinds.host.sweep import sweep

from .runtime import invocation


def handler(event: Any, context: LambdaContext) -> None:
    with invocation(context) as run:
        with run.isolated("pauses"):
            announce_pauses(run)
        sweep(run)
