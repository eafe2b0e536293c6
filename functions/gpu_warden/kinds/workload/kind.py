"""Workloads and their clusters in the engine. Only the `clusters` function looks; others see what it stored."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from gpu_warden.aws.console import ConsolePage
from gpu_warden.core.decision import Decision
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import ResourceKind, Scope
from gpu_warden.engine.run import Run

from .rules.cluster import ClusterObservation, ClusterState, Look, decide_cluster
from .rules.decision import LastLook, WorkloadDecision, WorkloadObservation, WorkloadState, decide_workload
from .rules.facts import CLUSTER, WORKLOAD, Problem
from .rules.workloads import Workload
from .stored import StoredCluster, StoredWorkload


def _page_of(resource_id: str) -> ConsolePage:
    return ConsolePage(service="eks", path="/clusters/", name=resource_id.split("/")[1])


class ClusterKind(ResourceKind[Look | Problem | None, ClusterObservation, Decision[ClusterState], ClusterState]):
    name = "cluster"
    prefixes = (CLUSTER,)
    shares_messages = True
    stored = StoredCluster
    blank = ClusterState()

    def __init__(self, deployment: Deployment, looks: Mapping[str, Look | Problem] | None = None) -> None:
        """`looks` are by the cluster's name."""
        super().__init__(deployment)
        self._looks = looks or {}

    def states(self) -> dict[str, ClusterState]:
        """By the cluster's name."""
        return {key.removeprefix(CLUSTER): record.state for key, record in self.records.load().records.items()}

    def console_page(self, resource_id: str) -> ConsolePage:
        return _page_of(resource_id)

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, Look | Problem]:
        return {CLUSTER + name: look for name, look in self._looks.items()}

    def recall(self, records: Sequence[Record[ClusterState]]) -> dict[str, None]:
        return dict.fromkeys(record.resource.id for record in records)

    def observe(
        self, run: Run, listed: Look | Problem | None, record: Record[ClusterState], now: datetime
    ) -> ClusterObservation:
        resource = Resource(id=record.resource.id, name=f"The cluster {record.resource.id.removeprefix(CLUSTER)}")
        policy = self.policy(run, resource, record, now)
        return ClusterObservation(resource=resource, policy=policy, state=record.state, now=now, look=listed)

    def decide(self, observation: ClusterObservation) -> Decision[ClusterState]:
        return decide_cluster(observation)


class WorkloadKind(ResourceKind[Workload | LastLook | None, WorkloadObservation, WorkloadDecision, WorkloadState]):
    name = "workload"
    prefixes = (WORKLOAD,)
    shares_messages = True
    is_always_shown = True
    stored = StoredWorkload
    blank = WorkloadState()

    def __init__(self, deployment: Deployment, cluster: str = "", workloads: Sequence[Workload] = ()) -> None:
        """With `cluster`, `workloads` are all that it has now."""
        super().__init__(deployment, prefix=f"{WORKLOAD}{cluster}/" if cluster else "")
        self._cluster = cluster
        self._workloads = workloads

    def console_page(self, resource_id: str) -> ConsolePage:
        return _page_of(resource_id)

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, Workload]:
        return {workload.resource.id: workload for workload in self._workloads}

    def recall(self, records: Sequence[Record[WorkloadState]]) -> Mapping[str, LastLook | None]:
        if self._cluster or not records:
            return dict.fromkeys(record.resource.id for record in records)
        states = self.deployment.service(ClusterKind).states()
        watched = {one.name: states.get(one.name, ClusterState()) for one in self.deployment.settings.cluster}
        return {
            record.resource.id: LastLook(findings=record.findings, cluster=watched[cluster])
            for record in records
            if record.state.verdict and (cluster := record.resource.id.split("/")[1]) in watched
        }

    def observe(
        self, run: Run, listed: Workload | LastLook | None, record: Record[WorkloadState], now: datetime
    ) -> WorkloadObservation:
        resource = listed.resource if isinstance(listed, Workload) else record.resource
        policy = self.policy(run, resource, record, now)
        return WorkloadObservation(resource=resource, policy=policy, state=record.state, now=now, workload=listed)

    def decide(self, observation: WorkloadObservation) -> WorkloadDecision:
        return decide_workload(observation)

    def search(self, run: Run, scope: Scope, name: str) -> Iterable[Resource]:
        """The end of its id will do too, such as its name alone, but only where nothing else has that name."""
        if not self.deployment.settings.cluster or scope not in (Scope.MANAGED, Scope.WORKLOAD_NAMES):
            return []
        resources = [record.resource for record in self.records.load().records.values()]
        if scope is Scope.MANAGED:
            return resources
        return [replace(one, name=name) for one in resources if one.id.lower().endswith(f"/{name}")]
