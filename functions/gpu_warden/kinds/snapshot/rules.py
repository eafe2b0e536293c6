"""The decision for one of our snapshots. A deletion cannot be undone, so every doubt keeps it."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from gpu_warden.core.decision import Action, Decision, Refusal
from gpu_warden.core.facts.ec2 import Retention, Snapshot
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.observation import Observation
from gpu_warden.core.resource import Resource
from gpu_warden.core.verdict import Verdict


@dataclass(frozen=True)
class SnapshotState:
    """It is stored before the call, so that the run after a crash can still write the host's history."""

    deleting_since: datetime | None = None
    host: Resource | None = None


@dataclass(frozen=True, kw_only=True)
class SnapshotObservation(Observation[SnapshotState]):
    """Its policy is its host's."""

    snapshot: Snapshot | None = None  # None: the listing of those that may be due lacks it
    is_gone: bool = False
    host: Resource | None = None
    retention: Retention | None = None
    all_of_its_host: tuple[Snapshot, ...] = ()  # with our tag or without it
    installed: datetime | None = None  # this stack


@dataclass(frozen=True, kw_only=True)
class SnapshotDecision(Decision[SnapshotState]):
    observation: SnapshotObservation
    failure: str = ""

    def refused(self, refusal: Refusal) -> Self:
        """Its host is gone and its owner can do nothing, so this raises the Failures alarm and opens no finding."""
        return replace(self, failure=f"{self.resource.id}: {refusal.message}")


def decide(observation: SnapshotObservation) -> SnapshotDecision:
    decision = SnapshotDecision.about(observation)
    if observation.is_gone:
        return confirm_deletion(decision).keep(Verdict.DELETED, "It no longer exists.")
    decision = without_intent(decision)
    snapshot, retention, of_its_host = observation.snapshot, observation.retention, observation.all_of_its_host
    if not (snapshot and retention and retention.covers(snapshot)):
        return decision.keep(Verdict.EXEMPT, "No date was promised for it, so no timer deletes it.")
    if observation.installed and snapshot.began < observation.installed:
        return decision.keep(Verdict.EXEMPT, "An earlier stack made it.")
    ends = retention.ends(decision.policy.keep_snapshots)
    if decision.now < ends:
        return decision.keep(Verdict.KEPT, f"It is kept until {decision.when(ends)}.", ends)
    if not all(other.is_tagged for other in of_its_host):
        return decision.keep(Verdict.BLOCKED, "Somebody has removed our tag from a snapshot of its host, to keep them.")
    if any(other.status == "pending" for other in (snapshot, *of_its_host)):
        return decision.keep(Verdict.CHANGING, "A snapshot of its host is not complete yet.")
    if snapshot.id not in (other.id for other in of_its_host):
        return decision.keep(Verdict.UNKNOWN, "EC2 does not list it among the snapshots of its host.")
    return decision.do(Action.DELETE_SNAPSHOT, Verdict.DUE, f"It was kept until {decision.when(ends)}.")


def intend_deletion(decision: SnapshotDecision) -> SnapshotDecision:
    return decision.with_state(deleting_since=decision.now, host=decision.observation.host)


def confirm_deletion(decision: SnapshotDecision) -> SnapshotDecision:
    state = decision.state
    if not (state.deleting_since and state.host):
        return decision
    reason = f"{decision.resource.id} expired."
    entry = Entry(at=state.deleting_since, event=Event.SNAPSHOT_DELETED, resource=state.host, reason=reason)
    return replace(without_intent(decision), entries=(entry,))


def without_intent(decision: SnapshotDecision) -> SnapshotDecision:
    return replace(decision, state=SnapshotState())
