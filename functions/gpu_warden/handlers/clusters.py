"""Every five minutes: the workloads and GPU pods of each cluster in the settings."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.operations.clusters import watch_clusters

from .runtime import invocation


def handler(event: Any, context: LambdaContext) -> None:
    with invocation(context) as run:
        watch_clusters(run)
