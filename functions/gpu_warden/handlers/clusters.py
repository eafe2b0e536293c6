"""Every five minutes: the workloads and GPU pods of each cluster in the settings."""

import gc
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.operations.clusters import watch_clusters

from .runtime import invocation

# Readings are millions of small objects with no cycles. Collecting among them took a sixth of a large run.
gc.set_threshold(2_000_000)


def handler(event: Any, context: LambdaContext) -> None:
    with invocation(context) as run:
        watch_clusters(run)
