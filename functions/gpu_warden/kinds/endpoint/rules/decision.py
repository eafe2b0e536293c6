"""Everything known about one endpoint at one moment, and a decision about it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from gpu_warden.core.decision import Decision
from gpu_warden.core.record import latest
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import Policy

from .facts import Endpoint, Scaling, Unit
from .plan import Plan
from .state import EndpointState, UnitState
from .steps import Step

GONE = "Gone"


@dataclass(frozen=True)
class EndpointObservation:
    endpoint: Endpoint  # its status is GONE once it has been deleted
    scalings: Mapping[str, Scaling]
    policy: Policy
    state: EndpointState
    settings: Settings
    now: datetime
    stored_snooze: datetime | None = None
    paused: bool = False
    last_activity: Mapping[str, str] = field(default_factory=dict)  # read only for units below their minimum

    @property
    def snooze_until(self) -> datetime | None:
        until = latest(self.policy.snooze_until, self.stored_snooze)
        return until if until and until > self.now else None

    def scaling(self, unit_id: str) -> Scaling:
        return self.scalings.get(unit_id, Scaling())


@dataclass(frozen=True, kw_only=True)
class EndpointDecision(Decision[EndpointState]):
    """Its state is what must be stored before its steps are taken. Deciding again afterwards records the result."""

    observation: EndpointObservation
    steps: tuple[tuple[str, Step], ...] = ()  # each with its unit's id
    plans: tuple[tuple[Unit, Plan], ...] = ()

    def storing(self, unit_id: str, state: UnitState | None, steps: Iterable[Step] = ()) -> Self:
        units = {key: one for key, one in {**self.state.units, unit_id: state}.items() if one}
        return replace(self.with_state(units=units), steps=(*self.steps, *((unit_id, step) for step in steps)))
