"""Stopping by the clock alone, as notebooks and overrunning jobs are: warn, wait, and only then stop."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from gpu_warden.kinds.host.rules.observation import WARNING_LIFE
from gpu_warden.kinds.host.rules.warning import DEADLINE_TOLERANCE

from .decision import Decision
from .formatting import format_duration, format_time
from .history import Event
from .notice import Button, Notice, Posted, Tone
from .record import latest
from .settings import Settings
from .tags import Policy, Role
from .units import DAY
from .verdict import Verdict

REFUSED = "refused"


@dataclass(frozen=True)
class Warned:
    at: datetime  # of delivery
    deadline: datetime
    started: datetime
    posted: Posted | None = None


@dataclass(frozen=True)
class ScheduledStopState:
    warned: Warned | None = None
    stopped_at: datetime | None = None  # written before the call
    confirmed: bool = False


@dataclass(frozen=True, kw_only=True)
class ScheduledStop(Decision[ScheduledStopState]):
    settings: Settings
    policy: Policy
    started: datetime | None  # None: it is not running
    consequence: str  # of a stop, for whoever owns it
    stored_snooze: datetime | None = None
    paused: bool = False
    stop: bool = False

    def when(self, moment: datetime) -> str:
        return format_time(moment, self.settings.timezone)

    def delivered(self, at: datetime, posted: Posted | None) -> Self:
        assert self.deadline and self.started
        warned = Warned(at, max(self.deadline, at + self.settings.warn_before), self.started, posted)
        return super().delivered(at, posted).with_state(warned=warned).with_history(Event.WARNED, self.reason, at=at)

    def stopped(self) -> Self:
        at, posted = self.state.stopped_at, self.state.warned.posted if self.state.warned else None
        assert at
        reason = self.reason or "Its time was up."
        notice = Notice(Tone.NEWS, "was stopped", reason, at, self.consequence, replaces=posted)
        return self.with_state(warned=None, confirmed=True).with_history(Event.STOPPED, reason, at=at).with_news(notice)


def settle(decision: ScheduledStop) -> ScheduledStop:
    """What became of our last stop, and of a warning that something has overtaken."""
    state, started = decision.state, decision.started
    if state.stopped_at and not state.confirmed:
        decision = decision.with_state(stopped_at=None) if started else decision.stopped()
    elif state.stopped_at and started and started > state.stopped_at:
        decision = replace(decision, state=ScheduledStopState()).with_history(
            Event.STARTED, "Someone started it.", at=started
        )
    elif state.stopped_at and decision.now > state.stopped_at + 4 * DAY:  # its savings have ended by then
        decision = replace(decision, state=ScheduledStopState())
    if (warned := decision.state.warned) and warned.started != started:
        return decision.cancel_warning("It was restarted." if started else "It stopped by other means.")
    return decision


def enforce(decision: ScheduledStop, end: datetime, reason: str) -> ScheduledStop:
    """It is running and has opted in, and its time is up at `end`."""
    now, snooze = decision.now, latest(decision.policy.snooze_until, decision.stored_snooze)
    if snooze and decision.state.warned and snooze > decision.state.warned.at:
        decision = decision.cancel_warning(f"It was snoozed until {decision.when(snooze)}.")
    if snooze and snooze > now:
        return decision.keep(Verdict.SNOOZED, f"It is snoozed until {decision.when(snooze)}.", max(snooze, end))
    if now < end - decision.settings.warn_before:
        return decision.cancel_warning(reason).keep(Verdict.KEPT, reason, end)
    if decision.paused or decision.settings.dry_run or decision.policy.role is Role.WATCH:
        return _restrained(decision, reason)
    decision, warned = decision.keep(Verdict.DUE, reason, end).keep_finding_open(REFUSED), decision.state.warned
    if warned and now < max(end, warned.deadline - DEADLINE_TOLERANCE):
        return decision.keep(Verdict.WARNED, reason, warned.deadline)
    if warned and now <= warned.deadline + WARNING_LIFE:
        return replace(decision, stop=True)
    deadline = max(end, now + decision.settings.warn_before)
    advice = f"It stops even if it is working. {decision.consequence}\nTo keep it: gpu-warden snooze {decision.resource.id} 4h"
    headline, buttons = f"stops in {format_duration(deadline - now)}", (Button.SNOOZE, Button.SNOOZE_MORNING)
    notice = Notice(Tone.WARNING, headline, reason, now, advice, "", deadline, buttons)
    return replace(decision.cancel_warning("Its warning ran out unused, so a new one is needed."), warning=notice)


def _restrained(decision: ScheduledStop, reason: str) -> ScheduledStop:
    why = (
        "gpu-warden is paused"
        if decision.paused
        else "this is a dry run"
        if decision.settings.dry_run
        else "it is only watched"
    )
    reason = f"{reason} It would be stopped, but {why}."
    decision = decision.cancel_warning(reason).keep(Verdict.WOULD_BE_STOPPED, reason)
    return decision if decision.paused else decision.with_finding("would: stopped", "would be stopped", reason)
