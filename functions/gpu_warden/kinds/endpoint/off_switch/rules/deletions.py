"""Our own deletion of an endpoint: recording it, and working out later what became of it."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.decision import HAD_NO_EFFECT, Refusal
from gpu_warden.core.history import FOR_HOURS, Event
from gpu_warden.core.stopping.own_stop import Restart, StopRules
from gpu_warden.core.stopping.scheduled_stop import TAKES_EFFECT
from gpu_warden.core.units import MINUTE, SECOND
from gpu_warden.core.verdict import Verdict

from ...rules.decision import GONE, EndpointDecision
from ...rules.facts import Endpoint
from .definition import definition_of, spared_by_deleting
from .state import Deletion

CALL_SHOWS = 2 * MINUTE  # by then SageMaker shows what a call did, whatever the difference between the clocks
MADE_BY_OTHERS = "Someone else made an endpoint of that name."


def what_follows(decision: EndpointDecision) -> str:
    restart = decision.restart_time(decision.unused_mornings)
    by_hours = f" Its working hours do so at {decision.when(restart)}." if restart else ""
    return (
        "Once it is deleted, callers get a ValidationError that the endpoint is not found, and no request wakes it.\n"
        "To make it again, with its name, tags, weights, counts and autoscaling: "
        f"gpu-warden start {decision.resource.id}\n"
        f"That takes minutes, needs free capacity, and loads its image and model files as they are then.{by_hours}"
    )


def _new_deletion(decision: EndpointDecision) -> Deletion:
    spared, hourly = spared_by_deleting(decision.observation)
    return Deletion(
        at=decision.now,
        reason=decision.reason,
        created=decision.observation.endpoint.created,
        definition=definition_of(decision.observation),
        spared=spared,
        spared_hourly=hourly,
        unused_mornings=decision.unused_mornings,
    )


def is_old(endpoint: Endpoint, deletion: Deletion) -> bool:
    """Whether this is still the endpoint that we asked to delete."""
    return endpoint.status != GONE and endpoint.created == deletion.created


def is_ours(endpoint: Endpoint, deletion: Deletion) -> bool:
    """Whether it came of our latest try to make it again, and nobody has deployed over it."""
    remake = deletion.remake
    if not remake or endpoint.status == GONE or endpoint.config != deletion.definition.config:
        return False
    if remake.created:
        return endpoint.created == remake.created
    is_in_time = abs(endpoint.created - remake.at) <= CALL_SHOWS and not is_old(endpoint, deletion)
    has_our_tags = endpoint.status == "Deleting" or deletion.definition.tags.items() <= endpoint.tags.items()
    return is_in_time and (remake.accepted or has_our_tags)  # its owner may retag it before our first look


def _is_down(decision: EndpointDecision, deletion: Deletion) -> bool:
    return not is_old(decision.observation.endpoint, deletion)


def _after(deletion: Deletion, moment: datetime) -> datetime:
    """The entry that ends its savings must follow the deletion's in the history."""
    return max(deletion.at + SECOND, moment)


def _restart(decision: EndpointDecision, deletion: Deletion) -> Restart | None:
    endpoint = decision.observation.endpoint
    if endpoint.status == GONE or is_old(endpoint, deletion) or is_ours(endpoint, deletion):
        return None
    return Restart(_after(deletion, endpoint.created), MADE_BY_OTHERS)


DELETIONS = StopRules[EndpointDecision, Deletion](
    new_stop=_new_deletion,
    took_effect=lambda decision, stop: _is_down(decision, stop) or decision.observation.endpoint.status == "Deleting",
    was_down=_is_down,
    restart=_restart,
    after_stop=lambda decision, stop: decision.keep(Verdict.DELETED, stop.reason),
    advice=lambda decision, stop: what_follows(decision),
    has_start_button=lambda stop: True,
    state_field="deletion",
)


def follow_deletion(decision: EndpointDecision) -> EndpointDecision:
    """Afterwards its state has a deletion only if that still holds."""
    deletion = decision.state.deletion
    endpoint = decision.observation.endpoint
    if not deletion:
        return decision
    if is_old(endpoint, deletion) and endpoint.status != "Deleting":
        return _still_there(decision, deletion)
    decision = DELETIONS.note_if_down(DELETIONS.settle_intent(decision))
    deletion = decision.state.deletion
    assert deletion
    if ended := DELETIONS.end_if_restarted(decision, deletion):
        advice = "gpu-warden restores nothing on it. What the deleted one had is in `gpu-warden explain --json`."
        *earlier, started = ended.entries
        ended = replace(ended, entries=(*earlier, replace(started, evidence=deletion.definition.as_evidence())))
        return ended.without_refusal().with_news("made-by-others", "was made by someone else", MADE_BY_OTHERS, advice)
    remake = deletion.remake
    if not (remake and is_ours(endpoint, deletion)) or remake.created:
        return decision
    decision = decision.with_state(deletion=deletion.with_remake(created=endpoint.created))
    evidence = {**deletion.definition.as_evidence(), **(FOR_HOURS if remake.for_hours else {})}
    return decision.without_refusal().with_history(Event.STARTED, remake.reason, evidence, _after(deletion, remake.at))


def _still_there(decision: EndpointDecision, deletion: Deletion) -> EndpointDecision:
    """Its definition is given up only once it has clearly stayed in service."""
    patience = TAKES_EFFECT if deletion.confirmed else CALL_SHOWS
    if decision.observation.endpoint.status != "InService" or decision.now < deletion.at + patience:
        return decision
    decision = DELETIONS.store(decision, None)
    if not deletion.confirmed:
        return decision
    message = "AWS accepted its deletion, but it still runs."
    return decision.refused(Refusal("delete", message, denied_at=deletion.at, code=HAD_NO_EFFECT))
