"""Notebooks: stop those that have hours at closing, and report apps that never shut down by themselves."""

from collections.abc import Iterator

from gpu_warden.core.record import Record
from gpu_warden.core.scheduled_stop import ScheduledStop, ScheduledStopState
from gpu_warden.core.tags import read_policy
from gpu_warden.engine.claim import ClaimedRecord, load
from gpu_warden.engine.curfews import CurfewCase, enforce_curfews
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run, log, now
from gpu_warden.store.control import read_control

from .rules import NOTEBOOK_ROLES, Notebook, decide


def close_notebooks(run: Run) -> None:
    deployment = run.deployment

    def look_again(record: Record[ScheduledStopState]) -> ScheduledStop:
        return _decide(
            deployment, deployment.notebooks.fresh(record.resource.id), record, read_control(deployment.table).paused
        )

    enforce_curfews(run, list(survey_notebooks(run)), look_again, deployment.notebooks.stop)


def survey_notebooks(run: Run, *, acting: bool = True) -> Iterator[CurfewCase]:
    deployment, until = run.deployment, run.share(0.4)
    records, busy = load(run, deployment.notebook_records, acting=acting)
    running, paused = dict(deployment.notebooks.running()), read_control(deployment.table).paused
    for notebook_id in sorted({*running, *records} - busy):
        if not run.has_time(until):
            return
        with run.isolated(notebook_id):
            notebook = running[notebook_id]() if notebook_id in running else _at_rest(records[notebook_id])
            record = records.get(notebook_id) or deployment.notebook_records.new(notebook.resource())
            decision = _decide(deployment, notebook, record, paused)
            log.info(decision.reason, extra={"resource": notebook_id, "verdict": decision.verdict})
            yield ClaimedRecord(run, deployment.notebook_records, record, decision)


def _at_rest(record: Record[ScheduledStopState]) -> Notebook:
    resource = record.resource
    return Notebook(resource.id, resource.name, resource.type, None, resource.tags, resource.hourly)


def _decide(
    deployment: Deployment, notebook: Notebook, record: Record[ScheduledStopState], paused: bool
) -> ScheduledStop:
    decision = ScheduledStop(
        resource=notebook.resource(),
        state=record.state,
        now=now(),
        settings=deployment.settings,
        policy=read_policy(notebook.tags, NOTEBOOK_ROLES, deployment.settings.timezone, now()),
        started=notebook.started,
        consequence=notebook.consequence,
        stored_snooze=record.snooze_until,
        paused=paused,
    )
    return decide(decision, notebook)
