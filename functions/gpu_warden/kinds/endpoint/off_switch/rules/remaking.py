"""Making a deleted endpoint again: for its hours, on request, or because the stack is being deleted.

Only the morning's try waits for a pause to end. Every other step undoes our own change, so it is a `RELEASE`.
"""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.decision import Action
from gpu_warden.core.history import Event
from gpu_warden.core.hours import MOST_UNUSED
from gpu_warden.core.observation import require
from gpu_warden.core.tags import Role
from gpu_warden.core.units import DAY, MINUTE, some_of
from gpu_warden.core.verdict import Verdict

from ...rules.decision import GONE, EndpointDecision, RemakeStep
from .definition import how_to_make, scaling_to_restore, variants_to_restore
from .deletions import CALL_SHOWS, is_old
from .readings import Need
from .state import Deletion, Remake, Setback, Use

START_FAILED = "start-failed"
MOST_TRIES = 3
BETWEEN_TRIES = 30 * MINUTE
LONGEST_RESTORE = DAY  # after that it is judged like any other, or a refused write would keep it running for good
SURELY_KEPT = 30 * DAY  # its definition, even without its configuration, which a deploy may be replacing
FOR_ITS_HOURS = "Its working hours are beginning."


def judge_deleted(decision: EndpointDecision, deletion: Deletion) -> EndpointDecision:
    endpoint = decision.observation.endpoint
    if is_old(endpoint, deletion):
        reason = f"It is {endpoint.status}, and its deletion was asked for at {decision.when(deletion.at)}."
        return decision.keep_all_findings_open().keep(Verdict.CHANGING, reason)
    remake = deletion.remake
    if remake and endpoint.status != GONE:
        return _follow_remake(decision, deletion, remake)
    if remake and not remake.created and decision.now < remake.at + CALL_SHOWS:
        return decision.keep_all_findings_open().keep(Verdict.STARTING, remake.reason)
    if remake and (remake.created or remake.accepted) and not _has_failed(deletion, remake):
        setback = Setback(decision.now, "Someone deleted it before it was whole.", MOST_TRIES)
        deletion = replace(deletion, setback=setback, asked_by="", unused_mornings=MOST_UNUSED)  # final, until `start`
    deletion = replace(deletion, remake=None)
    return _while_gone(_with_setback(decision.with_state(deletion=deletion), deletion), deletion)


def asked_for(deletion: Deletion, by: str) -> Deletion:
    """A person's request begins a new round of tries at once."""
    return replace(deletion, asked_by=by, setback=deletion.setback and replace(deletion.setback, count=0))


def after_failure(deletion: Deletion, at: datetime, why: str, *, for_hours: bool) -> Deletion:
    """A morning on which every try fails counts as an unused one."""
    count = deletion.setback.count + 1 if deletion.setback else 1
    return replace(
        deletion,
        setback=Setback(at, why, count),
        asked_by=deletion.asked_by if count < MOST_TRIES else "",
        unused_mornings=deletion.unused_mornings + (for_hours and count == MOST_TRIES),
    )


def not_made(decision: EndpointDecision, deletion: Deletion, why: str, *, for_hours: bool) -> EndpointDecision:
    """This try failed before there was any endpoint."""
    deletion = after_failure(replace(deletion, remake=None), decision.now, why, for_hours=for_hours)
    return _stays_deleted(_with_setback(decision.with_state(deletion=deletion), deletion), deletion)


def reason_asked(by: str) -> str:
    return f"{by} asked for it."


def intend_remake(decision: EndpointDecision) -> EndpointDecision:
    deletion = decision.state.deletion
    if not deletion or decision.remake_step is not RemakeStep.CREATE:
        return decision
    remake = Remake(decision.now, decision.reason, for_hours=decision.action is Action.START)
    return decision.with_state(deletion=replace(deletion, remake=remake))


def is_awaited(decision: EndpointDecision) -> bool:
    """Whether it is on its way back, or must be, so that the stack may not go yet."""
    deletion = decision.state.deletion
    if not deletion or decision.observation.endpoint.status == "Failed":
        return False
    return bool(deletion.remake or deletion.asked_by or decision.waking_hours(deletion.unused_mornings))


def _while_gone(decision: EndpointDecision, deletion: Deletion) -> EndpointDecision:
    if decision.now >= deletion.at + SURELY_KEPT and not require(decision.observation.has_config, Need.CONFIG):
        return _forgotten(decision, deletion)
    create = replace(decision.still_refused(), remake_step=RemakeStep.CREATE)
    hours = decision.waking_hours(deletion.unused_mornings)
    is_uninstalling = decision.observation.is_uninstalling
    if deletion.asked_by and (is_uninstalling or _may_try(decision, deletion)):
        return create.do(Action.RELEASE, Verdict.STARTING, reason_asked(deletion.asked_by))
    if hours and is_uninstalling:
        return create.do(
            Action.RELEASE, Verdict.STARTING, "gpu-warden is being removed, so nothing else would make it."
        )
    if hours and _has_opened(decision, since=deletion.at):
        setback = deletion.setback
        if setback and _has_opened(decision, since=setback.at):
            deletion = replace(deletion, setback=replace(setback, count=0))
        elif not _may_try(decision, deletion):
            return _stays_deleted(decision, deletion)
        if not require(decision.observation.has_config, Need.CONFIG):
            why = f"Its configuration {deletion.definition.config} has been deleted."
            return not_made(decision, deletion, why, for_hours=True)
        return create.with_state(deletion=deletion).do(Action.START, Verdict.STARTING, FOR_ITS_HOURS)
    return _stays_deleted(decision, deletion)


