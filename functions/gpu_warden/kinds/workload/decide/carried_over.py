"""What one scan cannot show: how long a run has lasted, and a quiet spell that is longer than the readings."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from zlib import crc32

from gpu_warden.core.stopping.idleness import Edge, Quiet, shortest
from gpu_warden.core.tags import Role
from gpu_warden.core.units import MINUTE

from ..model.decision import WorkloadDecision
from ..model.facts import Pod
from ..model.state import NOTED_EVERY, Labelled, RunHistory

READINGS_LAG = 10 * MINUTE
NEW_FOR = 6 * MINUTE  # a pod that started since the last scan


def track_pods(decision: WorkloadDecision) -> WorkloadDecision:
    """It sets `started`, which outlasts a pod that is replaced."""
    live = decision.live
    starts = [pod.started for pod in live.holders if pod.started]
    decision = replace(decision, started=min(starts, default=None))
    if not starts or decision.state.park:
        return decision.with_state(seen=None)
    if not decision.policy.role:
        is_label_unread = any(kind in live.cluster.unlisted for kind in (live.owner.kind, "Namespace"))
        return decision if is_label_unread else decision.with_state(seen=None, labelled=None)
    labelled = decision.state.labelled
    if not labelled or labelled.role is not decision.policy.role:
        is_new = live.cluster.at - min(starts) <= NEW_FOR
        labelled = Labelled(role=decision.policy.role, at=min(starts) if is_new else live.cluster.at)
    seen = _with_its_pods(decision)
    is_timed = decision.role is Role.TRAINING
    decision = replace(decision, started=seen.running_since if is_timed else min(starts))
    return decision.with_state(seen=seen, labelled=labelled)


def _with_its_pods(decision: WorkloadDecision) -> RunHistory:
    live = decision.live
    seen = decision.state.seen
    pods = crc32(" ".join(sorted(f"{pod.name.name} {pod.started}" for pod in live.pods)).encode())
    latest = live.switch.top if live.switch else seen  # if its object was not listed, it counts as unchanged
    began = latest.began if latest else None
    generation = latest.generation if latest else 0
    if not seen:
        return RunHistory(pods=pods, began=began, generation=generation, running_since=_start_of_run(decision))
    is_edited = generation != seen.generation
    last_read = live.scan.last_read
    has_old_pod = any(last_read and start <= last_read for start in _starts_of_lasting(live.pods))
    is_new_run = began != seen.began or (is_edited and not has_old_pod)  # made anew, or resumed
    if not (is_new_run or is_edited or pods != seen.pods):
        return seen
    return RunHistory(  # with no quiet spell: a pod that has gone may have been working, and one to come is new work
        pods=pods,
        pods_changed_at=live.cluster.at,
        began=began,
        generation=generation,
        running_since=live.cluster.at if is_new_run else seen.running_since,
        interrupted_at=None if is_new_run else seen.interrupted_at,
    )


def _start_of_run(decision: WorkloadDecision) -> datetime:
    wake = decision.state.wake
    start = min(_starts_of_lasting(decision.live.holders), default=decision.cluster.at)
    return max(start, wake.at) if wake else start


def _starts_of_lasting(pods: Iterable[Pod]) -> list[datetime]:
    """A pod that is being deleted may be from an earlier run of the same name."""
    return [pod.started for pod in pods if pod.started and not pod.is_being_deleted]


def with_earlier_scans(decision: WorkloadDecision, spell: Quiet) -> tuple[WorkloadDecision, Quiet]:
    """A long spell is put together from scans that overlap. None begins before its label was seen."""
    seen = decision.state.seen
    labelled = decision.state.labelled
    assert seen and labelled
    noted_at = seen.still_quiet_at
    is_same_spell = noted_at and spell.since <= noted_at - READINGS_LAG
    if is_same_spell and seen.quiet_since and spell.edge is Edge.HORIZON:
        spell = replace(spell, since=min(spell.since, seen.quiet_since))
    if spell.busy_now:
        seen = replace(seen, quiet_since=None, still_quiet_at=None)
    elif not (is_same_spell and noted_at) or decision.now - noted_at >= NOTED_EVERY:
        seen = replace(seen, quiet_since=spell.since, still_quiet_at=decision.cluster.at)
    if seen.pods_changed_at:
        spell = shortest([spell, Quiet(seen.pods_changed_at, Edge.BOOT)])
    return decision.with_state(seen=seen), shortest([spell, Quiet(labelled.at, Edge.HORIZON)])
