"""What is stored about a host."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum

from gpu_warden.core.decision import Refusal
from gpu_warden.core.facts.ec2 import Retention
from gpu_warden.core.history import Evidence
from gpu_warden.core.stopping.countdown import Warned
from gpu_warden.core.stopping.own_stop import OwnStop

WORKED_ON = "worked_after_marker"  # a key of the evidence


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


@dataclass(frozen=True, kw_only=True)
class Stop(OwnStop):
    boot: datetime
    cause: StopCause
    evidence: Evidence = field(default_factory=dict)
    was_public: bool = False  # it had a public address that goes with the stop

    def shown_in_history(self) -> Evidence:
        return self.evidence


@dataclass(frozen=True)
class Retirement:
    """A pending termination."""

    since: datetime  # only snapshots begun from then on hold the disks' final contents
    cause: StopCause
    boot: datetime
    while_running: bool = False  # one-time Spot cannot stop first
    noticed_at: datetime | None = None  # when Slack accepted the message that announces it
    notice_due: datetime | None = None  # the date that the notice was given for
    notice_terms: str = ""  # the settings that it described
    watched_at: datetime | None = None  # while running: when it was last seen quiet, waiting for its snapshots
    type: str = ""  # the host's, when this began
    worked_on: bool = False  # after its marker, so the marker does not speak for all that its disks hold


@dataclass(frozen=True)
class SavedVolume:
    device: str
    snapshot: str
    is_root: bool
    type: str = "gp3"
    iops: int | None = None
    throughput: int | None = None
    dies_with_host: bool = True


@dataclass(frozen=True)
class Blueprint:
    """Enough to launch the host again. What was not recorded is closed."""

    volumes: tuple[SavedVolume, ...]
    architecture: str
    subnet: str = ""
    security_groups: tuple[str, ...] = ()
    instance_profile: str = ""
    key_name: str = ""
    boot_mode: str = ""
    hop_limit: int = 2
    surviving_volumes: tuple[str, ...] = ()
    public_address: bool = False
    ipv6_addresses: int = 0
    source_dest_check: bool = True
    metadata: bool = False
    metadata_ipv6: bool = False
    metadata_tags: bool = False
    tenancy: str = ""  # empty if an earlier release did not record it
    enclave: bool = False
    tpm: str = ""
    sev_snp: bool = False
    unthreaded_cores: int = 0  # its cores, if hyper-threading was off
    uefi_data: str = ""  # with the keys of Secure Boot

    @property
    def snapshots(self) -> list[str]:
        return [volume.snapshot for volume in self.volumes]


@dataclass(frozen=True, kw_only=True)
class SavedCopy:
    """A copy of the local disk that is in S3."""

    address: str
    size: int
    made: datetime
    boot: datetime  # whose disk it holds
    route_price: float = 0  # dollars for each gigabyte between the host and S3
    done_at: datetime | None = None  # when it was put back or replaced. Until then, no timer deletes it.
    on_disk_in: datetime | None = None  # the boot whose disk had its files last, unless we ended that boot

    @property
    def has_been_back(self) -> bool:
        """Whether it was put back once and waits again, or will if somebody else stops the host."""
        return self.on_disk_in not in (None, self.boot)

    @staticmethod
    def is_address_of(host_id: str, address: str) -> bool:
        return address.split("/")[-2:-1] == [host_id]


@dataclass(frozen=True)
class Termination:
    at: datetime
    reason: str
    blueprint: Blueprint
    confirmed: bool = False
    copies: tuple[SavedCopy, ...] = ()  # those that `restore` hands to the new host
    kept_until: datetime | None = None  # the date promised for its snapshots. Without one, no timer deletes them.
    boot: datetime | None = None  # the host's last. That date is not for the snapshots of an earlier one.


@dataclass(frozen=True)
class Morning:
    """Our tries at starting it since one opening of its hours, or since one click on Slack's Start."""

    opening: datetime
    tries: int
    asked_at: datetime
    asked_by: str = ""  # empty if its hours asked


@dataclass(frozen=True)
class SpareCards:
    """What the latest reading of a week showed of a host with several cards."""

    read_at: datetime
    type: str  # the host's
    used: int = 0
    smaller: str = ""  # the type that would do. Empty if none would, or if that is unknown.
    smaller_hourly: float = 0
    undone_by: str = ""  # a sentence about the tool that would undo a resize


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
    local_cache_bytes: int = 0  # of those
    local_fingerprint: str = ""
    local_unknown: str = ""  # why `local_bytes` or `local_fingerprint` is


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
    failure_code: str = ""  # a `Fault`
    address: str = ""  # only once it is verified
    size: int = 0
    fingerprint: str = ""
    route_price: float = 0
    dollars: float = 0  # what its transfer cost

    @property
    def began(self) -> datetime:
        return self.uploads[-1].began

    @property
    def ended(self) -> datetime | None:
        return self.uploads[-1].ended


@dataclass(frozen=True, kw_only=True)
class PutBack:
    """The latest try, in one boot, to put its copies back. It is written before its command is sent."""

    boot: datetime
    tries: int
    began: datetime
    command: str = ""
    ended: datetime | None = None
    failure: str = ""
    failure_code: str = ""  # a `Fault`
    dollars: float = 0  # what its transfer cost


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
    copies: tuple[SavedCopy, ...] = ()
    put_back: PutBack | None = None
    quick_restarts: int = 0  # in a row: each soon after our stop, and followed by no use
    is_reverted: bool = False  # so it is not stopped again
    spare_cards: SpareCards | None = None

    @property
    def local_bytes_to_keep(self) -> int:
        """What its local disk would have to hold after a start, as far as that is known."""
        presence = self.presence
        on_disk = presence.local_bytes - presence.local_cache_bytes if presence and presence.local_bytes else 0
        return max(on_disk, sum(copy.size for copy in self.waiting_copies))

    @property
    def waiting_copies(self) -> tuple[SavedCopy, ...]:
        return tuple(copy for copy in self.copies if not copy.done_at)

    @property
    def retention(self) -> Retention | None:
        ended = self.termination
        if not (ended and ended.confirmed and ended.kept_until):
            return None
        saved = ended.blueprint.snapshots
        return Retention(terminated_at=ended.at, promised=ended.kept_until, last_boot=ended.boot, saved=saved)

    @property
    def expiring_copies(self) -> tuple[SavedCopy, ...]:
        """These copies are deleted with its snapshots. A success says nothing about the files of an earlier boot."""
        ended = self.termination
        return tuple(copy for copy in self.waiting_copies if ended and ended.kept_until and copy.boot == ended.boot)

    def copies_to_put_back(self, boot: datetime) -> tuple[SavedCopy, ...]:
        """These include the copies that were back in an earlier boot, which somebody else's stop ended."""
        lacking = (copy for copy in self.copies if not copy.done_at or copy.on_disk_in not in (None, boot))
        return tuple(copy for copy in lacking if copy.boot != boot)

    def copies_off_the_disk(self, boot: datetime) -> tuple[SavedCopy, ...]:
        """Returns the copies as they are once a later copy or our own stop has dealt with this boot's disk."""
        return tuple(replace(copy, on_disk_in=None) if copy.on_disk_in == boot else copy for copy in self.copies)

    def with_only_its_copies(self) -> "HostState":
        """Copies outlast an opt-out and a termination, and so does an upload whose end is still to be read."""
        upload = self.local_copy if self.local_copy and not self.local_copy.ended else None
        return HostState(copies=self.copies, local_copy=upload)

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
    def was_terminated(self) -> bool:
        return self.termination is not None and self.termination.confirmed
