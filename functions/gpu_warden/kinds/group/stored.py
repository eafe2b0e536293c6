"""The stored format of a group's state."""

from gpu_warden.store.format import Stored, StoredOwnStop, StoredRefusal, StoredWarned, Time


class StoredSizes(Stored):
    minimum: int
    desired: int


class StoredZeroed(StoredOwnStop):
    members: dict[str, float | None] = {}
    types: dict[str, str] = {}
    spared: int = 0
    asked_by: str = ""


class StoredBackstop(Stored):
    at: Time
    minimum: int


class StoredOwed(Stored):
    own: StoredSizes
    created: Time
    backstop: StoredBackstop | None = None


class StoredUndone(Stored):
    times: int
    at: Time


class StoredGroup(Stored):
    warned: StoredWarned | None = None
    stop: StoredZeroed | None = None
    owed: StoredOwed | None = None
    undone: StoredUndone | None = None
    refusal: StoredRefusal | None = None
    changing_since: Time | None = None
    restored_at: Time | None = None
