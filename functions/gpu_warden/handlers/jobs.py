"""Every ten minutes: the jobs that are new or running. On a state event: the job that it names."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.kinds.job.watch import record_named_jobs, watch_jobs

from .events import batch_jobs_in, is_scheduled, training_jobs_in
from .runtime import ignore, invocation


def handler(event: Any, context: LambdaContext) -> None:
    training = training_jobs_in(event)
    batch = batch_jobs_in(event)
    if not (training or batch or is_scheduled(event)):
        ignore(event)
        return
    with invocation(context) as run:
        if training or batch:
            record_named_jobs(run, training, batch)
        else:
            watch_jobs(run)
