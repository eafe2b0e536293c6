"""A decision about one host, and the changes of state that several rules share."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Self

from gpu_warden.core.decision import Outcome
from gpu_warden.core.formatting import spell_time
from gpu_warden.core.history import Event
from gpu_warden.core.notice import Posted
from gpu_warden.core.units import DAY

from .observation import Sight
from .state import Basis, HostState, Refusal, Warned

REFUSED = "refused"


class Action(StrEnum):
    KEEP = "keep"
    WARN = "warn"
    STOP = "stop"
    GIVE_NOTICE = "give notice of termination for"
    SNAPSHOT = "snapshot"
    TERMINATE = "terminate"
    START = "start"


class Ripeness(IntEnum):
    """How far along a running host is. The members of a job move at the pace of the least ripe."""

    NOT_DUE = 0
    DUE = 1
    WAIT_OVER = 2


@dataclass(frozen=True, kw_only=True)
class Decision(Outcome[HostState]):
    sight: Sight
    action: Action = Action.KEEP
    ripeness: Ripeness = Ripeness.NOT_DUE
    basis: Basis | None = None
    settled_until: datetime | None = None  # no reading could make it due before then

    def keep(self, verdict: str, reason: str, deadline: datetime | None = None) -> Self:
        return replace(super().keep(verdict, reason, deadline), action=Action.KEEP)

    def do(self, action: Action, verdict: str, reason: str) -> Self:
        return replace(self, action=action, verdict=verdict, reason=reason)

    def when(self, moment: datetime) -> str:
        return spell_time(moment, self.sight.settings.timezone)

    def called_off(self, reason: str) -> Self:
        """Cancel the pending termination, if there is one, for good."""
        retirement = self.state.retirement
        if not retirement:
            return self
        left_stopped = "" if retirement.while_running else reason
        return self.changed(retirement=None, called_off=left_stopped).logging(Event.CANCELLED, reason)

    def refused(self, message: str) -> Self:
        return self.changed(refusal=Refusal(self.action.name.lower(), message)).reporting_refusal()

    def succeeded(self) -> Self:
        return replace(self.changed(refusal=None).cleared(REFUSED), carried=frozenset())

    def reporting_refusal(self) -> Self:
        refusal = self.state.refusal
        if not refusal:
            return self
        reason = f"AWS refused to {refusal.action} it: {refusal.message}"
        return self.finding(REFUSED, f"failed to {refusal.action}", reason, "It is tried again at every sweep.")

    def delivered(self, at: datetime, posted: Posted | None) -> Self:
        decision, sight, retirement = super().delivered(at, posted), self.sight, self.state.retirement
        if self.action is Action.GIVE_NOTICE and retirement:
            decision = replace(decision.changed(retirement=replace(retirement, noticed_at=at)), deadline=at + DAY)
            return decision.logging(Event.NOTICE_GIVEN, self.reason, at=at)
        assert self.basis and sight.policy.role
        warned = Warned(at, at + sight.settings.warn_before, sight.host.booted, sight.policy.role, self.basis, posted)
        decision = replace(decision.changed(warned=warned), deadline=warned.deadline)
        return decision.logging(Event.WARNED, self.reason, self.evidence, at)
