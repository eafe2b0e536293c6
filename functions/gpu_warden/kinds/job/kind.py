"""Running SageMaker training jobs, as the engine runs them."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from gpu_warden.aws.clients import Json
from gpu_warden.aws.console import ConsolePage
from gpu_warden.clock import now
from gpu_warden.core.decision import Action
from gpu_warden.core.history import Entry
from gpu_warden.core.money.ledger import CreditRules
from gpu_warden.core.record import Record
from gpu_warden.core.resource import JOB_PREFIX, Resource
from gpu_warden.core.stopping.scheduled_stop import SCHEDULED_STOPS, ScheduledStop, ScheduledStopState
from gpu_warden.core.tags import MAX_RUNTIME, is_near
from gpu_warden.engine.capabilities.mixins import Crediting, Explaining, Scope
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import RereadingKind, Step, stop_step
from gpu_warden.engine.run import Run
from gpu_warden.store.format import StoredScheduledStop

from .rules.facts import End, Job
from .rules.overrun import JOB_ROLES, JobObservation, decide
from .training import TrainingJobs
from .watchdog import PodsKind, TaskKind


class _NoCredit(CreditRules):
    def saved_by(self, stop: Entry) -> None:
        """Nobody knows how much longer a stopped job would have run."""


class JobKind(RereadingKind[Json | None, JobObservation, ScheduledStop, ScheduledStopState], Explaining, Crediting):
    name = "job"
    prefixes = (JOB_PREFIX,)
    roles = JOB_ROLES
    settings_shown = ("max_runtime", "warn_before")
    stored = StoredScheduledStop
    blank = ScheduledStopState()

    def __init__(self, deployment: Deployment) -> None:
        super().__init__(deployment)
        self._training = deployment.service(TrainingJobs)

    def console_page(self, resource_id: str) -> ConsolePage:
        return ConsolePage(service="sagemaker", path="/jobs/", name=resource_id.removeprefix(JOB_PREFIX))

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, Json]:
        running = {JOB_PREFIX + name: described for name, described in self._training.running().items()}
        return {job_id: described for job_id, described in running.items() if only is None or job_id in only}

    def recall(self, records: Sequence[Record[ScheduledStopState]]) -> dict[str, None]:
        return dict.fromkeys(record.resource.id for record in records)

    def observe(
        self, run: Run, listed: Json | None, record: Record[ScheduledStopState], now: datetime
    ) -> JobObservation:
        return self._observation(run, self._training.parse(listed, now) if listed else None, record, now)

    def decide(self, observation: JobObservation) -> ScheduledStop:
        return decide(observation)

    def steps(self) -> dict[Action, Step[ScheduledStop]]:
        return {Action.STOP: stop_step(SCHEDULED_STOPS, self._stop)}

    def observe_again(self, run: Run, record: Record[ScheduledStopState]) -> JobObservation:
        moment = now()
        job = self._training.fresh(record.resource.id.removeprefix(JOB_PREFIX), moment)
        return self._observation(run, job, record, moment)

    def is_being_stopped(self, state: ScheduledStopState) -> bool:
        return state.is_stopping

    def search(self, run: Run, scope: Scope, name: str) -> Iterable[Resource]:
        if scope is Scope.SAGEMAKER:
            jobs = self._training.parse_all(self._training.running().values(), now(), run.fail)
            return [Resource(JOB_PREFIX + job.name, job.name, tags=job.tags) for job in jobs]
        return super().search(run, scope, name)

    def _stop(self, decision: ScheduledStop) -> None:
        self._training.stop(decision.resource.id.removeprefix(JOB_PREFIX))

    def credit_rules(self) -> CreditRules:
        return _NoCredit()

    def _observation(
        self, run: Run, job: Job | None, record: Record[ScheduledStopState], now: datetime
    ) -> JobObservation:
        resource = record.resource
        attempt = next((attempt for attempt in job.attempts if attempt.end is End.RUNNING), None) if job else None
        if job:
            hourly = attempt.hourly if attempt else resource.hourly
            resource = Resource(id=resource.id, name=job.name, type=job.type, hourly=hourly, tags=job.tags)
        # Jobs inherit tags that were meant for other things, so only one that names a maximum runtime has opted in.
        is_limited = any(is_near(key, MAX_RUNTIME) for key in resource.tags)
        return JobObservation(
            resource=resource,
            policy=self.policy(run, resource, record, now, may_opt_in=is_limited),
            state=record.state,
            now=now,
            attempt=attempt,
            is_waiting=bool(job and job.is_waiting),
        )


KINDS = (JobKind, TaskKind, PodsKind)
