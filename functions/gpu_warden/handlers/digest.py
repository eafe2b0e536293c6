"""Once a day: the digest. The hub gets it as the answer; for any other event it is posted."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.operations.digest import Digest, post_once_a_day

from .events import is_from_hub
from .runtime import invocation, publish


def handler(event: Any, context: LambdaContext) -> dict[str, Any] | None:
    with invocation(context) as run:
        digest = Digest(run)
        answer = None
        if is_from_hub(event):
            answer = {"parts": digest.write(), "totals": digest.totals}
        else:
            post_once_a_day(run, f"gpu-warden digest: {run.deployment.location}", digest.write)
        publish(digest.figures)
        return answer
