"""The job watchdog: read what is new, add it to each task's history, report, and stop jobs that overrun."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial

from gpu_warden.core.decision import Decision
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.core.scheduled_stop import ScheduledStop, ScheduledStopState
from gpu_warden.core.tags import MAX_RUNTIME, is_near, read_policy
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.engine.claim import ClaimedRecord, close, load
from gpu_warden.engine.curfews import CurfewCase, enforce_curfews
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.notify import notify
from gpu_warden.engine.run import Run, now
from gpu_warden.store.checkpoints import (
    BATCH_OLDEST,
    BATCH_READ,
    TRAINING_READ,
    first_time,
    read_checkpoint,
    write_checkpoint,
)
from gpu_warden.store.control import read_control

from .rules import findings, overrun, pods
from .rules.facts import JOB, SAGEMAKER, End, Job
from .rules.tasks import Task, merged, tasks_of

FIRST_LOOK_BACK = 30 * DAY
OVERLAP = 15 * MINUTE  # Search lags behind, by an amount that AWS does not state


def watch_jobs(run: Run) -> None:
    deployment, jobs, marks = run.deployment, list[Job](), dict[str, datetime]()
    with run.isolated("running training jobs"):
        jobs += (running := deployment.training.running(now()))
        _stop_overruns(run, running)
    for read in (_new_training_jobs, _new_batch_jobs):
        with run.isolated(read.__name__):
            found, reached = read(run)
            jobs, marks = jobs + found, marks | reached
    if _update_tasks(run, jobs, everyone=True):
        for name, moment in marks.items():
            write_checkpoint(deployment.table, name, moment)
    with run.isolated("pods"):
        if run.has_time() and first_time(deployment.table, f"pods {now():%Y-%m-%dT%H}", now()):
            _report_pods(run)


def look_at_jobs(run: Run, training: Collection[str], batch: Sequence[str]) -> None:
    jobs = [job for name in training if (job := run.deployment.training.fresh(name, now()))]
    _update_tasks(run, jobs + run.deployment.batch.fresh(batch, now()), everyone=False)


def _new_training_jobs(run: Run) -> tuple[list[Job], dict[str, datetime]]:
    began, until, jobs = now(), run.share(0.4), list[Job]()
    mark = read_checkpoint(run.deployment.table, TRAINING_READ) or began - FIRST_LOOK_BACK
    for changed, job in run.deployment.training.changed_since(mark, began):
        if not run.has_time(until):
            return jobs, {TRAINING_READ: changed}
        jobs += [job] if job else []
    return jobs, {TRAINING_READ: began - OVERLAP}


def _new_batch_jobs(run: Run) -> tuple[list[Job], dict[str, datetime]]:
    began, table = now(), run.deployment.table
    created, since = (read_checkpoint(table, name) or began - FIRST_LOOK_BACK for name in (BATCH_OLDEST, BATCH_READ))
    read = run.deployment.batch.changed_since(created, since, partial(run.has_time, run.share(0.5)))
    return read.jobs, {BATCH_READ: read.unread_from or began - OVERLAP, BATCH_OLDEST: read.oldest - OVERLAP}


def _update_tasks(run: Run, jobs: list[Job], *, everyone: bool) -> bool:
    """Whether every job is now stored. If not, the next run must read them again."""
    deployment = run.deployment
    training = deployment.training.with_utilisation([job for job in jobs if job.service == SAGEMAKER])
    seen = tasks_of(training + [job for job in jobs if job.service != SAGEMAKER], deployment.settings.jobs.task_tags)
    records, busy = load(run, deployment.task_records, None if everyone else seen)
    cases = []
    for task_id in {*seen, *records} - busy:
        with run.isolated(task_id):
            record = records.get(task_id) or deployment.task_records.new(seen[task_id].resource)
            news = seen.get(task_id, Task(record.resource, ()))
            task = Task(news.resource, merged(record.state.attempts, news.attempts))
            cases.append(ClaimedRecord(run, deployment.task_records, record, findings.decide(task, now())))
    notify(run, cases, until=run.share(0.5))
    close(run, cases)
    return seen.keys() <= {case.id for case in cases if case.record.state == case.decision.state}


def _report_pods(run: Run) -> None:
    deployment, moment = run.deployment, now()
    workloads = deployment.pods.workloads(
        moment - pods.IDLE_AFTER - 2 * HOUR, moment, deployment.settings.idle.gpu_percent
    )
    records, busy = load(run, deployment.pod_records)
    decisions = {key: Decision(resource=one.resource, state=one.state, now=moment) for key, one in records.items()}
    decisions |= {workload.resource().id: pods.decide(workload, moment) for workload in workloads}
    cases = [
        ClaimedRecord(
            run, deployment.pod_records, records.get(key) or deployment.pod_records.new(decision.resource), decision
        )
        for key, decision in decisions.items()
        if key not in busy
    ]
    notify(run, cases)
    close(run, cases)


def survey_overruns(run: Run, running: Sequence[Job], *, acting: bool = True) -> list[CurfewCase]:
    deployment = run.deployment
    (records, busy), paused = load(run, deployment.job_records, acting=acting), read_control(deployment.table).paused
    limited = {JOB + job.name: job for job in running if any(is_near(key, MAX_RUNTIME) for key in job.tags)}
    cases = []
    for job_id in sorted({*limited, *records} - busy):
        record = records.get(job_id) or deployment.job_records.new(Resource(job_id))
        cases.append(
            ClaimedRecord(run, deployment.job_records, record, _decide(deployment, limited.get(job_id), record, paused))
        )
    return cases


def _stop_overruns(run: Run, running: Sequence[Job]) -> None:
    deployment = run.deployment

    def look_again(record: Record[ScheduledStopState]) -> ScheduledStop:
        job = deployment.training.fresh(record.resource.id.removeprefix(JOB), now())
        return _decide(deployment, job, record, read_control(deployment.table).paused)

    enforce_curfews(
        run, survey_overruns(run, running), look_again, lambda key: deployment.training.stop(key.removeprefix(JOB))
    )


def _decide(deployment: Deployment, job: Job | None, record: Record[ScheduledStopState], paused: bool) -> ScheduledStop:
    attempt = next((one for one in job.attempts if one.end is End.RUNNING), None) if job else None
    resource = (
        Resource(record.resource.id, job.name, job.type, attempt.hourly, job.tags)
        if job and attempt
        else record.resource
    )
    decision = ScheduledStop(
        resource=resource,
        state=record.state,
        now=now(),
        settings=deployment.settings,
        policy=read_policy(resource.tags, overrun.JOB_ROLES, deployment.settings.timezone, now()),
        started=attempt.started if attempt else None,
        consequence=overrun.CONSEQUENCE,
        stored_snooze=record.snooze_until,
        paused=paused,
    )
    return overrun.decide(decision, attempt)
