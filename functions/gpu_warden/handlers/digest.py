"""Once a day: the digest. The event is ignored."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.operations.digest import post_digest

from .runtime import invocation, publish


def handler(event: Any, context: LambdaContext) -> None:
    with invocation(context) as run:
        publish(post_digest(run))
