"""Carrying decisions out. Each action is written down, checked against a fresh read, and only then made."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpu_warden.aws.clients import FAILURES, describe, is_denial, log, was_refused
from gpu_warden.core.decision import Action, Decision, Refusal
from gpu_warden.core.dry_run import apply_dry_run
from gpu_warden.core.history import Event

from .claim import ClaimedRecord
from .evaluate import decide_again
from .kind import AnyKind
from .run import Run, now

CAPPED = (Action.STOP, Action.TERMINATE)
_COUNTED = {Event.STOPPED: "Stops", Event.TERMINATED: "Terminations"}


def act(run: Run, kind: AnyKind, due: Sequence[ClaimedRecord[Any]], listed: Mapping[str, Any]) -> None:
    """`due` has the most expensive first. Undoing our own changes is more urgent still."""
    until = run.share(0.7)
    allowed = run.deployment.settings.max_actions_per_sweep
    for claim in sorted(due, key=lambda claim: claim.decision.action is not Action.RELEASE):
        capped = claim.decision.action in CAPPED
        if not run.has_time(until):
            _postpone(claim, "this run is out of time")
        elif capped and run.slack_is_down:
            _postpone(claim, "Slack is unreachable")
        elif capped and allowed <= 0:
            _postpone(claim, "max_actions_per_sweep is used up")
        else:
            with run.isolated(claim.id):
                allowed -= _perform(run, kind, claim, listed) and capped


def _postpone(claim: ClaimedRecord[Any], why: str) -> None:
    log.info("Due, but left for the next run: %s.", why, extra={"resource": claim.id})


def _perform(run: Run, kind: AnyKind, claim: ClaimedRecord[Any], listed: Mapping[str, Any]) -> bool:
    """Returns whether the call may have had an effect."""
    if claim.decision.provisional:
        claim.decision = decide_again(run, kind, claim.record)
    step = kind.steps(run).get(claim.decision.action)
    if not step:
        return False
    record = claim.record
    before = claim.decision = replace(claim.decision, now=now())
    called = False
    try:
        claim.decision = step.intend(before)
        claim.hold()  # fails if a snooze has been stored since the decision
        before = replace(before, news=(), entries=())
        if run.read_control() == before.policy.control and kind.is_unchanged(run, before, record, listed):
            called = True
            claim.decision = apply_dry_run(step.call(claim.decision))
            run.counts.update(_COUNTED[entry.event] for entry in claim.decision.entries if entry.event in _COUNTED)
        else:
            log.info("Not acting: something changed after the decision.", extra={"resource": claim.id})
            claim.decision = before
    except FAILURES as error:
        if claim.lost:
            raise
        # If the call may have worked, its intent stays, and the next run sees whether it did.
        called = called and not was_refused(error)
        # A termination is several calls, and an earlier one may have been enough.
        keeps_intent = called or before.action is Action.TERMINATE
        claim.decision = (claim.decision if keeps_intent else before).refused(_refusal(before, error))
    claim.hold()
    return called


def _refusal(decision: Decision[Any], error: Exception) -> Refusal:
    return Refusal(
        action=decision.action.name.lower(),
        message=" ".join([describe(error), *getattr(error, "__notes__", [])]),
        denied_at=decision.now if is_denial(error) else None,
    )
