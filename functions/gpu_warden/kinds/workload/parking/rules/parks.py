"""Our own parks and evictions: recording one, and working out later what became of it."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.history import Event
from gpu_warden.core.stopping.countdown import FOLLOWED_FOR, LONGEST_BREAK
from gpu_warden.core.stopping.own_stop import STARTED_BY_HAND, STARTED_OR_NOT_STOPPED, Restart, StopRules
from gpu_warden.core.tags import Role
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict

from ...costs.rules.left_nodes import follow_nodes, nodes_left
from ...model.decision import WorkloadDecision
from ...model.recipes import KEDA, REPLICAS, plural_of
from ...model.state import Park, Wake
from ...model.switch import Note, Switch
from .waking import CALL_TAKES, QUICK, confirm_wake, gitops_tool, why_reverted, with_overdue_wake
from .warning import what_follows

NEVER_NOTED = "none"  # no object has this revision, so the park holds until the note is written
PODS_END_WITHIN = 15 * MINUTE


def note_for(decision: WorkloadDecision, switch: Switch) -> Note:
    own = decision.live.own_tags
    return Note(
        of=switch.full_name,
        at=decision.now.replace(microsecond=0),
        was=switch.value,
        replicas=switch.top.value if switch.recipe is KEDA and isinstance(switch.top.value, int) else 0,
        for_hours=decision.waking_hours is not None,
        tags={key: text for key, text in decision.resource.tags.items() if own.get(key) != text},
    )


def _new_park(decision: WorkloadDecision) -> Park:
    switch = decision.live.switch
    assert switch
    gpus = float(decision.evidence["gpus"] or 0)
    return replace(
        _as_noted(decision, switch, note_for(decision, switch)),
        reason=decision.reason,
        gpus=gpus,
        nodes=nodes_left(decision.live) if gpus else (),
        unused_mornings=decision.unused_mornings,
    )


def _took_effect(decision: WorkloadDecision, park: Park) -> bool:
    switch = decision.live.switch
    is_still_there = switch and switch.uid == park.uid and not switch.is_being_deleted
    return not is_still_there if park.is_eviction else decision.live.shows(park)


def _restart(decision: WorkloadDecision, park: Park) -> Restart | None:
    """This is for a park that no longer shows. Only a pod from before it proves that it was never down."""
    ran_on = any(pod.started and pod.started <= park.at for pod in decision.live.holders)
    return None if ran_on else Restart(park.at, STARTED_OR_NOT_STOPPED)


def _after_park(decision: WorkloadDecision, park: Park) -> WorkloadDecision:
    verdict = Verdict.STOPPED if park.is_eviction else Verdict.PARKED
    return decision.with_state(seen=None).keep(verdict, park.reason).remembered()


def _advice(decision: WorkloadDecision, park: Park) -> str:
    switch = decision.live.switch
    follows = what_follows(decision, switch) if switch else ""
    advice = f"Its pods are ended. Their memory is lost, and only files on network volumes are safe. {follows}".strip()
    wake = f"\nTo wake it now: gpu-warden start {decision.resource.id}\nOr: {park.command}"
    return advice if park.is_eviction else advice + wake


PARKS = StopRules[WorkloadDecision, Park](
    new_stop=_new_park,
    took_effect=_took_effect,
    was_down=lambda decision, park: not decision.live.holders,
    restart=_restart,
    after_stop=_after_park,
    advice=_advice,
    has_start_button=lambda park: not park.is_eviction,
    state_field="park",
)


def wait_if_park_unknown(decision: WorkloadDecision) -> WorkloadDecision | None:
    """The decision, if this scan cannot say what became of a park."""
    park = decision.state.park
    live = decision.live
    if park and live.shows(park):
        return None
    decision = decision.keep_all_findings_open()
    kinds = (live.owner.kind, park.switch_kind if park else "")
    kind = next((kind for kind in kinds if kind in live.cluster.unlisted), "")
    if kind and (park or decision.state.reverted):
        return _unlisted(decision.keep(Verdict.UNKNOWN, f"gpu-warden cannot list {plural_of(kind)} now.")).remembered()
    if not park:
        return None
    is_from_before = live.cluster.at < park.at + CALL_TAKES
    return decision.keep(Verdict.UNKNOWN, "It has only just been parked.") if is_from_before else None


def follow_park(decision: WorkloadDecision) -> WorkloadDecision:
    """Afterwards its state has a park only if that still holds."""
    switch = decision.live.switch
    decision = PARKS.settle_intent(decision)
    if not decision.state.park and switch:
        decision = _adopt(decision, switch)
    park = decision.state.park
    if not park:
        return decision
    if park.is_eviction:
        return _follow_eviction(decision, park)
    if not switch:
        return _end(decision, park, Event.GONE, "It was deleted.")
    if park.replicas and switch.recipe.path == REPLICAS:
        park = _without_keda(decision, park, switch)
    if decision.live.shows(park):
        decision, park = _seen_again(decision, park, switch)
    was_rolled_back = switch.uid == park.uid and switch.revision != park.revision  # that takes our note away
    if (decision.live.shows(park) or was_rolled_back) and switch.is_as_parked_at(park.at):
        return _follow_pods(decision.with_state(park=park), park)
    if park.waking and not switch.note:
        return confirm_wake(decision, at=_last_seen_parked(decision, park))
    return _taken_over(decision, park) if switch.is_off else _undone(decision, park, switch)


def abandon_park(decision: WorkloadDecision) -> WorkloadDecision:
    """We have lost our way into its cluster."""
    park = decision.state.park
    if not park:
        return decision
    reason = "Its cluster is no longer in gpu-warden's settings."
    last_seen = _last_scan_of(park, cluster_read_at=decision.observation.last_read)
    decision = decision.with_history(Event.GONE, reason, at=last_seen)
    return _stays_parked(decision, park, reason) if park.confirmed and not park.is_eviction else decision


def _seen_again(decision: WorkloadDecision, park: Park, switch: Switch) -> tuple[WorkloadDecision, Park]:
    """Unless it is known to be unchanged after a long break in watching, it may have run, and so earns no more."""
    live = decision.live
    last_seen = _last_scan_of(park, cluster_read_at=live.scan.last_read)
    if park.version != switch.top.version and live.cluster.at - last_seen > LONGEST_BREAK:
        decision = decision.with_history(Event.GONE, "It may have run while gpu-warden could not see it.", at=last_seen)
        park = replace(park, gpus=0, nodes=(), credited=0)
    command = live.wake_command(park.was, park.at)
    park = replace(park, revision=switch.revision, version=switch.top.version, unseen_since=None, command=command)
    return decision, park


def _unlisted(decision: WorkloadDecision) -> WorkloadDecision:
    park = decision.state.park
    if not park:
        return decision
    decision = decision.with_state(park=replace(park, unseen_since=park.unseen_since or decision.live.scan.last_read))
    return with_overdue_wake(decision, "Check gpu-warden's RBAC, and that its operator runs.")


def _as_noted(decision: WorkloadDecision, switch: Switch, note: Note) -> Park:
    return Park(
        at=note.at,
        switch_kind=switch.recipe.kind,
        uid=switch.uid,
        was=note.was,
        replicas=note.replicas,
        revision=switch.revision,
        for_hours=note.for_hours,
        command="" if switch.recipe.is_eviction else decision.live.wake_command(note.was, note.at),
    )


def _adopt(decision: WorkloadDecision, switch: Switch) -> WorkloadDecision:
    """Our record is lost, and the note is enough. Since anyone can write one, it earns no credit."""
    note = switch.note
    wake = decision.state.wake
    if not note or note.at > decision.now or (wake and note.at <= wake.parked_at):
        return decision
    return decision.with_state(park=replace(_as_noted(decision, switch, note), confirmed=True, seen_down=True))


def _without_keda(decision: WorkloadDecision, park: Park, switch: Switch) -> Park:
    """If its ScaledObject has been deleted, its own replicas are all that can wake it."""
    return replace(
        park,
        switch_kind=switch.recipe.kind,
        uid=switch.uid,
        was=park.replicas,
        revision=NEVER_NOTED,
        replicas=0,
        command=decision.live.wake_command(park.replicas, park.at),
    )


def _follow_eviction(decision: WorkloadDecision, park: Park) -> WorkloadDecision:
    switch = decision.live.switch
    if switch and switch.uid != park.uid:
        return _end(decision, park, Event.STARTED, STARTED_BY_HAND)
    if not switch and decision.now > park.at + FOLLOWED_FOR:
        return decision.with_state(park=None)
    return _follow_pods(decision, park)


def _follow_pods(decision: WorkloadDecision, park: Park) -> WorkloadDecision:
    """Nothing is freed until they have gone."""
    if decision.live.holders:
        if decision.now < park.at + PODS_END_WITHIN:
            return decision
        verb = "evicted" if park.is_eviction else "parked"
        reason = f"It was {verb} at {decision.when(park.at)}, but its pods still hold their GPUs."
        advice = "Check that its operator runs, and is new enough. `kubectl describe pod` shows what holds a pod."
        decision = decision.with_finding("still-running", "has not stopped", reason, advice).costing("still-running")
        uncredited = replace(park, gpus=0, nodes=(), seen_down=False)
        return follow_nodes(PARKS.record(decision, uncredited)) if park.gpus else decision
    return follow_nodes(PARKS.note_if_down(decision))


def _taken_over(decision: WorkloadDecision, park: Park) -> WorkloadDecision:
    reason = "Someone removed gpu-warden's annotation from it, or stopped it again, so they must start it."
    return _stays_parked(_end(decision, park, Event.GONE, reason), park, reason)


def _stays_parked(decision: WorkloadDecision, park: Park, reason: str) -> WorkloadDecision:
    return decision.with_news("park-lost", "will not be woken", reason, f"To wake it: {park.command}")


def _undone(decision: WorkloadDecision, park: Park, switch: Switch) -> WorkloadDecision:
    is_new_run = decision.role is Role.TRAINING and switch.uid != park.uid  # pipelines retry under the same name
    is_quick = not is_new_run and _last_seen_parked(decision, park) - park.at < QUICK
    last = decision.state.wake
    quick_in_a_row = (last.quick_in_a_row if last else 0) + 1 if is_quick else 0
    if reason := why_reverted(switch, quick_in_a_row):
        decision = _end(decision, park, Event.STARTED, reason, at=park.at)
        return decision.with_state(reverted=reason, reverted_by=gitops_tool(switch))
    decision = _end(decision, park, Event.STARTED, "Someone woke it.")
    wake = Wake(at=decision.now, parked_at=park.at, quick_in_a_row=quick_in_a_row, is_awaited=not decision.live.holders)
    return decision.with_state(wake=wake)


def _end(
    decision: WorkloadDecision, park: Park, event: Event, reason: str, at: datetime | None = None
) -> WorkloadDecision:
    decision = decision.with_history(event, reason, at=at or _last_seen_parked(decision, park))
    return decision.without_refusal().with_state(park=None, wake=Wake(at=decision.now, parked_at=park.at))


def _last_seen_parked(decision: WorkloadDecision, park: Park) -> datetime:
    """Its credit ends there, since nobody knows just when it was woken."""
    live = decision.live
    starts = (max(park.at, pod.started) for pod in live.holders if pod.started)
    return min([_last_scan_of(park, cluster_read_at=live.scan.last_read), *starts])


def _last_scan_of(park: Park, *, cluster_read_at: datetime | None) -> datetime:
    return max(park.at, park.unseen_since or cluster_read_at or park.at)
