"""Clusters in the engine. They are only ever reported."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from gpu_warden.aws.console import ConsolePage
from gpu_warden.core.decision import Decision
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import ResourceKind
from gpu_warden.engine.run import Run

from .findings.cluster import ClusterHealth, ClusterObservation, ScanResult, decide_cluster
from .model.facts import CLUSTER, cluster_of
from .stored import StoredCluster


class ClusterKind(ResourceKind[ScanResult | None, ClusterObservation, Decision[ClusterHealth], ClusterHealth]):
    name = "cluster"
    prefixes = (CLUSTER,)
    shares_messages = True
    stored = StoredCluster
    blank = ClusterHealth()

    def __init__(self, deployment: Deployment, scans: Mapping[str, ScanResult] | None = None) -> None:
        """`scans` are by the cluster's name."""
        super().__init__(deployment)
        self._scans = scans or {}

    def states(self) -> dict[str, ClusterHealth]:
        """Gives what is stored about each cluster, by its name."""
        return {key.removeprefix(CLUSTER): record.state for key, record in self.records.load().records.items()}

    def console_page(self, resource_id: str) -> ConsolePage:
        return ConsolePage(service="eks", path="/clusters/", name=cluster_of(resource_id))

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, ScanResult]:
        return {CLUSTER + name: scan for name, scan in self._scans.items()}

    def recall(self, records: Sequence[Record[ClusterHealth]]) -> dict[str, None]:
        return dict.fromkeys(record.resource.id for record in records)

    def observe(
        self, run: Run, listed: ScanResult | None, record: Record[ClusterHealth], now: datetime
    ) -> ClusterObservation:
        resource = Resource(id=record.resource.id, name=f"The cluster {record.resource.id.removeprefix(CLUSTER)}")
        policy = self.policy(run, resource, record, now)
        return ClusterObservation(resource=resource, policy=policy, state=record.state, now=now, scan=listed)

    def decide(self, observation: ClusterObservation) -> Decision[ClusterHealth]:
        return decide_cluster(observation)
