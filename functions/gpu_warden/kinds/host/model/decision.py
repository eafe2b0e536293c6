"""A decision about one host, and the changes of state that several rules share."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import IntEnum
from typing import Self

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.history import Event, Evidence
from gpu_warden.core.hours import MOST_UNUSED
from gpu_warden.core.notice import Posted
from gpu_warden.core.stopping.countdown import CountdownDecision
from gpu_warden.core.tags import Role
from gpu_warden.core.units import format_duration
from gpu_warden.core.verdict import Verdict

from .next_type import is_borrowing, own_type
from .observation import HostObservation
from .state import HostState, SavedCopy, StopCause


class Readiness(IntEnum):
    """How far along a running host is. The members of a group move at the pace of the least ready."""

    NOT_DUE = 0
    STALLED = 1  # due, but its stop cannot follow for now, so its peers get no new warning
    DUE = 2
    WAIT_OVER = 3  # or it is quiet and never stopped, which holds nobody up


@dataclass(frozen=True, kw_only=True)
class HostDecision(CountdownDecision[HostState]):
    observation: HostObservation
    readiness: Readiness = Readiness.NOT_DUE
    obstacle: str = ""  # why it is never stopped
    delay: str = ""  # why its stop must wait, though it is due
    remedy: str = ""  # what would change its verdict, if that is not the usual thing
    doomed: tuple[SavedCopy, ...] = ()  # the copies that its action deletes
    settled_until: datetime | None = None  # no reading could make it due before then

    @property
    def host(self) -> Host:
        return self.observation.host

    @property
    def terms(self) -> str:
        policy = self.policy
        kept = format_duration(policy.keep_stopped) if policy.role is Role.TRAINING else ""
        return f"{super().terms}|{policy.local_data}|{policy.host_check}|{kept}|{self.host.temporary_address}"

    @property
    def snapshot_life(self) -> timedelta | None:
        """Only the snapshots of a job that succeeded expire."""
        retirement = self.state.retirement
        is_finished = retirement and retirement.cause is StopCause.SUCCEEDED and not retirement.worked_on
        return self.policy.keep_snapshots if is_finished else None

    @property
    def notice_terms(self) -> str:
        return format_duration(self.snapshot_life) if self.snapshot_life else "kept"

    @property
    def is_ready_to_stop(self) -> bool:
        return super().is_ready_to_stop and not self.delay

    @property
    def readiness_if_left_running(self) -> Readiness:
        """It holds its group up unless it is quiet, which a stuck host is not."""
        return Readiness.NOT_DUE if self.delay or self.cause == StopCause.STUCK else Readiness.WAIT_OVER

    @property
    def next_action(self) -> str:
        if self.verdict is Verdict.STOPPED:
            return "terminate" if self.state.retirement else "start"
        return "terminate" if self.verdict is Verdict.RETIRING else super().next_action

    def with_history(
        self, event: Event, reason: str, evidence: Evidence | None = None, at: datetime | None = None
    ) -> Self:
        """The stop of a host on a dearer borrowed type saves only what its own type costs."""
        decision = super().with_history(event, reason, evidence, at)
        own = self.observation.own_hourly
        if event is not Event.STOPPED or not is_borrowing(self.host) or (own or 0) > (self.resource.hourly or 0):
            return decision
        *earlier, entry = decision.entries
        as_own = replace(entry.resource, type=own_type(self.host), hourly=own)
        return replace(decision, entries=(*earlier, replace(entry, resource=as_own)))

    def was_warned_before(self, moment: datetime) -> bool:
        return self.state.warned is not None and self.state.warned.at < moment

    def restart_time(self, unused_mornings: int) -> datetime | None:
        hours = self.policy.hours
        if not hours or hours.stop_only or self.policy.role is Role.TRAINING or unused_mornings >= MOST_UNUSED:
            return None
        return hours.next_opening(self.now)

    def cancel_warning(self, reason: str) -> Self:
        """A host that is snapshotted while it runs loses those snapshots with its warning."""
        decision = super().cancel_warning(reason)
        retirement = decision.state.retirement
        return decision.cancel_termination(reason) if retirement and retirement.while_running else decision

    def keep_unwarned(self, verdict: Verdict, reason: str, deadline: datetime | None = None) -> Self:
        """Keeps the host running and withdraws any warning, both for that reason."""
        return self.cancel_warning(reason).keep(verdict, reason, deadline)

    def cancel_termination(self, reason: str) -> Self:
        """The termination of a stopped host is called off for good."""
        retirement = self.state.retirement
        if not retirement:
            return self
        decision = self.with_state(retirement=None, called_off="" if retirement.while_running else reason)
        return decision.with_history(Event.CANCELLED, reason)

    def stalled(self, verdict: Verdict, why: str, deadline: datetime | None = None) -> Self:
        """It is due, but its stop cannot follow for now."""
        decision = self.keep(verdict, f"{self.reason} {why}", deadline).keep_all_findings_open()
        return replace(decision, readiness=Readiness.STALLED)

    def report_only(self, obstacle: str, finding: str = "report-only", advice: str = "") -> Self:
        reason = f"{self.reason} It is left running, because {obstacle}."
        decision = self.leave_alone(Verdict.REPORT_ONLY, reason)
        decision = replace(decision, obstacle=obstacle, readiness=self.readiness_if_left_running, remedy=advice)
        return decision.with_finding(finding, "is left running", reason, advice).costing(finding)

    def delivered(self, at: datetime, posted: Posted | None) -> Self:
        retirement = self.state.retirement
        if self.action is not Action.GIVE_NOTICE or not retirement:
            return super().delivered(at, posted)
        decision = replace(self, warning=None).with_state(
            retirement=replace(retirement, noticed_at=at, notice_due=self.due, notice_terms=self.notice_terms)
        )
        return decision.with_history(Event.NOTICE_GIVEN, self.reason, at=at)

    def after_chat_outage(self) -> Self:
        """An outage holds terminations up, and the disks of a running host can change meanwhile."""
        retirement = self.state.retirement
        if not (retirement and retirement.while_running):
            return self
        reason = "Slack is unreachable, so it needs a new warning and new snapshots."
        return self.keep_unwarned(Verdict.BLOCKED, reason)

    def next_steps(self) -> str:
        if self.remedy:
            return self.remedy
        if self.obstacle:
            return f"It is never stopped, because {self.obstacle}."
        if self.verdict in (Verdict.WORKING, Verdict.QUIET):
            window = format_duration(self.observation.window_at(self.now))
            return f"It stops, after a warning, when its GPU, CPU, network and disk use have all been low for {window}."
        if self.verdict in (Verdict.DUE, Verdict.WARNED, Verdict.FINISHING):
            work = "GPU work that uses the cards' memory" if self.cause == StopCause.STUCK else "GPU work"
            typing = " or typing in its terminals" if self.state.has_answered else ""
            return f"{super().next_steps()} Any {work}{typing} also keeps it running."
        return super().next_steps()
