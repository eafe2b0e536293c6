"""Stopping by the clock alone, as notebooks and overrunning jobs are."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from .countdown import FOLLOWED_FOR, CountdownDecision, Phase, Warned, countdown
from .decision import Action, Refusal
from .history import NOT_YET_SEEN, Event
from .notice import Button
from .units import MINUTE
from .verdict import Verdict

TAKES_EFFECT = 10 * MINUTE


@dataclass(frozen=True)
class ScheduledStopState:
    warned: Warned | None = None
    stopped_at: datetime | None = None  # written before the call
    confirmed: bool = False
    unseen_stop: str = ""  # its reason, from when AWS accepts it until a look finds the resource stopped
    refusal: Refusal | None = None

    # Only where AWS does not say when it last started:
    seen_running_since: datetime | None = None
    seen_stopped_at: datetime | None = None  # the latest look that found it still stopped by us

    @property
    def is_stopping(self) -> bool:
        return self.stopped_at is not None and not self.confirmed


@dataclass(frozen=True, kw_only=True)
class ScheduledStop(CountdownDecision[ScheduledStopState]):
    """Its `advice` says what a stop erases."""

    how_to_restart: str = ""

    def intend_stop(self) -> Self:
        return self.with_state(stopped_at=self.now, confirmed=False)

    def confirm_stop(self) -> Self:
        at = self.state.stopped_at
        assert at
        reason = self.reason or "It reached its stop time."
        decision = self.with_news(
            "stopped",
            "was stopped",
            reason,
            f"{self.advice}\n{self.how_to_restart}",
            at=at,
            replaces=self.state.warned.posted if self.state.warned else None,
        )
        decision = decision.without_refusal().with_state(warned=None, confirmed=True, seen_running_since=None)
        return decision.with_stop_entry(reason)

    @property
    def was_seen_down(self) -> bool:
        """A start after our stop shows it too."""
        return not self.started or self.started > (self.state.stopped_at or self.now)

    def with_stop_entry(self, reason: str) -> Self:
        is_seen = self.was_seen_down
        decision = self.with_state(unseen_stop="" if is_seen else reason)
        return decision.with_history(Event.STOPPED, reason, {} if is_seen else NOT_YET_SEEN, at=self.state.stopped_at)


def settle(decision: ScheduledStop) -> ScheduledStop:
    """What became of our last stop, and of a warning that something has overtaken."""
    decision = _follow_unseen_stop(decision)
    state = decision.state
    started = decision.started
    if state.stopped_at and started and started > state.stopped_at:
        # Savings end at the restart. If its time is not known, they end when it was last seen stopped.
        # This holds for an unconfirmed stop too: history is written before the record, and may already show it.
        ended = (state.seen_stopped_at or state.stopped_at) if state.seen_running_since else started
        reason = "Someone started it." if state.confirmed else "Someone started it, or our stop had no effect."
        decision = _forget_stop(decision).with_history(Event.STARTED, reason, at=ended)
    elif state.is_stopping:
        decision = decision.with_state(stopped_at=None) if started else decision.confirm_stop()
    elif state.stopped_at and decision.now > state.stopped_at + FOLLOWED_FOR:
        decision = _forget_stop(decision)
    return decision.check_warning()


def _follow_unseen_stop(decision: ScheduledStop) -> ScheduledStop:
    """If it runs on, our stop had no effect, and a later stop is someone else's."""
    state = decision.state
    if not (state.unseen_stop and state.stopped_at):
        return decision
    if decision.was_seen_down:
        return decision.with_stop_entry(state.unseen_stop)
    return decision.with_state(unseen_stop="") if decision.now > state.stopped_at + TAKES_EFFECT else decision


def _forget_stop(decision: ScheduledStop) -> ScheduledStop:
    return decision.with_state(stopped_at=None, confirmed=False, unseen_stop="", seen_stopped_at=None)


def stop_at(decision: ScheduledStop, due: datetime, reason: str) -> ScheduledStop:
    """It is running and has opted in, and its time is up at `due`."""
    policy = decision.policy
    if until := policy.snoozed_after(decision.now):
        return decision.snoozed(until, max(until, due))
    decision = decision.falling_due(reason, due=due)
    warned = decision.state.warned
    phase = countdown(due=due, warned=warned, wait=policy.warn_before, now=decision.now)
    if phase is Phase.KEEP:
        return decision.leave_alone(Verdict.KEPT, reason, due)
    decision = decision.still_refused()
    if warned and phase is Phase.WAIT:
        return decision.keep(Verdict.WARNED, reason, warned.deadline)
    if phase is Phase.ACT:
        return replace(decision.do(Action.STOP, Verdict.DUE, reason), deadline=due)
    if denial := decision.recent_denial():
        return decision.keep(Verdict.BLOCKED, f"{reason} {denial}")
    snooze = f"To keep it running: gpu-warden snooze {decision.resource.id} 4h"
    return decision.warn(
        verb="stops",
        advice=f"It stops even if it is working. {decision.advice}\n{snooze}",
        buttons=(Button.SNOOZE, Button.SNOOZE_MORNING),
        deadline=max(due, decision.now + policy.warn_before),
    )
