"""AWS Batch jobs that ask for GPUs. A retried job shows its failures only in its attempts."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from gpu_warden import clock
from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Json, Pace, Report, parse_each
from gpu_warden.core.chunks import chunks
from gpu_warden.core.money.arithmetic import times

from .rules.facts import BATCH, Attempt, End, Job, cause_of

_FINISHED = ("SUCCEEDED", "FAILED")


class Reading(NamedTuple):
    jobs: list[Job]
    unread_from: datetime | None  # if time ran out: the end of the first job that is still to be read
    oldest: datetime  # when the oldest job was made that a later reading must list again


class _Summary(NamedTuple):
    id: str
    created: datetime
    ended: datetime  # now, if it has not
    is_finished: bool


class BatchJobs:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._instance_types = account.instance_types
        self._prices = account.prices
        self._pace = Pace(per_second=10, burst=10)

    def changed_since(
        self, created: datetime, since: datetime, report: Report, has_time: Callable[[], bool] = lambda: True
    ) -> Reading:
        """The jobs made after `created` that had not ended by `since`. Those that ended are read oldest first."""
        now = clock.now()
        listed = parse_each(self._summaries(created), partial(_summary, now=now), report, name="jobId")
        unread = sorted((job for job in listed if job.ended >= since), key=lambda job: job.ended)
        pending = [job for job in unread if not job.is_finished]
        hardware = cache(self._hardware)
        jobs: list[Job] = []
        while unread and has_time():
            jobs += self._jobs([job.id for job in unread[:100]], now, hardware, report)
            del unread[:100]
        oldest = min((job.created for job in pending + unread), default=now)
        return Reading(jobs, unread_from=unread[0].ended if unread else None, oldest=oldest)

    def fresh(self, ids: Sequence[str], now: datetime, report: Report) -> list[Job]:
        return list(self._jobs(ids, now, cache(self._hardware), report))

    def _jobs(
        self, ids: Sequence[str], now: datetime, hardware: Callable[[str], tuple[str, float | None]], report: Report
    ) -> Iterator[Job]:
        """Yields the jobs that have GPUs. An array job stands for its children, which can number ten thousand."""

        def parse(job: Json) -> list[Job]:
            gpus = _gpus(job)
            if not gpus:
                return []
            if ":" not in job["jobId"] and (size := job.get("arrayProperties", {}).get("size")):
                return list(self._jobs([f"{job['jobId']}:{index}" for index in range(size)], now, hardware, report))
            instance_type, gpu_hourly = hardware(job.get("jobQueue", ""))
            attempts = tuple(_attempts(job, gpus, times(gpu_hourly, gpus), now))
            return [Job(BATCH, job.get("jobName") or job["jobId"], attempts, instance_type, tags=job.get("tags", {}))]

        for batch in chunks(ids, size=100):
            self._pace.wait()
            described: Any = self._clients.batch.describe_jobs(jobs=list(batch))["jobs"]
            for jobs in parse_each(described, parse, report, name="jobId"):
                yield from jobs

    def _summaries(self, created: datetime) -> Iterator[Json]:
        after = [{"name": "AFTER_CREATED_AT", "values": [f"{created.timestamp() * 1000:.0f}"]}]
        for queue in self._listing("describe_job_queues", "jobQueues"):
            if queue.get("jobQueueType") != "SAGEMAKER_TRAINING":  # those are read as training jobs
                yield from self._listing("list_jobs", "jobSummaryList", jobQueue=queue["jobQueueArn"], filters=after)

    def _hardware(self, queue: str) -> tuple[str, float | None]:
        """A job does not say what it ran on, so it is priced at its queue's cheapest GPU."""
        offers = []
        for environment in self._environments(queue):
            resources = environment.get("computeResources", {})
            listed = (name for name in resources.get("instanceTypes", []) if name[0] in "gp")
            types = [size for name in listed for size in self._sizes(name)]
            price = self._prices.spot if resources.get("type") == "SPOT" else self._prices.on_demand
            known = self._instance_types.hardware(types)
            offers += [
                (usd / known[name].gpus, name)
                for name in types
                if name in known and known[name].gpus and (usd := price(name))
            ]
        return min(offers)[::-1] if offers else ("", None)

    def _environments(self, queue: str) -> Iterator[Json]:
        queues = self._listing("describe_job_queues", "jobQueues", jobQueues=[queue]) if queue else []
        if names := [order["computeEnvironment"] for found in queues for order in found["computeEnvironmentOrder"]]:
            yield from self._listing("describe_compute_environments", "computeEnvironments", computeEnvironments=names)

    def _sizes(self, name: str) -> list[str]:
        """An environment may list a whole family, such as `p4d`."""
        return [name] if "." in name else [size for size in self._gpu_types if size.startswith(f"{name}.")]

    @cached_property
    def _gpu_types(self) -> list[str]:
        return list(self._instance_types.nvidia_types())

    def _listing(self, operation: str, key: str, **request: Any) -> Iterator[Json]:
        paginator: Any = self._clients.batch.get_paginator(operation)  # type: ignore[call-overload]
        for page in paginator.paginate(**request):
            self._pace.wait()
            yield from page.get(key, [])


