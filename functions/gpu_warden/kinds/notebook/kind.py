"""Notebooks, as the engine runs them."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import partial

from gpu_warden.aws.console import ConsolePage
from gpu_warden.clock import now
from gpu_warden.core.decision import Action
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.core.stopping.scheduled_stop import SCHEDULED_STOPS, ScheduledStop, ScheduledStopState
from gpu_warden.engine.capabilities.mixins import Explaining, Scope
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import RereadingKind, Step, stop_step
from gpu_warden.engine.run import Run
from gpu_warden.store.format import StoredScheduledStop

from .notebooks import Notebooks, ReadNotebook
from .rules import APP, INSTANCE, NOTEBOOK_ROLES, Notebook, NotebookObservation, decide


class NotebookKind(RereadingKind[ReadNotebook, NotebookObservation, ScheduledStop, ScheduledStopState], Explaining):
    name = "notebook"
    prefixes = (INSTANCE, APP)
    roles = NOTEBOOK_ROLES
    settings_shown = ("hours", "warn_before")
    stored = StoredScheduledStop
    blank = ScheduledStopState()

    def __init__(self, deployment: Deployment) -> None:
        super().__init__(deployment)
        self._notebooks = deployment.service(Notebooks)

    def needs_own_hours(self, resource: Resource) -> bool:
        return True  # its activity cannot be seen

    def console_page(self, resource_id: str) -> ConsolePage:
        name = resource_id.split("/")[1]  # for an app, that of its domain
        path = "/studio/" if resource_id.startswith(APP) else "/notebook-instances/"
        return ConsolePage(service="sagemaker", path=path, name=name)

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, ReadNotebook]:
        problems = len(run.problems)
        found = dict(self._notebooks.running(run.fail))
        if len(run.problems) > problems:  # what an incomplete listing lacks may still be running
            stored = self.records.load().records
            found = {notebook_id: partial(self._notebooks.fresh, notebook_id) for notebook_id in stored} | found
        return {notebook_id: read for notebook_id, read in found.items() if only is None or notebook_id in only}

    def recall(self, records: Sequence[Record[ScheduledStopState]]) -> dict[str, ReadNotebook]:
        return {record.resource.id: partial(_at_rest, record.resource) for record in records}

    def observe(
        self, run: Run, listed: ReadNotebook, record: Record[ScheduledStopState], now: datetime
    ) -> NotebookObservation:
        notebook = listed()
        return NotebookObservation(
            resource=notebook.resource(),
            policy=self.policy(run, notebook.resource(), record, now),
            state=record.state,
            now=now,
            notebook=notebook,
        )

    def decide(self, observation: NotebookObservation) -> ScheduledStop:
        return decide(observation)

    def steps(self) -> dict[Action, Step[ScheduledStop]]:
        return {Action.STOP: stop_step(SCHEDULED_STOPS, self._stop)}

    def observe_again(self, run: Run, record: Record[ScheduledStopState]) -> NotebookObservation:
        return self.observe(run, partial(self._notebooks.fresh, record.resource.id), record, now())

    def is_being_stopped(self, state: ScheduledStopState) -> bool:
        return state.is_stopping

    def search(self, run: Run, scope: Scope, name: str) -> Iterable[Resource]:
        if scope is Scope.SAGEMAKER:
            running = self._notebooks.running(run.fail)
            return [read().resource() for notebook_id, read in running if name in notebook_id.lower()]
        return super().search(run, scope, name)

    def _stop(self, decision: ScheduledStop) -> None:
        self._notebooks.stop(decision.resource.id)


def _at_rest(resource: Resource) -> Notebook:
    return Notebook(resource.id, resource.name, resource.type, started=None, tags=resource.tags, hourly=resource.hourly)


KINDS = (NotebookKind,)
