"""Pods as attempts. Airflow deletes a pod as its task ends, so each sighting adds to what is stored about it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpu_warden.core.facts.sighting import Phase, Sighting, airflow_try
from gpu_warden.core.resource import Resource

from .facts import KUBERNETES, TASK, Attempt, End, cause_of
from .names import base_names
from .tasks import Task, merged

POD_TASK = f"{TASK}{KUBERNETES}/"
_ENDS = {Phase.RUNNING: End.RUNNING, Phase.SUCCEEDED: End.SUCCEEDED, Phase.STOPPED: End.STOPPED, Phase.GONE: End.UNSEEN}
_NODE_LOST = ("Terminated", "Shutdown", "NodeShutdown")
_CERTAINTY = {End.RUNNING: 0, End.UNSEEN: 0, End.FAILED: 1}  # any other end is more certain


def pod_tasks(
    cluster: str, sightings: Sequence[Sighting], stored: Iterable[Task] = (), failed_jobs: Mapping[str, str] = {}
) -> dict[str, Task]:
    """Every task of the cluster. `sightings` has all its pods that run, so a stored one that it lacks has ended.

    `failed_jobs` gives the reason by `namespace/name`. A Job deletes the pods that are running when it gives up.
    """
    resources: dict[str, Resource] = {}
    attempts = defaultdict[str, dict[str, Attempt]](dict)
    by_pod = defaultdict[tuple[str, str], list[tuple[str, Attempt]]](list)  # each with its task's id, oldest first
    for task in stored:
        key = task.resource.id
        namespace = key.split("/")[3]
        resources[key] = task.resource
        for attempt in task.attempts:
            job = f"{namespace}/{attempt.launch}"
            attempts[key][attempt.id] = _vanished(attempt, failed_jobs.get(job))
            by_pod[namespace, attempt.id.partition("#")[0]].append((key, attempt))
    earlier = (attempt.launch for some in attempts.values() for attempt in some.values())
    names = {task.name for task in resources.values()}
    bases = base_names(sorted({sighting.job for sighting in sightings}), earlier, tasks=names)
    for sighting in sightings:
        name = _task_name(sighting, bases)
        key = f"{POD_TASK}{cluster}/{sighting.namespace}/{name}"
        attempt_id = _attempt_id(sighting)
        if sighting.is_remembered or attempt_id == sighting.pod:  # its labels may not tell which task and try it was
            known = by_pod[sighting.namespace, sighting.pod]
            same = ((task, attempt.id) for task, attempt in reversed(known) if _is_within(attempt, sighting))
            key, attempt_id = next(same, (key, attempt_id))
        if old := attempts[key].get(attempt_id):
            attempts[key][attempt_id] = _updated(old, sighting)
        elif name and sighting.started:
            attempts[key][attempt_id] = _updated(_blank(attempt_id, sighting), sighting)
            tags = {**sighting.labels, "namespace": sighting.namespace}
            resource = Resource(id=key, name=name, type=sighting.type, hourly=sighting.hourly, tags=tags)
            resources[key] = resources.get(key, resource) if sighting.is_remembered else resource
    return {key: Task(resource, _priced(merged((), attempts[key].values()))) for key, resource in resources.items()}


def _is_within(attempt: Attempt, pod: Sighting) -> bool:
    """Another pod may have had the same name before or after it."""
    is_after_start = not pod.started or attempt.until > pod.started or attempt.started == pod.started
    return is_after_start and (not pod.until or attempt.started <= pod.until)


def _task_name(sighting: Sighting, bases: Mapping[str, str]) -> str:
    airflow = airflow_try(sighting.labels)
    return airflow.task if airflow else sighting.cron_job or bases.get(sighting.job, "")


def _attempt_id(sighting: Sighting) -> str:
    """Airflow can give each try's pod the same name."""
    if (airflow := airflow_try(sighting.labels)) and airflow.number:
        return f"{sighting.pod}#{airflow.number}#{airflow.run}"
    return f"{sighting.pod}#{sighting.container_try}" if sighting.container_try else sighting.pod


def _blank(attempt_id: str, sighting: Sighting) -> Attempt:
    assert sighting.started
    run, number = sighting.job, sighting.container_try
    if airflow := airflow_try(sighting.labels):
        run, number = airflow.run, airflow.number
    elif number:
        run += f"/{sighting.pod}"
    index = sighting.labels.get("batch.kubernetes.io/job-completion-index", "")
    return Attempt(
        id=attempt_id,
        started=sighting.started,
        until=sighting.started,
        end=End.UNSEEN,
        seconds=0,
        billed_seconds=0,
        lane=int(index) if index.isdecimal() else 0,
        run=run,
        try_number=number,
    )


def _vanished(attempt: Attempt, job_failure: str | None) -> Attempt:
    if attempt.end is not End.RUNNING:
        return attempt
    return replace(attempt, end=End.UNSEEN if job_failure is None else _cause(job_failure, is_spot=False))


def _updated(old: Attempt, sighting: Sighting) -> Attempt:
    """Nothing that was known is lost. A pod's metrics can outlast its work, so a known end keeps its time."""
    seen = _ENDS.get(sighting.phase) or _cause(sighting.reason, is_spot=sighting.is_spot)
    certainty = _CERTAINTY.get(old.end, 2)
    is_over = certainty and seen is not End.RUNNING
    until = old.until if is_over else max(old.until, sighting.until or old.until)
    seconds = (until - old.started).total_seconds()
    return replace(
        old,
        until=until,
        end=old.end if is_over and _CERTAINTY.get(seen, 2) <= certainty else seen,
        seconds=seconds,
        billed_seconds=seconds,
        gpus=old.gpus or sighting.gpus or None,
        hourly=old.hourly or sighting.hourly,
        memory_request=old.memory_request or sighting.memory_request,
        memory_limit=old.memory_limit or sighting.memory_limit,
        memory_peak=max(old.memory_peak or 0, sighting.memory_peak or 0) or None,
    )


def _cause(reason: str, *, is_spot: bool) -> End:
    """`reason` begins with Kubernetes' own word for it. A program's message may follow."""
    word = reason.partition(" ")[0]
    if word == "DeadlineExceeded":
        return End.TIMED_OUT
    if word == "Evicted" and "resource: memory" in reason:
        return End.OUT_OF_MEMORY
    return End.INTERRUPTED if is_spot and word in _NODE_LOST else cause_of(reason)


def _priced(attempts: Sequence[Attempt]) -> list[Attempt]:
    """A pod whose node had gone before it was seen is priced like the task's latest with as many GPUs."""
    prices = {attempt.gpus: attempt.hourly for attempt in attempts if attempt.hourly}
    return [attempt if attempt.hourly else replace(attempt, hourly=prices.get(attempt.gpus)) for attempt in attempts]
