"""What is stored about an endpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from gpu_warden.core.decision import Refusal
from gpu_warden.core.stopping.countdown import Warned
from gpu_warden.core.tags import Limits

from ..off_switch.rules.state import Deletion, Use


@dataclass(frozen=True)
class ConfirmedLimits:
    """The due limits were in force, and nothing of ours changes them before `until`."""

    limits: Limits
    until: datetime | None


@dataclass(frozen=True)
class Yielded:
    tags: str  # ours, as they stood; any edit resumes management
    cause: str


@dataclass(frozen=True)
class UnitState:
    created: datetime
    since: datetime
    original: Limits | None  # the owner's; None: it had no autoscaling
    count: int  # at opt-in, or when someone else last set its limits
    written: tuple[Limits, ...] = ()  # by us or by our scheduled actions; stored before the call
    day: Limits | None = None
    seen: ConfirmedLimits | None = None
    yielded: Yielded | None = None

    @property
    def count_to_restore(self) -> int:
        """An earlier release stored our night's zero as the count of an owner who had changed the limits."""
        return max(1, self.count) if self.yielded else self.count


@dataclass(frozen=True)
class InstancesOff:
    """Instances that are off because the endpoint is outside its hours."""

    instances: int
    until: datetime


@dataclass(frozen=True)
class EndpointState:
    units: Mapping[str, UnitState] = field(default_factory=dict)
    announced: bool = False
    at_opt_in: Mapping[str, int] = field(default_factory=dict)  # instances, by variant
    by_day: Mapping[str, int] = field(default_factory=dict)
    spared: InstancesOff | None = None

    # Only for the role dev:
    use: Use | None = None
    warned: Warned | None = None
    refusal: Refusal | None = None
    deletion: Deletion | None = None
