"""Carrying decisions out. Each action is written down, checked against a fresh read, and only then made."""

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from gpu_warden.aws.clients import FAILURES, code_of, describe, is_lasting, was_refused
from gpu_warden.clock import now
from gpu_warden.core.decision import Action, Decision, Refusal
from gpu_warden.core.history import Event
from gpu_warden.core.record import LONGEST_RUN
from gpu_warden.core.stopping.dry_run import apply_dry_run
from gpu_warden.core.units import MINUTE, SECOND
from gpu_warden.log import log
from gpu_warden.store.actions import Actions, read_actions, write_actions
from gpu_warden.store.table import Conflict, retry_on_conflict

from .claim import AnyClaim
from .evaluate import decide_again
from .kind import AnyActingKind, CallFailed, Overtaken, RereadingKind
from .run import Run

_COUNTED = {Event.STOPPED: "Stops", Event.TERMINATED: "Terminations"}
WINDOW = 5 * MINUTE
LONGEST_WAIT = 30 * SECOND  # runs are five minutes apart, so the last one's places come free at about this time


class ActionCap:
    """Allows at most `max_actions_per_sweep` stops and terminations in any five minutes, across all runs.

    A run reserves a place before each call. If it dies, the place counts until five minutes after its time limit.
    What became of a place is stored with the next reservation, so an action costs one write.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._stored: Actions | None = None
        self._own: dict[str, datetime | None] = {}  # when each place's call ended; None: it made none

    def reserve(self, until: datetime) -> bool:
        """Returns False if there is no place, and none comes free soon."""
        key = secrets.token_hex(6)
        with suppress(Conflict):
            return retry_on_conflict(lambda: self._take_place(key, until))
        return False

    def count_call(self) -> None:
        """The latest reservation was used. Without this, it is released."""
        self._own[next(reversed(self._own))] = now()

    def close(self) -> None:
        if self._own:
            with suppress(Conflict):
                retry_on_conflict(lambda: self._write({}))

    def _take_place(self, key: str, until: datetime) -> bool:
        free_at = self._free_at()
        if free_at is None or free_at > min(now() + LONGEST_WAIT, until):
            return False
        time.sleep(max(0, (free_at - now()).total_seconds()))
        self._write({key: self._run.ends})
        self._own[key] = None
        return True

    def _free_at(self) -> datetime | None:
        limit = self._run.deployment.settings.max_actions_per_sweep
        newest_first = sorted(self._recent().values(), reverse=True)
        if len(newest_first) < limit:
            return now()
        return newest_first[limit - 1] + WINDOW if limit else None

    def _read(self) -> Actions:
        self._stored = self._stored or read_actions(self._run.deployment.table)
        return self._stored

    def _recent(self) -> dict[str, datetime]:
        times = {**self._read().times, **self._own}
        moment = now()
        return {key: at for key, at in times.items() if at and moment - WINDOW < at <= moment + LONGEST_RUN}

    def _write(self, more: Mapping[str, datetime]) -> None:
        actions = Actions(times={**self._recent(), **more}, revision=self._read().revision)
        self._stored = None  # after a conflict, it is read afresh
        self._stored = write_actions(self._run.deployment.table, actions)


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
        message=" ".join([describe(error), *getattr(error, "__notes__", [])]),
        denied_at=decision.now if is_lasting(error) else None,
        code=code_of(error),
    )
    return CallFailed(refusal, may_have_worked=not was_refused(error))
