"""Stopping by the clock alone, as notebooks and overrunning jobs are: warn, wait, and only then stop."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from gpu_warden.kinds.host.rules.observation import WARNING_LIFE
from gpu_warden.kinds.host.rules.warning import SLACK

from .decision import Outcome
from .formatting import spell_duration, spell_time
from .history import Event
from .notice import Button, Notice, Posted, Tone
from .record import latest
from .settings import Settings
from .tags import Policy, Role
from .units import DAY

REFUSED = "refused"


@dataclass(frozen=True)
class Warned:
    at: datetime  # of delivery
    deadline: datetime
    started: datetime
    posted: Posted | None = None


@dataclass(frozen=True)
class CurfewState:
    warned: Warned | None = None
    stopped_at: datetime | None = None  # written before the call
    confirmed: bool = False


@dataclass(frozen=True, kw_only=True)
class Curfew(Outcome[CurfewState]):
    settings: Settings
    policy: Policy
    started: datetime | None  # None: it is not running
    consequence: str  # of a stop, for whoever owns it
    stored_snooze: datetime | None = None
    paused: bool = False
    stop: bool = False

    def when(self, moment: datetime) -> str:
        return spell_time(moment, self.settings.timezone)

    def delivered(self, at: datetime, posted: Posted | None) -> Self:
        assert self.deadline and self.started
        warned = Warned(at, max(self.deadline, at + self.settings.warn_before), self.started, posted)
        return super().delivered(at, posted).changed(warned=warned).logging(Event.WARNED, self.reason, at=at)

    def stopped(self) -> Self:
        at, posted = self.state.stopped_at, self.state.warned.posted if self.state.warned else None
        assert at
        reason = self.reason or "Its time was up."
        notice = Notice(Tone.NEWS, "was stopped", reason, at, self.consequence, replaces=posted)
        return self.changed(warned=None, confirmed=True).logging(Event.STOPPED, reason, at=at).telling(notice)


def settle(curfew: Curfew) -> Curfew:
    """What became of our last stop, and of a warning that something has overtaken."""
    state, started = curfew.state, curfew.started
    if state.stopped_at and not state.confirmed:
        curfew = curfew.changed(stopped_at=None) if started else curfew.stopped()
    elif state.stopped_at and started and started > state.stopped_at:
        curfew = replace(curfew, state=CurfewState()).logging(Event.STARTED, "Someone started it.", at=started)
    elif state.stopped_at and curfew.now > state.stopped_at + 4 * DAY:  # its savings have ended by then
        curfew = replace(curfew, state=CurfewState())
    if (warned := curfew.state.warned) and warned.started != started:
        return curfew.unwarned("It was restarted." if started else "It stopped by other means.")
    return curfew


def enforce(curfew: Curfew, end: datetime, reason: str) -> Curfew:
    """It is running and has opted in, and its time is up at `end`."""
    now, snooze = curfew.now, latest(curfew.policy.snooze_until, curfew.stored_snooze)
    if snooze and curfew.state.warned and snooze > curfew.state.warned.at:
        curfew = curfew.unwarned(f"It was snoozed until {curfew.when(snooze)}.")
    if snooze and snooze > now:
        return curfew.keep("snoozed", f"It is snoozed until {curfew.when(snooze)}.", max(snooze, end))
    if now < end - curfew.settings.warn_before:
        return curfew.unwarned(reason).keep("kept", reason, end)
    if curfew.paused or curfew.settings.dry_run or curfew.policy.role is Role.WATCH:
        return _restrained(curfew, reason)
    curfew, warned = curfew.keep("due", reason, end).carrying(REFUSED), curfew.state.warned
    if warned and now < max(end, warned.deadline - SLACK):
        return curfew.keep("warned", reason, warned.deadline)
    if warned and now <= warned.deadline + WARNING_LIFE:
        return replace(curfew, stop=True)
    deadline = max(end, now + curfew.settings.warn_before)
    advice = (
        f"It stops even if it is working. {curfew.consequence}\nTo keep it: gpu-warden snooze {curfew.subject.id} 4h"
    )
    headline, buttons = f"stops in {spell_duration(deadline - now)}", (Button.SNOOZE, Button.SNOOZE_MORNING)
    notice = Notice(Tone.WARNING, headline, reason, now, advice, "", deadline, buttons)
    return replace(curfew.unwarned("Its warning ran out unused, so a new one is needed."), warning=notice)


def _restrained(curfew: Curfew, reason: str) -> Curfew:
    why = (
        "gpu-warden is paused"
        if curfew.paused
        else "this is a dry run"
        if curfew.settings.dry_run
        else "it is only watched"
    )
    reason = f"{reason} It would be stopped, but {why}."
    curfew = curfew.unwarned(reason).keep("would be stopped", reason)
    return curfew if curfew.paused else curfew.finding("would: stopped", "would be stopped", reason)
