"""Everything known about one endpoint at one moment, and a decision about it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto
from typing import Self

from gpu_warden.core.decision import Refusal
from gpu_warden.core.facts.signals import Signal
from gpu_warden.core.hours import MOST_UNUSED, Hours
from gpu_warden.core.observation import Observation
from gpu_warden.core.stopping.countdown import CountdownDecision
from gpu_warden.core.verdict import NEXT_ACTION, NEXT_STEPS, Verdict

from ..off_switch.rules.readings import Sources, Week
from .facts import Endpoint, Scaling, Unit
from .plan import Plan
from .state import EndpointState, UnitState
from .writes import Write

GONE = "Gone"
UNUSED = "no-requests"
_NEXT_ACTION = {Verdict.KEPT: "earliest deletion", Verdict.DELETED: "made again"}
_NEXT_STEPS = {
    Verdict.DELETED: "`gpu-warden start {id}` makes it again.",
    Verdict.STARTING: "It gets its weights, counts and autoscaling back once it is in service.",
    Verdict.UNKNOWN: "It is checked again when its request metrics arrive.",
}


class RemakeStep(Enum):
    CREATE = auto()
    DISCARD = auto()  # a try that failed
    RESIZE = auto()
    AUTOSCALE = auto()


_STEP_VERBS = {
    RemakeStep.CREATE: "re-create",
    RemakeStep.DISCARD: "delete",
    RemakeStep.RESIZE: "resize",
    RemakeStep.AUTOSCALE: "autoscale",
}


@dataclass(frozen=True, kw_only=True)
class EndpointObservation(Observation[EndpointState]):
    endpoint: Endpoint  # its status is GONE once it has been deleted
    scalings: Mapping[str, Scaling]
    last_activity: Mapping[str, str] = field(default_factory=dict)  # read only for units below their minimum
    is_fresh: bool = False  # it was read by itself just now, rather than with all the others
    is_uninstalling: bool = False

    # None: not read yet.
    week: Week | None = Week.UNKNOWN
    requests: Sequence[Signal] | None = None
    sources: Sources | None = None
    has_config: bool | None = None

    def scaling(self, unit_id: str) -> Scaling:
        return self.scalings.get(unit_id, Scaling())


@dataclass(frozen=True, kw_only=True)
class EndpointDecision(CountdownDecision[EndpointState]):
    """Its state is what must be stored before its writes are made. Deciding again afterwards records the result."""

    action_words = NEXT_ACTION | _NEXT_ACTION
    step_words = NEXT_STEPS | _NEXT_STEPS

    observation: EndpointObservation
    writes: tuple[tuple[str, Write], ...] = ()  # each with its unit's id
    plans: tuple[tuple[Unit, Plan], ...] = ()
    remake_step: RemakeStep | None = None

    @property
    def stopped_as(self) -> str:
        return "deleted"

    def next_steps(self) -> str:
        unused = next((finding for finding in self.findings if finding.code == UNUSED), None)
        if unused and self.verdict is Verdict.NOT_OPTED_IN:  # the role that `enroll` would choose saves nothing
            return unused.advice
        return super().next_steps()

    @property
    def unused_mornings(self) -> int:
        counter = self.state.deletion or self.state.use
        return counter.unused_mornings if counter else 0

    def waking_hours(self, unused_mornings: int) -> Hours | None:
        """Its hours, if they make it again after a deletion."""
        hours = self.policy.hours
        return hours if hours and hours.spans and not hours.stop_only and unused_mornings < MOST_UNUSED else None

    def restart_time(self, unused_mornings: int) -> datetime | None:
        hours = self.waking_hours(unused_mornings)
        warm_up = self.policy.scaling.warm_up
        opening = hours.next_opening(self.now + warm_up) if hours else None
        return opening - warm_up if opening else None

    def refused(self, refusal: Refusal) -> Self:
        """The engine names a call after its action, which here can be one of several."""
        verb = _STEP_VERBS[self.remake_step] if self.remake_step else "delete" if self.due else refusal.action
        return super().refused(replace(refusal, action=verb))

    def storing(self, unit_id: str, state: UnitState | None, writes: Iterable[Write] = ()) -> Self:
        units = {key: unit for key, unit in {**self.state.units, unit_id: state}.items() if unit}
        return replace(self.with_state(units=units), writes=(*self.writes, *((unit_id, write) for write in writes)))