def _forgotten(decision: EndpointDecision, deletion: Deletion) -> EndpointDecision:
    """A deleted endpoint has no tag to remove, so deleting its configuration is how its owner gives it up."""
    reason = f"It cannot be made again, because its configuration {deletion.definition.config} has been deleted."
    decision = decision.without_refusal().without_finding(START_FAILED).with_state(deletion=None)
    decision = decision.with_history(Event.GONE, reason, deletion.definition.as_evidence())
    return decision.with_news("forgotten", "is forgotten", reason)


def _stays_deleted(decision: EndpointDecision, deletion: Deletion) -> EndpointDecision:
    reason = f"It was deleted at {decision.when(deletion.at)}. {deletion.reason}"
    decision = decision.without_refusal().keep(Verdict.DELETED, reason, decision.restart_time(deletion.unused_mornings))
    if decision.observation.is_uninstalling:
        reason += " gpu-warden is being removed, and makes again only what its hours would have."
        advice = how_to_make(decision.resource.name, deletion.definition)
        return decision.with_finding("left", "stays deleted", reason, advice)
    if deletion.unused_mornings >= MOST_UNUSED and decision.policy.hours:
        reason = f"It had no request on the last {MOST_UNUSED} days on which its hours made it again."
        if deletion.setback:
            reason = f"Its last try came to nothing. {deletion.setback.why}"
            decision = decision if deletion.asked_by else decision.without_finding(START_FAILED)
        advice = f"After you start it once, its hours do so again: gpu-warden start {decision.resource.id}"
        return decision.with_finding("unused", "is no longer made again in the morning", reason, advice)
    return decision


def _has_opened(decision: EndpointDecision, since: datetime) -> bool:
    """Whether it is in its hours or their warm-up, and that began after `since`."""
    hours = decision.policy.hours
    assert hours
    warm_up = decision.policy.scaling.warm_up
    opening = hours.last_opening(decision.now + warm_up)
    is_open = not hours.closed_throughout(decision.now, decision.now + warm_up)
    return is_open and opening is not None and opening - warm_up > since


def _may_try(decision: EndpointDecision, deletion: Deletion) -> bool:
    setback = deletion.setback
    if not (setback and setback.count):
        return True
    return setback.count < MOST_TRIES and decision.now >= setback.at + BETWEEN_TRIES


def _has_failed(deletion: Deletion, remake: Remake) -> bool:
    return deletion.setback is not None and deletion.setback.at > remake.at


def _with_setback(decision: EndpointDecision, deletion: Deletion) -> EndpointDecision:
    if not deletion.setback:
        return decision
    advice = (
        f"Its definition is kept, and it is tried up to {MOST_TRIES} times. "
        f"To try now: gpu-warden start {decision.resource.id}"
    )
    return decision.with_finding(START_FAILED, "could not be made again", deletion.setback.why, advice)


def _follow_remake(decision: EndpointDecision, deletion: Deletion, remake: Remake) -> EndpointDecision:
    observation = decision.observation
    status = observation.endpoint.status
    if status == "Failed":
        return _failed(decision, deletion, remake)
    if status != "InService":
        reason = f"It is being made again, and is {status}. {remake.reason}"
        return decision.keep_all_findings_open().keep(Verdict.STARTING, reason)
    variants = [] if remake.resized else variants_to_restore(deletion.definition, observation)
    parts = scaling_to_restore(deletion, observation)
    is_given_up = decision.state.refusal and decision.now > remake.at + LONGEST_RESTORE
    if is_given_up or not (variants or parts):
        return _whole(decision, deletion, remake)
    step, what = (RemakeStep.RESIZE, "weights and counts") if variants else (RemakeStep.AUTOSCALE, "autoscaling")
    decision = replace(decision.still_refused(), remake_step=step)
    if not variants:  # from now on its autoscaling may move the counts
        decision = decision.with_state(deletion=deletion.with_remake(resized=True))
    return decision.do(Action.RELEASE, Verdict.RESTORING, f"It serves again, and gets back its {what}.")


def _failed(decision: EndpointDecision, deletion: Deletion, remake: Remake) -> EndpointDecision:
    """SageMaker can only delete a failed endpoint, and until then its name is taken."""
    observation = decision.observation
    why = f"SageMaker could not bring it into service. {observation.endpoint.failure}".strip()
    if not _has_failed(deletion, remake):
        deletion = after_failure(deletion, decision.now, why, for_hours=remake.for_hours)
    decision = decision.with_state(deletion=deletion)
    if observation.is_uninstalling or decision.policy.role is not Role.DEV:
        advice = f"Delete it first. {how_to_make(decision.resource.name, deletion.definition)}"
        return decision.keep(Verdict.BLOCKED, why).with_finding("left", "could not be made again", why, advice)
    decision = replace(_with_setback(decision, deletion).still_refused(), remake_step=RemakeStep.DISCARD)
    return decision.do(Action.RELEASE, Verdict.STARTING, f"{why} What is left of that try is deleted.")


def _whole(decision: EndpointDecision, deletion: Deletion, remake: Remake) -> EndpointDecision:
    observation = decision.observation
    endpoint = observation.endpoint
    mornings = deletion.unused_mornings + 1 if remake.for_hours else 0
    use = Use(since=decision.now, created=endpoint.created, config=endpoint.config, unused_mornings=mornings)
    lacking = [part.name or "its limits" for part in scaling_to_restore(deletion, observation)]
    if not deletion.definition.scaling or not remake.resized:
        lacking += ["its weights and counts"] if variants_to_restore(deletion.definition, observation) else []
    decision = decision.without_refusal().with_state(deletion=None, use=use)
    if remake.for_hours and not (lacking or deletion.setback):
        return decision
    advice = f"It did not get back {some_of(lacking)}. `gpu-warden explain --json` shows them." if lacking else ""
    return decision.with_news("remade", "serves again", remake.reason, advice)
