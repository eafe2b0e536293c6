"""The two kinds that are only ever reported: recurring tasks, and GPU pods."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from gpu_warden.aws.console import ConsolePage
from gpu_warden.clock import now
from gpu_warden.core.decision import Decision
from gpu_warden.core.record import Record
from gpu_warden.core.stopping.idleness import Unknown
from gpu_warden.core.units import HOUR
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import ResourceKind
from gpu_warden.engine.run import Run

from .pods import Pods
from .rules import findings, pods
from .rules.facts import BATCH, TASK
from .rules.findings import TaskObservation
from .rules.pods import IDLE_AFTER, PODS, NoState, PodsObservation, Workload
from .rules.sightings import POD_TASK
from .rules.tasks import Task, TaskState
from .stored import StoredPods, StoredTask


class TaskKind(ResourceKind[Task, TaskObservation, Decision[TaskState], TaskState]):
    name = "task"
    prefixes = (TASK,)
    shares_messages = True
    stored = StoredTask
    blank = TaskState()

    def __init__(self, deployment: Deployment, tasks: Mapping[str, Task] | None = None, prefix: str = "") -> None:
        """AWS has no list of tasks. `tasks` are those of the jobs that this run has read."""
        super().__init__(deployment, prefix)
        self._tasks = tasks or {}

    def histories(self) -> list[Task]:
        return [Task(record.resource, record.state.attempts) for record in self.records.all()]

    def console_page(self, resource_id: str) -> ConsolePage:
        """A task is many jobs, so this is their list."""
        if resource_id.startswith(TASK + BATCH):
            return ConsolePage(service="batch", path="jobs")
        if resource_id.startswith(POD_TASK):
            return ConsolePage(service="eks", path="/clusters/", name=resource_id.split("/")[2])
        return ConsolePage(service="sagemaker", path="/jobs")

    def discover(self, run: Run, only: Collection[str] | None) -> Mapping[str, Task]:
        return self._tasks

    def recall(self, records: Sequence[Record[TaskState]]) -> dict[str, Task]:
        return {record.resource.id: Task(record.resource, attempts=()) for record in records}

    def observe(self, run: Run, listed: Task, record: Record[TaskState], now: datetime) -> TaskObservation:
        return TaskObservation(
            resource=listed.resource,
            policy=self.policy(run, listed.resource, record, now),
            state=record.state,
            now=now,
            attempts=listed.attempts,
        )

    def decide(self, observation: TaskObservation) -> Decision[TaskState]:
        return findings.decide(observation)


class PodsKind(ResourceKind[Workload | Unknown | None, PodsObservation, Decision[NoState], NoState]):
    name = "pods"
    prefixes = (PODS,)
    stored = StoredPods
    blank = NoState()

    def console_page(self, resource_id: str) -> ConsolePage:
        return ConsolePage(service="eks", path="/clusters/", name=resource_id.split("/")[1])

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, Workload | Unknown]:
        workloads, unread = self.deployment.service(Pods).workloads(
            since=now() - IDLE_AFTER - 2 * HOUR,
            now=now(),
            idle_percent=self.deployment.settings.idle.gpu_percent,
            but_not_in={cluster.name for cluster in self.deployment.settings.cluster},  # they have workloads instead
        )
        return {
            **{workload.resource().id: workload for workload in workloads},
            **{resource.id: Unknown("the query for its GPU metrics failed") for resource in unread},
        }

    def recall(self, records: Sequence[Record[NoState]]) -> dict[str, None]:
        return dict.fromkeys(record.resource.id for record in records)

    def observe(
        self, run: Run, listed: Workload | Unknown | None, record: Record[NoState], now: datetime
    ) -> PodsObservation:
        resource = listed.resource() if isinstance(listed, Workload) else record.resource
        return PodsObservation(
            resource=resource,
            policy=self.policy(run, resource, record, now),
            state=record.state,
            now=now,
            workload=listed,
        )

    def decide(self, observation: PodsObservation) -> Decision[NoState]:
        return pods.decide(observation)
