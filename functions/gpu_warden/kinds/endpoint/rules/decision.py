"""Everything known about one endpoint at one moment, and a decision about it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from gpu_warden.core.decision import Decision
from gpu_warden.core.observation import Observation

from .facts import Endpoint, Scaling, Unit
from .plan import Plan
from .state import EndpointState, UnitState
from .writes import Write

GONE = "Gone"


@dataclass(frozen=True, kw_only=True)
class EndpointObservation(Observation[EndpointState]):
    endpoint: Endpoint  # its status is GONE once it has been deleted
    scalings: Mapping[str, Scaling]
    last_activity: Mapping[str, str] = field(default_factory=dict)  # read only for units below their minimum
    is_fresh: bool = False  # it was read by itself just now, rather than with all the others

    def scaling(self, unit_id: str) -> Scaling:
        return self.scalings.get(unit_id, Scaling())


@dataclass(frozen=True, kw_only=True)
class EndpointDecision(Decision[EndpointState]):
    """Its state is what must be stored before its writes are made. Deciding again afterwards records the result."""

    observation: EndpointObservation
    writes: tuple[tuple[str, Write], ...] = ()  # each with its unit's id
    plans: tuple[tuple[Unit, Plan], ...] = ()

    def storing(self, unit_id: str, state: UnitState | None, writes: Iterable[Write] = ()) -> Self:
        units = {key: unit for key, unit in {**self.state.units, unit_id: state}.items() if unit}
        return replace(self.with_state(units=units), writes=(*self.writes, *((unit_id, write) for write in writes)))
