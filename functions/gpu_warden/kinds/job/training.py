"""SageMaker training jobs. Search gives a hundred whole jobs a call, where Describe would give one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from statistics import fmean

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Pace, chunks, tag_map
from gpu_warden.aws.metrics import Query, floor
from gpu_warden.aws.sagemaker import Json
from gpu_warden.core.formatting import iso
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.units import MINUTE

from .rules.facts import SAGEMAKER, Attempt, End, Job, cause_of

WARM_UP, PERIOD, ENOUGH_POINTS, MOST_HOSTS = 10 * MINUTE, 5 * MINUTE, 2, 4
_ENDS = {"InProgress": End.RUNNING, "Completed": End.SUCCEEDED, "Stopping": End.STOPPED, "Stopped": End.STOPPED}


class TrainingJobs:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._sagemaker = account.sagemaker
        self._instance_types = account.instance_types
        self._prices = account.prices
        self._metrics = account.metrics
        self._stops = Pace(per_second=1)

    def changed_since(self, since: datetime, now: datetime) -> Iterator[tuple[datetime, Job | None]]:
        """In the order of their last change, with its time. Jobs without a GPU come as None."""
        changed = {"Name": "LastModifiedTime", "Operator": "GreaterThanOrEqualTo", "Value": iso(since)}
        return ((one.get("LastModifiedTime", since), self._job(one, now)) for one in self._search(changed))

    def running(self, now: datetime) -> list[Job]:
        found = self._search({"Name": "TrainingJobStatus", "Operator": "Equals", "Value": "InProgress"})
        return [job for one in found if (job := self._job(one, now))]

    def fresh(self, name: str, now: datetime) -> Job | None:
        described = self._sagemaker.read_if_there("describe_training_job", TrainingJobName=name)
        job = self._job(described, now) if described else None
        return job and replace(job, tags=self._sagemaker.tags(described["TrainingJobArn"]))

    def stop(self, name: str) -> None:
        self._stops.wait()
        self._clients.sagemaker.stop_training_job(TrainingJobName=name)

    def with_utilisation(self, jobs: Sequence[Job]) -> list[Job]:
        """A series has points only while its job ran, so one call can span many jobs' times."""
        long = [
            job for job in jobs if job.attempts and job.attempts[0].seconds >= (WARM_UP + 2 * PERIOD).total_seconds()
        ]
        measured = {}
        for batch in chunks(sorted(long, key=lambda job: job.attempts[0].started), 500):
            start, end = floor(batch[0].attempts[0].started, PERIOD), max(job.attempts[0].until for job in batch)
            readings = self._metrics.read((one for job in batch for one in _queries(job)), start, end, PERIOD)
            for job in batch:
                attempt = job.attempts[0]
                series = (readings[query] or () for query in _queries(job))
                values = [value for points in series for at, value in points if at >= attempt.started + WARM_UP]
                if len(values) >= ENOUGH_POINTS and attempt.gpus:  # the metric is summed over a host's GPUs
                    percent = round(fmean(values) * job.instances / attempt.gpus, 1)
                    measured[job.name] = replace(job, attempts=(replace(attempt, gpu_percent=percent),))
        return [measured.get(job.name, job) for job in jobs]

    def _search(self, condition: Json) -> Iterator[Json]:
        order = {"SortBy": "LastModifiedTime", "SortOrder": "Ascending"}
        results = self._sagemaker.listing(
            "search", "Results", Resource="TrainingJob", SearchExpression={"Filters": [condition]}, **order
        )
        return (result["TrainingJob"] for result in results if "TrainingJobName" in result.get("TrainingJob", {}))

    def _job(self, described: Json, now: datetime) -> Job | None:
        config = described.get("ResourceConfig", {})
        groups = [
            (one.get("InstanceType", ""), one.get("InstanceCount", 1))
            for one in config.get("InstanceGroups") or [config]
        ]
        cards = [self._instance_types.gpus_of_ml(name) for name, _ in groups]
        if all(count == 0 for count in cards):
            return None
        gpus = total(times(each, count) for each, (_, count) in zip(cards, groups, strict=True))
        hourly = total(times(self._prices.sagemaker(name, "Train:") if name else None, count) for name, count in groups)
        attempts = [_attempt(described, now)] if described.get("TrainingStartTime") else []
        return Job(
            SAGEMAKER,
            described["TrainingJobName"],
            tuple(replace(one, gpus=None if gpus is None else int(gpus), hourly=hourly) for one in attempts),
            ", ".join(name for name, _ in groups),
            tag_map(described.get("Tags", [])),
            sum(count for _, count in groups),
        )


def _queries(job: Job) -> list[Query]:
    hosts = (f"{job.name}/algo-{number + 1}" for number in range(min(job.instances, MOST_HOSTS)))
    return [Query("/aws/sagemaker/TrainingJobs", "GPUUtilization", (("Host", host),), "Average") for host in hosts]


def _attempt(described: Json, now: datetime) -> Attempt:
    end = _ENDS.get(described.get("TrainingJobStatus", "")) or cause_of(described.get("FailureReason", ""))
    started = described["TrainingStartTime"].astimezone(UTC)
    ended = described.get("TrainingEndTime") or described.get("LastModifiedTime", started)
    until = max(started, now if end is End.RUNNING else ended.astimezone(UTC))
    seconds = (until - started).total_seconds() - _waiting(described.get("SecondaryStatusTransitions", []), until)
    pool = described.get("WarmPoolStatus", {})
    return Attempt(
        described["TrainingJobName"],
        started,
        until,
        end,
        max(0, seconds),
        described.get("BillableTimeInSeconds", max(0, seconds)),  # Spot's discount is already inside it
        timeout=described.get("StoppingCondition", {}).get("MaxRuntimeInSeconds"),
        unused_pool_seconds=pool.get("ResourceRetainedBillableTimeInSeconds", 0)
        if pool.get("Status") == "Terminated"
        else 0,
    )


def _waiting(transitions: list[Json], until: datetime) -> float:
    """Seconds spent waiting for Spot capacity: from each interruption until it downloads or trains again."""
    seconds, interrupted = 0.0, False
    for step in transitions:
        interrupted = step["Status"] == "Interrupted" or (interrupted and step["Status"] in ("Starting", "Pending"))
        seconds += (step.get("EndTime", until) - step["StartTime"]).total_seconds() * interrupted
    return seconds
