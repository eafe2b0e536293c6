"""An endpoint's state as it is stored. `store.format` has the rules for changing it."""

from typing import Literal

from gpu_warden.store.format import Stored, StoredOwnStop, StoredRefusal, StoredWarned, Time

StoredLimits = tuple[int, int]


class StoredConfirmedLimits(Stored):
    limits: StoredLimits
    until: Time | None


class StoredYielded(Stored):
    tags: str
    cause: str


class StoredUnit(Stored):
    created: Time
    since: Time
    original: StoredLimits | None
    count: int
    written: tuple[StoredLimits, ...] = ()
    day: StoredLimits | None = None
    seen: StoredConfirmedLimits | None = None
    yielded: StoredYielded | None = None


class StoredSpared(Stored):
    instances: int
    until: Time


class StoredUse(Stored):
    since: Time
    created: Time
    config: str
    used_at: Time | None = None
    wanted_at: Time | None = None
    unused_mornings: int = 0
    resting_since: Time | None = None


class StoredVariant(Stored):
    name: str
    weight: float
    count: int


class StoredScalingPart(Stored):
    unit: str
    type: Literal["target", "policy", "action"]
    name: str
    request: str


class StoredDefinition(Stored):
    config: str
    tags: dict[str, str]
    variants: tuple[StoredVariant, ...]
    scaling: tuple[StoredScalingPart, ...] = ()
    deployment: str = ""


class StoredRemake(Stored):
    at: Time
    reason: str
    for_hours: bool = False
    accepted: bool = False
    created: Time | None = None
    resized: bool = False


class StoredSetback(Stored):
    at: Time
    why: str
    count: int


class StoredDeletion(StoredOwnStop):
    created: Time
    definition: StoredDefinition
    spared: int
    spared_hourly: float | None
    unused_mornings: int = 0
    asked_by: str = ""
    remake: StoredRemake | None = None
    setback: StoredSetback | None = None


class StoredEndpoint(Stored):
    units: dict[str, StoredUnit] = {}
    announced: bool = False
    at_opt_in: dict[str, int] = {}
    by_day: dict[str, int] = {}
    spared: StoredSpared | None = None
    use: StoredUse | None = None
    warned: StoredWarned | None = None
    refusal: StoredRefusal | None = None
    deletion: StoredDeletion | None = None
