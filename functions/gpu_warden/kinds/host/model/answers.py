"""What can come back from a command on a host."""

from datetime import datetime
from typing import NamedTuple


class Load(NamedTuple):
    """A host's mean use over a few seconds, named and measured like the thresholds."""

    cpu_cores: float | None = None
    network_mb_per_s: float | None = None
    disk_mb_per_s: float | None = None


class WaitingCopy(NamedTuple):
    address: str
    size: int
    made: datetime
    boot: datetime


class Answer(NamedTuple):
    """What a host printed for the check."""

    at: datetime
    input_at: datetime | None = None
    busy: tuple[str, ...] = ()
    locks: tuple[str, ...] = ()  # those of `busy` that say more than that a GPU or a CPU is in use
    connections: int = 0
    load: Load = Load()
    local_bytes: int | None = None
    local_cache_bytes: int = 0
    local_fingerprint: str = ""
    local_unknown: str = ""
    copies: tuple[WaitingCopy, ...] = ()
    unseen: tuple[str, ...] = ()


class NoAnswer(NamedTuple):
    why: str
    is_managed: bool = True  # by Systems Manager
    was_refused: bool = False  # so it says nothing about the host


class NotAsked:
    """What is stored stands. `status` and `explain` send no command, and read no whole week."""


class SaveResult(NamedTuple):
    """Without `ended`, it is still under way."""

    ended: datetime | None = None
    others_worked_at: datetime | None = None  # behind our upload
    failure: str = ""
    failure_code: str = ""  # a `Fault`
    address: str = ""
    size: int = 0
    fingerprint: str = ""
    sent_bytes: int = 0


class DoneCopy(NamedTuple):
    address: str
    size: int
    at: datetime


class RestoreResult(NamedTuple):
    """Without `ended`, it is still under way."""

    ended: datetime | None = None
    failure: str = ""
    failure_code: str = ""  # a `Fault`
    has_run: bool = True  # if not, the command never reached the host
    done: tuple[DoneCopy, ...] | None = None  # the latest that the host is done with. None: it did not say.
    given_up: tuple[str, ...] = ()  # the addresses of those of them that a person chose to do without
    kept_both: str = ""
    fetched_bytes: int = 0

    def has(self, address: str) -> bool:
        """A host with a new root volume knows of no copy, and so succeeds without putting one back."""
        return not self.failure if self.done is None else any(copy.address == address for copy in self.done)

    @property
    def why_missing(self) -> str:
        return self.failure or "the host has no note of that copy, or may not read it"
