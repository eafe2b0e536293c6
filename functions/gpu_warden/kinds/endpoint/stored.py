"""An endpoint's state as it is stored. `store.format` has the rules for changing it."""

from gpu_warden.store.format import Stored, Time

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


class StoredEndpoint(Stored):
    units: dict[str, StoredUnit] = {}
    announced: bool = False
    at_opt_in: dict[str, int] = {}
    by_day: dict[str, int] = {}
    spared: StoredSpared | None = None
