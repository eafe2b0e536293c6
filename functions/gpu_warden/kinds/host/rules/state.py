"""What is stored about a host."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from gpu_warden.core.countdown import Warned
from gpu_warden.core.decision import Refusal
from gpu_warden.core.history import Evidence

MOST_UNUSED = 3  # mornings in a row, after which a host is no longer started


class StopCause(StrEnum):
    """Why a host is due, which settles what follows its stop."""

    DEV_IDLE = "dev-idle"
    NEVER_TRAINED = "never-trained"
    ABANDONED = "abandoned"
    FAILED = "failed"
    SUCCEEDED = "succeeded"
    STOP_ONLY = "stop-only"  # a training host whose policy forbids termination
    STUCK = "stuck"

    @property
    def leads_to_termination(self) -> bool:
        return self in (StopCause.ABANDONED, StopCause.FAILED, StopCause.SUCCEEDED)


@dataclass(frozen=True)
class Stop:
    """Written before the call and confirmed after it, so that a run that dies in between loses nothing."""

    at: datetime
    boot: datetime
    cause: StopCause
    reason: str
    evidence: Evidence = field(default_factory=dict)
    confirmed: bool = False
    unseen: bool = False  # EC2 accepted it, but has not yet shown the host as stopped


@dataclass(frozen=True)
class Retirement:
    """A pending termination."""

    since: datetime  # only snapshots begun from then on hold the disks' final contents
    cause: StopCause
    boot: datetime
    while_running: bool = False  # one-time Spot cannot stop first
    noticed_at: datetime | None = None  # when Slack accepted the message that announces it
    notice_due: datetime | None = None  # the date that the notice was given for
    watched_at: datetime | None = None  # while running: when it was last seen quiet, waiting for its snapshots


@dataclass(frozen=True)
class SavedVolume:
    device: str
    snapshot: str
    is_root: bool
    type: str = "gp3"
    iops: int | None = None
    throughput: int | None = None


@dataclass(frozen=True)
class Blueprint:
    """Enough to launch the host again."""

    volumes: tuple[SavedVolume, ...]
    architecture: str
    subnet: str = ""
    security_groups: tuple[str, ...] = ()
    instance_profile: str = ""
    key_name: str = ""
    boot_mode: str = ""
    hop_limit: int = 2
    surviving_volumes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Termination:
    at: datetime
    reason: str
    blueprint: Blueprint
    confirmed: bool = False


@dataclass(frozen=True)
class Morning:
    opening: datetime
    tries: int
    asked_at: datetime


@dataclass(frozen=True, kw_only=True)
class Presence:
    """What the host has said of itself in one boot."""

    boot: datetime
    used_at: datetime | None = None  # the latest input, or the latest time that it was busy
    busy: str = ""  # why it is busy now
    busy_since: datetime | None = None  # since when that has kept it up, with or without breaks
    connected_since: datetime | None = None  # since when only connections have kept it up, with or without breaks
    is_connected: bool = False
    has_answered: bool = False
    silence: str = ""  # why the latest check got no answer, or only part of one
    silent_since: datetime | None = None  # only if Systems Manager manages it
    local_bytes: int | None = None
    local_fingerprint: str = ""
    local_unknown: str = ""  # why `local_bytes` is


@dataclass(frozen=True)
class Upload:
    began: datetime
    ended: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class LocalCopy:
    """The latest try, in one boot, to copy the local disk. It is written before its command is sent."""

    boot: datetime
    uploads: tuple[Upload, ...]  # this one last; the traffic of none of them is work
    tries: int  # since the host was last used
    command: str = ""
    others_worked_at: datetime | None = None  # during the upload, when metrics cannot show it
    failure: str = ""
    address: str = ""  # only once it is verified
    size: int = 0
    fingerprint: str = ""

    @property
    def began(self) -> datetime:
        return self.uploads[-1].began

    @property
    def ended(self) -> datetime | None:
        return self.uploads[-1].ended


@dataclass(frozen=True)
class HostState:
    gpu_seen: bool = False
    warned: Warned | None = None
    stop: Stop | None = None
    retirement: Retirement | None = None
    termination: Termination | None = None
    called_off: str = ""  # why a host that is still stopped will not be terminated after all
    morning: Morning | None = None
    our_boot: datetime | None = None  # the boot that a morning start began
    unused_mornings: int = 0
    refusal: Refusal | None = None
    presence: Presence | None = None
    local_copy: LocalCopy | None = None

    @property
    def has_answered(self) -> bool:
        return self.presence is not None and self.presence.has_answered

    @property
    def current_copy(self) -> LocalCopy | None:
        """The copy, if the local disk was still the same at the latest check."""
        copy = self.local_copy
        is_same = copy and copy.address and self.presence and self.presence.local_fingerprint == copy.fingerprint
        return copy if is_same else None

    @property
    def is_stopping(self) -> bool:
        return any(step and not step.confirmed for step in (self.stop, self.termination))

    @property
    def was_terminated(self) -> bool:
        return self.termination is not None and self.termination.confirmed
