"""The forty regions' story as raw records of SageMaker and Batch jobs."""

from collections.abc import Sequence
from datetime import datetime
from itertools import product
from random import Random
from uuid import NAMESPACE_URL, uuid5

from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.kinds.job.rules.facts import BATCH, SAGEMAKER
from gpu_warden.simulator.account import SimulatedAccount
from gpu_warden.simulator.services.base import Json, arn, minute_of
from gpu_warden.simulator.services.batch import QUEUE
from gpu_warden.simulator.services.cloudwatch import Series

from .regions import FAILURES_A_NIGHT, OUTGROWN, REGIONS, Try, tries_from

GROWTH = 0.08
TIMEOUT_SECONDS = 7200


def retrain(
    aws: SimulatedAccount,
    first: datetime,
    nights: int,
    healthy_nights: int = 0,
    services: Sequence[str] = (SAGEMAKER, BATCH),
) -> None:
    chance = Random(0)
    for night in range(nights):
        for service, region in product(services, REGIONS):
            failures = FAILURES_A_NIGHT if region in OUTGROWN and night >= healthy_nights else 0
            minutes = 25 if failures else 25 * (1 + GROWTH * night / nights) * chance.uniform(0.85, 1.15)
            tries = list(tries_from(first + night * DAY + chance.random() * HOUR, failures, minutes))
            if service == BATCH:
                batch_job(aws, f"demand-{region}", tries)
                continue
            for start, end, succeeded in tries:
                name = f"forecast-{region}-{start.timestamp():.0f}"
                training_job(aws, name, (start, end, succeeded), chance.uniform(70, 85) if succeeded else 2)


def training_job(aws: SimulatedAccount, name: str, run: Try, gpu_percent: float | None = None, **more: object) -> Json:
    start, end, succeeded = run
    job: Json = {
        "TrainingJobName": name,
        "TrainingJobArn": arn("sagemaker", f"training-job/{name}"),
        "TrainingJobStatus": "Completed" if succeeded else "Failed",
        "ResourceConfig": {"InstanceType": "ml.g5.2xlarge", "InstanceCount": 1},
        "StoppingCondition": {"MaxRuntimeInSeconds": TIMEOUT_SECONDS},
        "CreationTime": start - 2 * MINUTE,
        "TrainingStartTime": start,
        "TrainingEndTime": end,
        "LastModifiedTime": end,
        "BillableTimeInSeconds": round((end - start).total_seconds()),
        "Tags": [{"Key": "team", "Value": "forecasting"}],
    }
    if not succeeded:
        job["FailureReason"] = "ClientError: Please use an instance type with more memory."
    aws.sagemaker.jobs[name] = job | more
    if gpu_percent is not None:
        series = Series(lambda _: [gpu_percent], first=minute_of(start), end=minute_of(end))
        aws.cloudwatch.publish("/aws/sagemaker/TrainingJobs", "GPUUtilization", {"Host": f"{name}/algo-1"}, series)
    return aws.sagemaker.jobs[name]


def batch_job(aws: SimulatedAccount, name: str, tries: Sequence[Try], **more: object) -> Json:
    killed = {"exitCode": 137, "reason": "OutOfMemoryError: Container killed due to memory usage"}
    attempts = [
        {
            "startedAt": round(start.timestamp() * 1000),
            "stoppedAt": round(end.timestamp() * 1000),
            "statusReason": "Essential container in task exited",
            "container": {"exitCode": 0} if succeeded else killed,
        }
        for start, end, succeeded in tries
    ]
    job: Json = {
        "jobId": str(uuid5(NAMESPACE_URL, f"{name} {tries[0][0]}")),
        "jobName": name,
        "jobQueue": QUEUE,
        "status": "SUCCEEDED" if tries[-1][2] else "FAILED",
        "createdAt": attempts[0]["startedAt"],
        "startedAt": attempts[0]["startedAt"],
        "stoppedAt": attempts[-1]["stoppedAt"],
        "attempts": attempts,
        "container": {"resourceRequirements": [{"type": "GPU", "value": "1"}]},
        "timeout": {"attemptDurationSeconds": TIMEOUT_SECONDS},
        "tags": {"team": "supply"},
    } | more
    aws.batch.jobs[job["jobId"]] = job
    return job
