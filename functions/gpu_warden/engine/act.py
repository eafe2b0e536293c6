"""Carrying decisions out. Each action is written down, checked against a fresh read, and only then made."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from gpu_warden.aws.clients import FAILURES, code_of, describe_with_notes, is_lasting, was_refused
from gpu_warden.clock import now
from gpu_warden.core.decision import Action, Decision, Refusal
from gpu_warden.core.history import Event
from gpu_warden.core.stopping.dry_run import apply_dry_run
from gpu_warden.log import log

from .cap import ActionCap
from .claim import AnyClaim
from .evaluate import decide_again
from .kind import AnyActingKind, CallFailed, Overtaken, RereadingKind
from .run import Run

_COUNTED = {Event.STOPPED: "Stops", Event.TERMINATED: "Terminations"}


def act(run: Run, kind: AnyActingKind, due: Sequence[AnyClaim], listed: Mapping[str, Any]) -> None:
    """Takes `due` in its order, the most expensive first, except that undoing our own changes is more urgent still."""
    until = run.share(fraction=0.7)
    cap = ActionCap(run)
    for claim in sorted(due, key=lambda claim: not claim.decision.action.undoes):
        with run.isolated(claim.id):
            if why := _why_later(run, claim.decision.action, cap, until):
                log.info("Due, but left for the next run: %s.", why, extra={"resource": claim.id})
            else:
                _perform(run, kind, claim, listed, cap)
    with run.isolated("max_actions_per_sweep"):
        cap.close()


def _why_later(run: Run, action: Action, cap: ActionCap, until: datetime) -> str:
    if not run.has_time(until):
        return "this run is out of time"
    if action.needs_chat and run.chat_is_down:
        return "Slack is unreachable"
    if action.is_capped and not cap.reserve(until):
        return "max_actions_per_sweep is used up"
    return ""


def _perform(run: Run, kind: AnyActingKind, claim: AnyClaim, listed: Mapping[str, Any], cap: ActionCap) -> None:
    if claim.decision.provisional and isinstance(kind, RereadingKind):
        claim.decision = decide_again(run, kind, claim.record)
    step = kind.steps().get(claim.decision.action)
    if not step:
        return
    record = claim.record
    before = claim.decision = replace(claim.decision, now=now())
    may_have_worked = False
    try:
        claim.decision = step.intend(before)
        claim.hold()  # fails if a snooze has been stored since the decision
        before = replace(before, news=(), entries=())
        control = kind.pause_in(run.read_control(), now())
        if control != before.policy.control or not kind.is_unchanged(run, before, record, listed):
            raise Overtaken
        may_have_worked = True
        claim.decision = apply_dry_run(step.call(claim.decision))
        run.counts.update(_COUNTED[entry.event] for entry in claim.decision.entries if entry.event in _COUNTED)
    except Overtaken:
        log.info("Not acting: something changed after the decision.", extra={"resource": claim.id})
        may_have_worked = False
        claim.decision = before
    except (CallFailed, *FAILURES) as error:
        if claim.lost:
            raise
        failure = error if isinstance(error, CallFailed) else _failed_at_aws(before, error)
        may_have_worked = may_have_worked and failure.may_have_worked
        # If the intent stays, the next run sees whether the call worked.
        claim.decision = (claim.decision if may_have_worked else before).refused(failure.refusal)
    finally:
        if may_have_worked and before.action.is_capped:
            cap.count_call()
    claim.hold()


def _failed_at_aws(decision: Decision[Any], error: Exception) -> CallFailed:
    refusal = Refusal(
        action=decision.action.name.lower(),
        message=describe_with_notes(error),
        denied_at=decision.now if is_lasting(error) else None,
        code=code_of(error),
    )
    return CallFailed(refusal, may_have_worked=not was_refused(error))
