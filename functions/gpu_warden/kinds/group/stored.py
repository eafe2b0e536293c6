"""The stored format of a group's state."""

from gpu_warden.store.format import Stored, StoredRefusal, StoredWarned, Time


class StoredSizes(Stored):
    minimum: int
    desired: int


class StoredZeroed(Stored):
    at: Time
    reason: str = ""
    confirmed: bool = False
    seen_down: bool = False
    own: StoredSizes
    created: Time
    members: dict[str, float | None] = {}
    spared: int = 0
    asked_by: str = ""


class StoredGroup(Stored):
    warned: StoredWarned | None = None
    stop: StoredZeroed | None = None
    refusal: StoredRefusal | None = None
    restored_at: Time | None = None
