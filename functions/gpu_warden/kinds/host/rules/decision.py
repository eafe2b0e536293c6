"""A decision about one host, and the changes of state that several rules share."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Self

from gpu_warden.core.decision import Decision
from gpu_warden.core.formatting import format_time
from gpu_warden.core.history import Event
from gpu_warden.core.notice import Posted
from gpu_warden.core.units import DAY
from gpu_warden.core.verdict import Verdict

from .observation import HostObservation
from .state import HostState, Refusal, StopCause, Warned

REFUSED = "refused"


class Action(StrEnum):
    KEEP = "keep"
    WARN = "warn"
    STOP = "stop"
    GIVE_NOTICE = "give notice of termination for"
    SNAPSHOT = "snapshot"
    TERMINATE = "terminate"
    START = "start"


class Readiness(IntEnum):
    """How far along a running host is. The members of a job move at the pace of the least ripe."""

    NOT_DUE = 0
    DUE = 1
    WAIT_OVER = 2


@dataclass(frozen=True, kw_only=True)
class HostDecision(Decision[HostState]):
    observation: HostObservation
    action: Action = Action.KEEP
    readiness: Readiness = Readiness.NOT_DUE
    cause: StopCause | None = None
    settled_until: datetime | None = None  # no reading could make it due before then

    def keep(self, verdict: Verdict, reason: str, deadline: datetime | None = None) -> Self:
        return replace(super().keep(verdict, reason, deadline), action=Action.KEEP)

    def do(self, action: Action, verdict: Verdict, reason: str) -> Self:
        return replace(self, action=action, verdict=verdict, reason=reason)

    def when(self, moment: datetime) -> str:
        return format_time(moment, self.observation.settings.timezone)

    def called_off(self, reason: str) -> Self:
        """Cancel the pending termination, if there is one, for good."""
        retirement = self.state.retirement
        if not retirement:
            return self
        left_stopped = "" if retirement.while_running else reason
        return self.with_state(retirement=None, called_off=left_stopped).with_history(Event.CANCELLED, reason)

    def refused(self, message: str) -> Self:
        return self.with_state(refusal=Refusal(self.action.name.lower(), message)).reporting_refusal()

    def succeeded(self) -> Self:
        return replace(self.with_state(refusal=None).without_finding(REFUSED), kept_open=frozenset())

    def reporting_refusal(self) -> Self:
        refusal = self.state.refusal
        if not refusal:
            return self
        reason = f"AWS refused to {refusal.action} it: {refusal.message}"
        return self.with_finding(REFUSED, f"failed to {refusal.action}", reason, "It is tried again at every sweep.")

    def delivered(self, at: datetime, posted: Posted | None) -> Self:
        decision, observation, retirement = super().delivered(at, posted), self.observation, self.state.retirement
        if self.action is Action.GIVE_NOTICE and retirement:
            decision = replace(decision.with_state(retirement=replace(retirement, noticed_at=at)), deadline=at + DAY)
            return decision.with_history(Event.NOTICE_GIVEN, self.reason, at=at)
        assert self.cause and observation.policy.role
        warned = Warned(
            at,
            at + observation.settings.warn_before,
            observation.host.booted,
            observation.policy.role,
            self.cause,
            posted,
        )
        decision = replace(decision.with_state(warned=warned), deadline=warned.deadline)
        return decision.with_history(Event.WARNED, self.reason, self.evidence, at)
