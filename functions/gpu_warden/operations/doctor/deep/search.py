"""Whether SageMaker's Search finds the training jobs that a plain listing shows."""

from collections.abc import Iterator
from functools import partial

from gpu_warden.clock import now
from gpu_warden.core.finding import Finding
from gpu_warden.core.units import DAY, format_duration, plural
from gpu_warden.engine.run import Run
from gpu_warden.kinds.job.training import TrainingJobs
from gpu_warden.kinds.job.watch import OVERLAP

LOOK_BACK = 30 * DAY
_check = partial(Finding, "search", "SageMaker Search")


def check_search(run: Run) -> Iterator[Finding]:
    deployment = run.deployment
    newest = deployment.sagemaker.read(
        "list_training_jobs", SortBy="CreationTime", SortOrder="Descending", MaxResults=100
    )
    changed = {
        job["TrainingJobName"]: at
        for job in newest["TrainingJobSummaries"]
        if now() - LOOK_BACK < (at := job.get("LastModifiedTime", job["CreationTime"])) < now() - OVERLAP
    }
    since = min(changed.values(), default=now())
    found = {job["TrainingJobName"] for job in deployment.service(TrainingJobs).described_since(since)}
    if missed := [at for name, at in changed.items() if name not in found]:
        oldest = format_duration(now() - min(missed))
        fault = f"It lacks {len(missed)} of {plural(len(changed), 'recent training job')}. One changed {oldest} ago."
        yield _check(fault, "Findings about jobs may be incomplete. Please report this as a bug.")
    elif changed:
        yield _check(f"It found {len(changed)} of {plural(len(changed), 'recent training job')}.")
    else:
        yield _check("It accepted the request, but there is no recent training job to find.", is_note=True)