def _summary(listed: Json, now: datetime) -> _Summary:
    is_finished = listed.get("status") in _FINISHED
    return _Summary(
        id=listed["jobId"],
        created=_moment(listed.get("createdAt"), now),
        ended=_moment(listed.get("stoppedAt"), now) if is_finished else now,
        is_finished=is_finished,
    )


def _moment(milliseconds: int | None, default: datetime) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds else default


def _gpus(job: Json) -> int:
    nodes = job.get("nodeProperties", {})
    if ranges := nodes.get("nodeRangeProperties"):
        return max(map(_gpus, ranges)) * int(nodes.get("numNodes", 1))
    containers = [job.get("container", {}), *_task_containers(job.get("ecsProperties", {}))]
    needs = (need for container in containers for need in container.get("resourceRequirements", []))
    asked = [need["value"] for need in needs if need["type"] == "GPU"]
    for container in job.get("eksProperties", {}).get("podProperties", {}).get("containers", []):
        resources = container.get("resources", {})
        asked.append((resources.get("requests", {}) | resources.get("limits", {})).get("nvidia.com/gpu", "0"))
    return sum(int(count) for count in asked if count.isdigit())


def _attempts(job: Json, gpus: int, hourly: float | None, now: datetime) -> Iterator[Attempt]:
    past = job.get("attempts") or job.get("eksAttempts", [])
    status = job.get("status")
    ends = [cause_of(*_reasons(attempt)) for attempt in past]
    if past and status == "SUCCEEDED":
        ends[-1] = End.SUCCEEDED
    elif past and "duration exceeded" in f"{job.get('statusReason')} {past[-1].get('statusReason')}":
        ends[-1] = End.TIMED_OUT
    elif past and job.get("isTerminated"):
        ends[-1] = End.STOPPED
    if status == "RUNNING" and all("stoppedAt" in attempt for attempt in past):
        began = max([job.get("startedAt", 0), *(attempt["stoppedAt"] for attempt in past)])
        past = [*past, {"startedAt": began}]
        ends = [*ends, End.RUNNING]
    elif status == "RUNNING":
        ends[-1] = End.RUNNING
    timeout = job.get("timeout", {}).get("attemptDurationSeconds")
    lane = job.get("arrayProperties", {}).get("index", 0)
    for number, (attempt, end) in enumerate(zip(past, ends, strict=True), 1):
        if attempt.get("startedAt"):
            started = _moment(attempt["startedAt"], now)
            until = _moment(attempt.get("stoppedAt"), now if end is End.RUNNING else started)
            seconds = (until - started).total_seconds()
            yield Attempt(
                id=f"{job['jobId']}#{number}",
                started=started,
                until=until,
                end=end,
                seconds=seconds,
                billed_seconds=seconds,
                gpus=gpus,
                hourly=hourly,
                timeout=timeout,
                lane=lane,
            )


def _reasons(attempt: Json) -> list[str]:
    containers = [attempt.get("container", {}), *attempt.get("containers", []), *_task_containers(attempt)]
    return [attempt.get("statusReason", ""), *(container.get("reason", "") for container in containers)]


def _task_containers(ecs: Json) -> list[Json]:
    return [container for task in ecs.get("taskProperties", []) for container in task.get("containers", [])]
