"""Notebooks: stop those that have hours at closing, and report apps that never shut down by themselves."""

from collections.abc import Iterator

from gpu_warden.core.record import Record
from gpu_warden.core.scheduled_stop import Curfew, CurfewState
from gpu_warden.core.tags import read_policy
from gpu_warden.engine.claim import Case, load
from gpu_warden.engine.curfews import CurfewCase, enforce_curfews
from gpu_warden.engine.deployment import Warden
from gpu_warden.engine.run import Run, log, now
from gpu_warden.store.control import read_control

from .rules import NOTEBOOK_ROLES, Notebook, decide


def close_notebooks(run: Run) -> None:
    warden = run.warden

    def look_again(record: Record[CurfewState]) -> Curfew:
        return _decide(warden, warden.notebooks.fresh(record.subject.id), record, read_control(warden.table).paused)

    enforce_curfews(run, list(survey_notebooks(run)), look_again, warden.notebooks.stop)


def survey_notebooks(run: Run, *, acting: bool = True) -> Iterator[CurfewCase]:
    warden, until = run.warden, run.share(0.4)
    records, busy = load(run, warden.notebook_records, acting=acting)
    running, paused = dict(warden.notebooks.running()), read_control(warden.table).paused
    for notebook_id in sorted({*running, *records} - busy):
        if not run.has_time(until):
            return
        with run.isolated(notebook_id):
            notebook = running[notebook_id]() if notebook_id in running else _at_rest(records[notebook_id])
            record = records.get(notebook_id) or warden.notebook_records.new(notebook.subject())
            curfew = _decide(warden, notebook, record, paused)
            log.info(curfew.reason, extra={"resource": notebook_id, "verdict": curfew.verdict})
            yield Case(run, warden.notebook_records, record, curfew)


def _at_rest(record: Record[CurfewState]) -> Notebook:
    subject = record.subject
    return Notebook(subject.id, subject.name, subject.type, None, subject.tags, subject.hourly)


def _decide(warden: Warden, notebook: Notebook, record: Record[CurfewState], paused: bool) -> Curfew:
    curfew = Curfew(
        subject=notebook.subject(),
        state=record.state,
        now=now(),
        settings=warden.settings,
        policy=read_policy(notebook.tags, NOTEBOOK_ROLES, warden.settings.timezone, now()),
        started=notebook.started,
        consequence=notebook.consequence,
        stored_snooze=record.snooze_until,
        paused=paused,
    )
    return decide(curfew, notebook)
