"""Workloads in the engine. Only the `clusters` function scans; others see what it stored."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from enum import Enum
from typing import TYPE_CHECKING

from gpu_warden.aws.console import ConsolePage
from gpu_warden.core.decision import Action
from gpu_warden.core.finding import Finding
from gpu_warden.core.policy import Policy
from gpu_warden.core.record import Record
from gpu_warden.core.resource import WORKLOAD_PREFIX, Resource
from gpu_warden.core.tags import ROLE, Role, value_of
from gpu_warden.engine.capabilities.mixins import Crediting, Explaining, Scope, ShownSignals, Uninstalling
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import ActingKind, Fetching, Step
from gpu_warden.engine.run import Run

from .cluster_kind import ClusterKind, page_of
from .costs.credits import ParkCredits
from .costs.prices import ended_instances
from .decide.lifecycle import decide_workload
from .findings.cluster import ClusterHealth, ClusterScan
from .findings.workloads import Workload
from .model.annotations import for_policy, in_kubernetes_words
from .model.decision import WorkloadDecision
from .model.facts import Owner, cluster_of
from .model.observation import LastCheck, LiveWorkload, Need, WorkloadObservation
from .model.recipes import WATCHED_AS_INFERENCE
from .model.state import WorkloadState
from .parking.leaving import wake_everything
from .parking.rules.parks import note_for
from .parking.rules.reverts import REVERTED
from .parking.rules.warning import BLIND, LEFT_RUNNING
from .readings.rules.peaks import signals_of
from .stored import StoredWorkload

if TYPE_CHECKING:  # it needs the Kubernetes client
    from .parking.steps import WorkloadSteps

_OWN_SETTINGS = {
    Role.DEV: ("hours", "holidays", "after_hours_idle", "morning_grace"),
    Role.INFERENCE: ("hours", "after_hours_idle"),
    Role.TRAINING: ("max_runtime",),
}
_SHORT_KINDS = {
    "deploy": "deployment",
    "sts": "statefulset",
    "po": "pod",
    "lws": "leaderworkerset",
    "isvc": "inferenceservice",
}


def _with_plain_kind(name: str) -> str:
    """kubectl also takes deploy/NAME, deployments/NAME and deployments.apps/NAME."""
    return re.sub(
        r"([a-z]+)(?:\.[\w.-]+)?(?=/[^/]+$)",
        lambda found: _SHORT_KINDS.get(found[1], found[1].removesuffix("s")),
        name,
    )


class WorkloadKind(
    ActingKind[LiveWorkload | LastCheck | None, WorkloadObservation, WorkloadDecision, WorkloadState],
    Fetching[WorkloadObservation],
    Explaining,
    Uninstalling,
    Crediting,
):
    name = "workload"
    prefixes = (WORKLOAD_PREFIX,)
    roles = tuple(Role)
    how_to_opt_in = f"A workload opts in with: kubectl label KIND NAME {ROLE}=dev"
    runs_on_ec2 = True
    shares_messages = True
    is_always_shown = True
    stored = StoredWorkload
    blank = WorkloadState()

    def __init__(
        self,
        deployment: Deployment,
        cluster: str = "",
        scan: ClusterScan | None = None,
        calls: "WorkloadSteps | None" = None,
        last_read: datetime | None = None,
    ) -> None:
        """Without `calls`, nothing is changed.

        With `cluster` but no `scan`, that cluster could not be read, or has left the settings. `last_read` is when it
        last answered.
        """
        super().__init__(deployment, prefix=f"{WORKLOAD_PREFIX}{cluster}/" if cluster else "")
        self._cluster = cluster
        self._scan = scan
        self._calls = calls
        self._last_read = last_read
        self.idle_section = deployment.settings.workloads

    def needs_own_hours(self, resource: Resource) -> bool:
        is_watched = value_of(resource.tags, ROLE) == Role.WATCH
        return is_watched and Owner(*resource.id.split("/")[2:]).kind in WATCHED_AS_INFERENCE

    def policy(
        self, run: Run, resource: Resource, record: Record[WorkloadState], now: datetime, *, may_opt_in: bool = True
    ) -> Policy:
        resource = replace(resource, tags=for_policy(resource.tags))
        return super().policy(run, resource, record, now, may_opt_in=may_opt_in)

    def console_page(self, resource_id: str) -> ConsolePage:
        return page_of(resource_id)

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, LiveWorkload]:
        if not self._scan:
            return {}
        cluster = self._scan.cluster
        parked = {owner: None for owner, switch in cluster.switches.items() if switch.note}
        found: dict[Owner, Workload | None] = {
            **parked,
            **{workload.owner: workload for workload in self._scan.workloads},
        }
        return {cluster.id_of(owner): self._part(self._scan, owner, workload) for owner, workload in found.items()}

    def recall(self, records: Sequence[Record[WorkloadState]]) -> Mapping[str, LiveWorkload | LastCheck | None]:
        ids = [record.resource.id for record in records]
        if self._scan:
            return {key: self._part(self._scan, Owner(*key.split("/")[2:])) for key in ids}
        if self._cluster in {cluster.name for cluster in self.deployment.settings.cluster}:
            unread = ClusterHealth(read_at=self._last_read)
            parked = (record for record in records if record.state.park)
            return {
                record.resource.id: LastCheck(findings=record.findings, health=unread, has_failed=True)
                for record in parked
            }
        if self._cluster or not records:
            return dict.fromkeys(ids)
        states = self.deployment.service(ClusterKind).states()
        watched = {
            cluster.name: states.get(cluster.name, ClusterHealth()) for cluster in self.deployment.settings.cluster
        }
        return {
            record.resource.id: LastCheck(findings=record.findings, health=watched[cluster])
            for record in records
            if record.state.verdict and (cluster := cluster_of(record.resource.id)) in watched
        }

    def observe(
        self, run: Run, listed: LiveWorkload | LastCheck | None, record: Record[WorkloadState], now: datetime
    ) -> WorkloadObservation:
        resource = listed.resource(record.resource) if isinstance(listed, LiveWorkload) else record.resource
        policy = self.policy(run, resource, record, now)
        return WorkloadObservation(
            resource=resource,
            policy=policy,
            state=record.state,
            now=now,
            listed=listed,
            last_read=self._last_read,
            is_uninstalling=run.control.is_uninstalling,
        )

    def decide(self, observation: WorkloadObservation) -> WorkloadDecision:
        return decide_workload(observation)

    def fetch(
        self, run: Run, need: Enum, observations: Sequence[WorkloadObservation], until: datetime
    ) -> Sequence[WorkloadObservation]:
        if need is Need.ENDED_INSTANCES:
            left = {
                node.instance_id
                for observation in observations
                if observation.state.park
                for node in observation.state.park.nodes
            }
            ended = ended_instances(self.deployment, left)
            return [replace(observation, ended_instances=ended) for observation in observations]
        tried = []
        for observation in observations:
            decision = WorkloadDecision.about(observation)
            if self._calls and (switch := decision.live.switch) and run.has_time(until):
                with run.isolated(observation.resource.id):
                    objection = self._calls.objection(switch, note_for(decision, switch))
                    tried.append(replace(observation, objection=objection))
        return tried

    def steps(self) -> Mapping[Action, Step[WorkloadDecision]]:
        return self._calls.by_action() if self._calls else {}

    def is_unchanged(
        self, run: Run, decision: WorkloadDecision, record: Record[WorkloadState], listed: Mapping[str, object]
    ) -> bool:
        """Its readings are from this run. Its labels and annotations, its pods' too, and its switch are read again."""
        return bool(self._calls and self._calls.is_unchanged(decision))

    def is_being_stopped(self, state: WorkloadState) -> bool:
        return state.park is not None and not state.park.confirmed

    def settings_for(self, role: Role) -> tuple[str, ...]:
        return (
            *_OWN_SETTINGS.get(role, _OWN_SETTINGS[Role.DEV]),
            "idle_after",
            "warn_before",
            "gpu_percent",
            "cpu_cores",
            "network_mb_per_s",
            "disk_mb_per_s",
        )

    def signals(self, decision: WorkloadDecision) -> ShownSignals:
        peaks = decision.state.peaks
        if not peaks:
            return super().signals(decision)
        return ShownSignals(signals_of(peaks, decision.policy.thresholds), until=peaks.until)

    def diagnose(self, decision: WorkloadDecision) -> Iterable[Finding]:
        found = (finding for finding in decision.findings if finding.key in (LEFT_RUNNING, REVERTED, BLIND))
        return [
            replace(finding, advice=finding.advice or "Correct that, or label it gpu-warden=off.") for finding in found
        ]

    def reword_tags(self, text: str) -> str:
        return in_kubernetes_words(text)

    def credit_rules(self) -> ParkCredits:
        return ParkCredits(self.deployment, self.records)

    def uninstall(self, run: Run) -> None:
        if self.deployment.settings.cluster:
            wake_everything(run, self.records, self.deployment.service(ClusterKind).states)

    def search(self, run: Run, scope: Scope, name: str) -> Iterable[Resource]:
        """The end of its id will do too, such as its name alone, but only where nothing else has that name."""
        if not self.deployment.settings.cluster or scope not in (Scope.MANAGED, Scope.WORKLOAD_NAMES):
            return []
        resources = super().search(run, Scope.MANAGED, name)
        if scope is Scope.MANAGED:
            return resources
        endings = (f"/{name}", f"/{_with_plain_kind(name)}")
        return [replace(resource, name=name) for resource in resources if resource.id.lower().endswith(endings)]

    def _part(self, scan: ClusterScan, owner: Owner, workload: Workload | None = None) -> LiveWorkload:
        return LiveWorkload(cluster=scan.cluster, owner=owner, workload=workload, last_read=scan.last_read)


KINDS = (WorkloadKind, ClusterKind)
