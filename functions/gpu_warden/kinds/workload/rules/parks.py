"""Our own parks and evictions: recording one, and working out later what became of it."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.countdown import FOLLOWED_FOR
from gpu_warden.core.history import NOT_YET_SEEN, Event
from gpu_warden.core.notice import Button
from gpu_warden.core.tags import Role
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict

from .decision import WorkloadDecision
from .left_nodes import follow_nodes, nodes_left
from .recipes import KEDA, REPLICAS, plural_of
from .reverts import QUICK, gitops_tool, why_reverted
from .state import Park, Wake
from .switch import Note, Switch
from .waking import CALL_TAKES, confirm_wake, with_overdue_wake
from .warning import what_follows

NEVER_NOTED = "none"  # no object has this revision, so the park holds until the note is written
PODS_END_WITHIN = 15 * MINUTE
LONGEST_BREAK = 35 * MINUTE  # between two looks that follow each other


def note_for(decision: WorkloadDecision, switch: Switch) -> Note:
    own = decision.look.own_tags
    return Note(
        of=switch.full_name,
        at=decision.now.replace(microsecond=0),
        was=switch.value,
        replicas=switch.top.value if switch.recipe is KEDA and isinstance(switch.top.value, int) else 0,
        for_hours=decision.waking_hours is not None,
        tags={key: text for key, text in decision.resource.tags.items() if own.get(key) != text},
    )


def intend_park(decision: WorkloadDecision) -> WorkloadDecision:
    switch = decision.look.switch
    assert switch
    gpus = float(decision.evidence["gpus"] or 0)
    park = replace(
        _as_noted(decision, switch, note_for(decision, switch)),
        reason=decision.reason,
        gpus=gpus,
        nodes=nodes_left(decision.look) if gpus else (),
        unused_mornings=decision.unused_mornings,
    )
    return decision.with_state(park=park)


def confirm_park(decision: WorkloadDecision) -> WorkloadDecision:
    park = decision.state.park
    switch = decision.look.switch
    warned = decision.state.warned
    assert park
    follows = what_follows(decision, switch) if switch else ""
    advice = f"Its pods are ended. Their memory is lost, and only files on network volumes are safe. {follows}".strip()
    if not park.is_eviction:
        advice += f"\nTo wake it now: gpu-warden start {decision.resource.id}\nOr: {park.command}"
    decision = decision.with_news(
        "stopped",
        f"was {decision.stopped_as}",
        park.reason,
        advice,
        at=park.at,
        buttons=() if park.is_eviction else (Button.START,),
        replaces=warned.posted if warned else None,
    )
    decision = decision.without_refusal().with_state(park=replace(park, confirmed=True), warned=None, seen=None)
    decision = decision.with_history(Event.STOPPED, park.reason, {"gpus": park.gpus, **NOT_YET_SEEN}, park.at)
    return decision.keep(Verdict.STOPPED if park.is_eviction else Verdict.PARKED, park.reason)


def wait_if_park_unknown(decision: WorkloadDecision) -> WorkloadDecision | None:
    """The decision, if this look cannot say what became of a park."""
    park = decision.state.park
    look = decision.look
    if park and look.shows(park):
        return None
    decision = decision.keep_all_findings_open()
    kinds = (look.owner.kind, park.switch_kind if park else "")
    kind = next((one for one in kinds if one in look.snapshot.unlisted), "")
    if kind and (park or decision.state.reverted):
        return _unlisted(decision.keep(Verdict.UNKNOWN, f"gpu-warden cannot list {plural_of(kind)} now.")).remembered()
    if not park:
        return None
    is_from_before = look.snapshot.at < park.at + CALL_TAKES
    return decision.keep(Verdict.UNKNOWN, "It has only just been parked.") if is_from_before else None


def follow_park(decision: WorkloadDecision) -> WorkloadDecision:
    """Afterwards its state has a park only if that still holds."""
    switch = decision.look.switch
    park = decision.state.park
    if park and not park.confirmed:  # the run died, or its call timed out
        has_worked = not _is_still_there(switch, park) if park.is_eviction else decision.look.shows(park)
        decision = confirm_park(decision) if has_worked else decision.with_state(park=None)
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
    if decision.look.shows(park):
        decision, park = _seen_again(decision, park, switch)
    was_rolled_back = switch.uid == park.uid and switch.revision != park.revision  # that takes our note away
    if (decision.look.shows(park) or was_rolled_back) and switch.is_as_parked_at(park.at):
        return _follow_pods(decision.with_state(park=park), park)
    if park.waking and not switch.note:
        return confirm_wake(decision, at=_last_seen_parked(decision, park))
    return _taken_over(decision, park) if switch.is_off else _undone(decision, park, switch)


def abandon_park(decision: WorkloadDecision) -> WorkloadDecision:
    """We have lost our way into its cluster."""
    park = decision.state.park
    if not (park and park.confirmed):
        return decision
    reason = "Its cluster is no longer in gpu-warden's settings."
    last_seen = _last_look_at(park, cluster_read_at=decision.observation.last_read)
    decision = decision.with_history(Event.GONE, reason, at=last_seen)
    return decision if park.is_eviction else _stays_parked(decision, park, reason)


def _seen_again(decision: WorkloadDecision, park: Park, switch: Switch) -> tuple[WorkloadDecision, Park]:
    """Unless it is known to be unchanged after a long break in watching, it may have run, and so earns no more."""
    look = decision.look
    last_seen = _last_look_at(park, cluster_read_at=look.last_read)
    if park.version != switch.top.version and look.snapshot.at - last_seen > LONGEST_BREAK:
        decision = decision.with_history(Event.GONE, "It may have run while gpu-warden could not see it.", at=last_seen)
        park = replace(park, gpus=0, nodes=(), credited=0)
    command = look.wake_command(park.was, park.at)
    return decision, replace(
        park, revision=switch.revision, version=switch.top.version, unseen_since=None, command=command
    )


def _unlisted(decision: WorkloadDecision) -> WorkloadDecision:
    park = decision.state.park
    if not park:
        return decision
    decision = decision.with_state(park=replace(park, unseen_since=park.unseen_since or decision.look.last_read))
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
        command="" if switch.recipe.is_eviction else decision.look.wake_command(note.was, note.at),
    )


def _is_still_there(switch: Switch | None, park: Park) -> bool:
    return bool(switch and switch.uid == park.uid and not switch.is_being_deleted)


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
        command=decision.look.wake_command(park.replicas, park.at),
    )


def _follow_eviction(decision: WorkloadDecision, park: Park) -> WorkloadDecision:
    switch = decision.look.switch
    if switch and switch.uid != park.uid:
        return _end(decision, park, Event.STARTED, "Someone started it.")
    if not switch and decision.now > park.at + FOLLOWED_FOR:
        return decision.with_state(park=None)
    return _follow_pods(decision, park)


def _follow_pods(decision: WorkloadDecision, park: Park) -> WorkloadDecision:
    """Nothing is freed until they have gone."""
    if decision.look.holders:
        if decision.now < park.at + PODS_END_WITHIN:
            return decision
        verb = "evicted" if park.is_eviction else "parked"
        reason = f"It was {verb} at {decision.when(park.at)}, but its pods still hold their GPUs."
        advice = "Check that its operator runs, and is new enough. `kubectl describe pod` shows what holds a pod."
        decision = decision.with_finding("still-running", "has not stopped", reason, advice).costing("still-running")
        return _without_credit(decision, park) if park.gpus else decision
    if not park.seen_down:
        park = replace(park, seen_down=True)
        decision = decision.with_state(park=park).with_history(Event.STOPPED, park.reason, {"gpus": park.gpus}, park.at)
    return follow_nodes(decision, park)


def _without_credit(decision: WorkloadDecision, park: Park) -> WorkloadDecision:
    decision = decision.with_history(Event.STOPPED, park.reason, {"gpus": 0, **NOT_YET_SEEN}, park.at)
    return follow_nodes(decision, replace(park, gpus=0, nodes=()))


def _taken_over(decision: WorkloadDecision, park: Park) -> WorkloadDecision:
    reason = "Someone removed gpu-warden's annotation from it, or stopped it again, so they must start it."
    return _stays_parked(_end(decision, park, Event.GONE, reason), park, reason)


def _stays_parked(decision: WorkloadDecision, park: Park, reason: str) -> WorkloadDecision:
    advice = f"To wake it: {park.command}"
    return decision.with_news("park-lost", "will not be woken", reason, advice)


def _undone(decision: WorkloadDecision, park: Park, switch: Switch) -> WorkloadDecision:
    is_new_run = decision.role is Role.TRAINING and switch.uid != park.uid  # pipelines retry under the same name
    is_quick = not is_new_run and _last_seen_parked(decision, park) - park.at < QUICK
    last = decision.state.wake
    quick_in_a_row = (last.quick_in_a_row if last else 0) + 1 if is_quick else 0
    if reason := why_reverted(switch, quick_in_a_row):
        decision = _end(decision, park, Event.STARTED, reason, at=park.at)
        return decision.with_state(reverted=reason, reverted_by=gitops_tool(switch))
    decision = _end(decision, park, Event.STARTED, "Someone woke it.")
    wake = Wake(at=decision.now, parked_at=park.at, quick_in_a_row=quick_in_a_row, is_awaited=not decision.look.holders)
    return decision.with_state(wake=wake)


def _end(
    decision: WorkloadDecision, park: Park, event: Event, reason: str, at: datetime | None = None
) -> WorkloadDecision:
    decision = decision.with_history(event, reason, at=at or _last_seen_parked(decision, park))
    return decision.without_refusal().with_state(park=None, wake=Wake(at=decision.now, parked_at=park.at))


def _last_seen_parked(decision: WorkloadDecision, park: Park) -> datetime:
    """Its credit ends there, since nobody knows just when it was woken."""
    look = decision.look
    starts = (max(park.at, pod.started) for pod in look.holders if pod.started)
    return min([_last_look_at(park, cluster_read_at=look.last_read), *starts])


def _last_look_at(park: Park, *, cluster_read_at: datetime | None) -> datetime:
    return max(park.at, park.unseen_since or cluster_read_at or park.at)
