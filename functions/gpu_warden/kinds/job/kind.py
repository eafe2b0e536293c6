"""The job watchdog: read what is new, add it to each task's history, report, and stop jobs that overrun."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial

from gpu_warden.core.decision import Outcome
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Subject
from gpu_warden.core.scheduled_stop import Curfew, CurfewState
from gpu_warden.core.tags import MAX_RUNTIME, is_near, read_policy
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.engine.claim import Case, close, load
from gpu_warden.engine.curfews import CurfewCase, enforce_curfews
from gpu_warden.engine.deployment import Warden
from gpu_warden.engine.notify import tell
from gpu_warden.engine.run import Run, now
from gpu_warden.store.control import read_control
from gpu_warden.store.marks import BATCH_OLDEST, BATCH_READ, TRAINING_READ, first_time, read_mark, write_mark

from .rules import findings, overrun, pods
from .rules.facts import JOB, SAGEMAKER, End, Job
from .rules.tasks import Task, merged, tasks_of

FIRST_LOOK_BACK = 30 * DAY
OVERLAP = 15 * MINUTE  # Search lags behind, by an amount that AWS does not state


def watch_jobs(run: Run) -> None:
    warden, jobs, marks = run.warden, list[Job](), dict[str, datetime]()
    with run.isolated("running training jobs"):
        jobs += (running := warden.training.running(now()))
        _stop_overruns(run, running)
    for read in (_new_training_jobs, _new_batch_jobs):
        with run.isolated(read.__name__):
            found, reached = read(run)
            jobs, marks = jobs + found, marks | reached
    if _update_tasks(run, jobs, everyone=True):
        for name, moment in marks.items():
            write_mark(warden.table, name, moment)
    with run.isolated("pods"):
        if run.has_time() and first_time(warden.table, f"pods {now():%Y-%m-%dT%H}", now()):
            _report_pods(run)


def look_at_jobs(run: Run, training: Collection[str], batch: Sequence[str]) -> None:
    jobs = [job for name in training if (job := run.warden.training.fresh(name, now()))]
    _update_tasks(run, jobs + run.warden.batch.fresh(batch, now()), everyone=False)


def _new_training_jobs(run: Run) -> tuple[list[Job], dict[str, datetime]]:
    began, until, jobs = now(), run.share(0.4), list[Job]()
    mark = read_mark(run.warden.table, TRAINING_READ) or began - FIRST_LOOK_BACK
    for changed, job in run.warden.training.changed_since(mark, began):
        if not run.has_time(until):
            return jobs, {TRAINING_READ: changed}
        jobs += [job] if job else []
    return jobs, {TRAINING_READ: began - OVERLAP}


def _new_batch_jobs(run: Run) -> tuple[list[Job], dict[str, datetime]]:
    began, table = now(), run.warden.table
    created, since = (read_mark(table, name) or began - FIRST_LOOK_BACK for name in (BATCH_OLDEST, BATCH_READ))
    read = run.warden.batch.changed_since(created, since, partial(run.has_time, run.share(0.5)))
    return read.jobs, {BATCH_READ: read.unread_from or began - OVERLAP, BATCH_OLDEST: read.oldest - OVERLAP}


def _update_tasks(run: Run, jobs: list[Job], *, everyone: bool) -> bool:
    """Whether every job is now stored. If not, the next run must read them again."""
    warden = run.warden
    training = warden.training.with_utilisation([job for job in jobs if job.service == SAGEMAKER])
    seen = tasks_of(training + [job for job in jobs if job.service != SAGEMAKER], warden.settings.jobs.task_tags)
    records, busy = load(run, warden.task_records, None if everyone else seen)
    cases = []
    for task_id in {*seen, *records} - busy:
        with run.isolated(task_id):
            record = records.get(task_id) or warden.task_records.new(seen[task_id].subject)
            news = seen.get(task_id, Task(record.subject, ()))
            task = Task(news.subject, merged(record.state.attempts, news.attempts))
            cases.append(Case(run, warden.task_records, record, findings.decide(task, now())))
    tell(run, cases, until=run.share(0.5))
    close(run, cases)
    return seen.keys() <= {case.id for case in cases if case.record.state == case.outcome.state}


def _report_pods(run: Run) -> None:
    warden, moment = run.warden, now()
    workloads = warden.pods.workloads(moment - pods.IDLE_AFTER - 2 * HOUR, moment, warden.settings.idle.gpu_percent)
    records, busy = load(run, warden.pod_records)
    outcomes = {key: Outcome(subject=one.subject, state=one.state, now=moment) for key, one in records.items()}
    outcomes |= {workload.subject().id: pods.decide(workload, moment) for workload in workloads}
    cases = [
        Case(run, warden.pod_records, records.get(key) or warden.pod_records.new(outcome.subject), outcome)
        for key, outcome in outcomes.items()
        if key not in busy
    ]
    tell(run, cases)
    close(run, cases)


def survey_overruns(run: Run, running: Sequence[Job], *, acting: bool = True) -> list[CurfewCase]:
    warden = run.warden
    (records, busy), paused = load(run, warden.job_records, acting=acting), read_control(warden.table).paused
    limited = {JOB + job.name: job for job in running if any(is_near(key, MAX_RUNTIME) for key in job.tags)}
    cases = []
    for job_id in sorted({*limited, *records} - busy):
        record = records.get(job_id) or warden.job_records.new(Subject(job_id))
        cases.append(Case(run, warden.job_records, record, _decide(warden, limited.get(job_id), record, paused)))
    return cases


def _stop_overruns(run: Run, running: Sequence[Job]) -> None:
    warden = run.warden

    def look_again(record: Record[CurfewState]) -> Curfew:
        job = warden.training.fresh(record.subject.id.removeprefix(JOB), now())
        return _decide(warden, job, record, read_control(warden.table).paused)

    enforce_curfews(
        run, survey_overruns(run, running), look_again, lambda key: warden.training.stop(key.removeprefix(JOB))
    )


def _decide(warden: Warden, job: Job | None, record: Record[CurfewState], paused: bool) -> Curfew:
    attempt = next((one for one in job.attempts if one.end is End.RUNNING), None) if job else None
    subject = (
        Subject(record.subject.id, job.name, job.type, attempt.hourly, job.tags) if job and attempt else record.subject
    )
    curfew = Curfew(
        subject=subject,
        state=record.state,
        now=now(),
        settings=warden.settings,
        policy=read_policy(subject.tags, overrun.JOB_ROLES, warden.settings.timezone, now()),
        started=attempt.started if attempt else None,
        consequence=overrun.CONSEQUENCE,
        stored_snooze=record.snooze_until,
        paused=paused,
    )
    return overrun.decide(curfew, attempt)
