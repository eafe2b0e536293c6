"""Snapshots, as the engine runs them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache

from gpu_warden.aws.console import ConsolePage
from gpu_warden.aws.snapshots import Snapshots
from gpu_warden.clock import now
from gpu_warden.core.control import Control
from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Retaining, Snapshot
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import ActingKind, Step
from gpu_warden.engine.run import Run
from gpu_warden.store.checkpoints import INSTALLED, read_checkpoint
from gpu_warden.store.format import Stored, StoredResource, Time
from gpu_warden.store.records import Records

from . import rules
from .rules import SnapshotDecision, SnapshotObservation, SnapshotState

KINDS = ()  # no command shows snapshots, and each sweep makes the kind anew for the hosts that it has judged


class StoredSnapshot(Stored):
    deleting_since: Time | None = None
    host: StoredResource | None = None


class SnapshotKind(ActingKind[Snapshot | None, SnapshotObservation, SnapshotDecision, SnapshotState]):
    name = "snapshot"
    prefixes = ("snap-",)
    stored = StoredSnapshot
    blank = SnapshotState()

    def __init__(self, deployment: Deployment, hosts: Records[Retaining], due: Mapping[str, Record[Retaining]]) -> None:
        """`due` has the records of the hosts whose snapshots are looked at."""
        super().__init__(deployment)
        self._hosts = hosts
        self._due = due
        self._snapshots = deployment.service(Snapshots)
        self._all_of = cache(self._snapshots.of)
        self._installed = read_checkpoint(deployment.table, INSTALLED)

    def pause_in(self, control: Control, now: datetime) -> Control:
        return control.for_kind(self._hosts.kind, now)

    def console_page(self, resource_id: str) -> ConsolePage:
        return ConsolePage(service="ec2", path="SnapshotDetails:snapshotId=", name=resource_id)

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, Snapshot]:
        return {snapshot.id: snapshot for snapshot in self._snapshots.ours() if snapshot.host_id in self._due}

    def recall(self, records: Sequence[Record[SnapshotState]]) -> dict[str, None]:
        return dict.fromkeys(record.resource.id for record in records)

    def observe(
        self, run: Run, listed: Snapshot | None, record: Record[SnapshotState], now: datetime
    ) -> SnapshotObservation:
        resource = Resource(record.resource.id)
        host = self._due[listed.host_id] if listed else None
        return SnapshotObservation(
            resource=resource,
            policy=self.policy(run, host.resource if host else resource, record, now),
            state=record.state,
            now=now,
            snapshot=listed,
            is_gone=not (listed or self._snapshots.existing([resource.id])),
            host=host.resource if host else None,
            retention=host.state.retention if host else None,
            all_of_its_host=tuple(self._all_of(listed.host_id)) if listed else (),
            installed=self._installed,
        )

    def decide(self, observation: SnapshotObservation) -> SnapshotDecision:
        return rules.decide(observation)

    def steps(self) -> dict[Action, Step[SnapshotDecision]]:
        return {Action.DELETE_SNAPSHOT: Step(intend=rules.intend_deletion, call=self._delete)}

    def is_unchanged(
        self, run: Run, decision: SnapshotDecision, record: Record[SnapshotState], listed: Mapping[str, Snapshot | None]
    ) -> bool:
        """Its host's record is read last, since a `restore` may just have put its date off."""
        seen = decision.observation
        assert seen.snapshot
        snapshots = tuple(self._snapshots.of(seen.snapshot.host_id))
        host = self._hosts.get(seen.snapshot.host_id)
        fresh = replace(seen, now=now(), all_of_its_host=snapshots, retention=host.state.retention if host else None)
        return rules.decide(fresh).action is decision.action

    def _delete(self, decision: SnapshotDecision) -> SnapshotDecision:
        assert decision.observation.snapshot
        was_deleted = self._snapshots.delete(decision.observation.snapshot)
        return rules.confirm_deletion(decision) if was_deleted else rules.without_intent(decision)
