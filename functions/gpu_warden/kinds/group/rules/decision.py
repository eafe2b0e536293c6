"""What is remembered, observed and decided about a group."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Self

from gpu_warden.core.decision import REFUSED, Action, Refusal
from gpu_warden.core.facts.signals import Signal
from gpu_warden.core.observation import Observation
from gpu_warden.core.stopping.countdown import CountdownDecision, Warned
from gpu_warden.core.stopping.own_stop import OwnStop
from gpu_warden.core.verdict import NEXT_ACTION, NEXT_STEPS, Verdict

from .facts import BACKSTOP, Backstop, Details, Group, Member, Sizes

HOW_TO_OPT_IN = "Tag the group itself gpu-warden = inference and gpu-warden:hours = Mon-Fri 08:00-20:00."
_NEXT_ACTION = {Verdict.MANAGED: "zero", Verdict.AFTER_HOURS: "sizes back"}
_NEXT_STEPS = {
    Verdict.NOT_OPTED_IN: "Opt it in: `gpu-warden enroll {id} --hours HOURS`.",
    Verdict.MANAGED: "To keep it up outside its hours, snooze it, or remove only its gpu-warden tag.",
    Verdict.AFTER_HOURS: "To give it its sizes back now: `gpu-warden start {id}`.",
    Verdict.STOPPED: "gpu-warden gives sizes back only to a group that it took to zero itself.",
}


@dataclass(frozen=True, kw_only=True)
class Zeroed(OwnStop):
    """Our setting a group to zero."""

    members: dict[str, float | None] = field(default_factory=dict)  # each one's price
    types: dict[str, str] = field(default_factory=dict)  # each one's instance type
    spared: int = 0  # how many of them were seen to have gone
    asked_by: str = ""  # who wants it back


@dataclass(frozen=True, kw_only=True)
class Owed:
    """The sizes that a group is to get back. They outlast our zero, if someone resizes it at night."""

    own: Sizes
    created: datetime  # another group may get its name
    backstop: Backstop | None = None  # None: its record was lost


@dataclass(frozen=True)
class Undone:
    """How many of our zeros in a row something else undid soon, and when it last did."""

    times: int
    at: datetime


@dataclass(frozen=True)
class GroupState:
    warned: Warned | None = None
    stop: Zeroed | None = None
    owed: Owed | None = None
    undone: Undone | None = None
    refusal: Refusal | None = None
    changing_since: datetime | None = None  # outside its hours, not all of its members have been up since then
    restored_at: datetime | None = None  # stored before that call, and kept until its members are back


class Need(Enum):
    """Each is a field of the observation."""

    SIGNALS = "signals"
    DETAILS = "details"
    STILL_BILLED = "still_billed"
    LAUNCH_FAILURE = "launch_failure"


@dataclass(frozen=True, kw_only=True)
class GroupObservation(Observation[GroupState]):
    group: Group | None  # None: it is deleted, or could not be described
    failure: str = ""  # why it could not
    lost_record: str = ""  # why a marked group's record cannot be opened. The resource then stands for that record.
    members: Sequence[Member] = ()  # those that EC2 shows as alive
    outsiders: Sequence[Member] = ()  # tagged hosts that run under its name, but that it does not list

    signals: Mapping[str, Sequence[Signal]] | None = None  # by member
    details: Details | None = None
    still_billed: frozenset[str] | None = None  # of the members that it had when we set it to zero
    launch_failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class GroupDecision(CountdownDecision[GroupState]):
    action_words = NEXT_ACTION | _NEXT_ACTION
    step_words = NEXT_STEPS | _NEXT_STEPS

    observation: GroupObservation
    sizes: Sizes | None = None  # what a release gives it
    is_for_hours: bool = False  # whether a release is for its opening

    @property
    def group(self) -> Group:
        assert self.observation.group
        return self.observation.group

    @property
    def own(self) -> Sizes:
        """The sizes that it has in its hours."""
        return self.state.owed.own if self.state.owed else self.group.sizes

    @property
    def backstop(self) -> Backstop | None:
        """The one that its present hours and maximum call for."""
        opening = self.policy.hours.next_opening(self.now) if self.policy.hours else None
        minimum = min(self.own.desired, self.group.maximum)
        return Backstop(opening, minimum) if opening and minimum else None

    @property
    def stopped_as(self) -> str:
        return "scaled to zero"

    @property
    def terms(self) -> str:
        group = self.observation.group
        return "|".join([super().terms, str(group.sizes), *sorted(group.places)]) if group else ""

    def restart_time(self, unused_mornings: int = 0) -> datetime | None:
        hours = self.policy.hours
        opening = hours.next_opening(self.now) if hours else None
        return opening - self.policy.scaling.warm_up if opening else None

    def refused(self, refusal: Refusal) -> Self:
        decision = super().refused(refusal)
        if self.action is Action.RESIZE:
            reason = f"AWS refused to move its scheduled action {BACKSTOP}: {refusal.message}"
            advice = f"It still gets its sizes back for its hours. To delete that action: {self.backstop_by_hand}"
            return decision.with_finding(REFUSED, "has an outdated scheduled action", reason, advice)
        if not self.sizes or self.sizes == self.group.sizes:
            return decision
        advice = f"gpu-warden will try again. To do it yourself: {self.by_hand(self.sizes)}"
        reason = f"AWS refused to give it its sizes back: {refusal.message}"
        return decision.with_finding(REFUSED, "does not have its sizes back", reason, advice)

    def by_hand(self, sizes: Sizes) -> str:
        group = self.observation.group
        room = f" --max-size {sizes.desired}" if group and group.maximum < sizes.desired else ""
        return resize_command(group.name if group else self.resource.name, self.resource.region, sizes) + room

    @property
    def backstop_by_hand(self) -> str:
        which = _which(self.group.name, self.resource.region)
        return f"aws autoscaling delete-scheduled-action {which} --scheduled-action-name {BACKSTOP}"


def resize_command(name: str, region: str, sizes: Sizes) -> str:
    to = f"--min-size {sizes.minimum} --desired-capacity {sizes.desired}"
    return f"aws autoscaling update-auto-scaling-group {_which(name, region)} {to}"


def _which(name: str, region: str) -> str:
    return f"--auto-scaling-group-name {shlex.quote(name)} --region {region}"
