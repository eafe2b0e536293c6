"""A simulated EC2 instance: what it does over time, and what was done to it."""

from bisect import bisect_right, insort
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from gpu_warden.aws.clients import as_tags
from gpu_warden.clock import now

from ..base import Json, minute_of
from ..catalog import MODELS


@dataclass(frozen=True)
class Load:
    gpu: float | tuple[float | None, ...] | None = 0  # percent, for all cards or for each; None: no sample is sent
    cores: float | None = 0.05
    network: float = 0.002  # MB/s
    disk: float = 0.01
    memory_traffic: float | None = None  # percent; by default it follows the GPU
    memory_mb: float | tuple[float, ...] | None = None
    is_impaired: bool = False  # it fails EC2's status check

    def card(self, index: int) -> float | None:
        return self.gpu[index] if isinstance(self.gpu, tuple) else self.gpu


IDLE = Load()
TRAINING = Load(gpu=90, cores=2.5, network=1.5, disk=6)
SUBNET = "subnet-0a1b2c3d"
ZONE = "us-east-1a"
Layout = Literal["rollup", "per-gpu", "none"]


@dataclass
class Copy:
    """A copy of a local disk, as its host remembers it."""

    address: str
    boot: str
    size: int
    files: frozenset[str]
    edits: int
    made: datetime = field(default_factory=now)
    done_at: datetime | None = None
    was_put_back: bool = False
    is_given_up: bool = False


@dataclass
class Inside:
    """What our documents find on a host that Systems Manager manages."""

    typed_at: datetime | None = None
    busy: tuple[str, ...] = ()
    locks: tuple[str, ...] = ()
    connections: int = 0
    local_bytes: int = 0
    cache_bytes: int = 0  # of those
    local_edits: int = 0  # counts changes that leave its size as it is
    files: frozenset[str] = frozenset()  # for tests that follow single files
    copies: list[Copy] = field(default_factory=list)  # on its root volume, the newest last
    unseen: tuple[str, ...] = ()
    has_too_many_files: bool = False
    ping: str = "Online"
    hangs: bool = False
    prints: str | None = None  # instead of an answer
    save_minutes: int = 20
    save_error: str = ""
    restore_minutes: int = 8
    restore_error: str = ""
    error_code: str = ""  # of either error
    kept_both: str = ""
    rollout_error: str = ""

    @property
    def fingerprint(self) -> str:
        return f"{self.local_bytes - self.cache_bytes:x}{self.local_edits:04x}"

    def erase(self) -> None:
        self.local_bytes = self.cache_bytes = self.local_edits = 0
        self.files = frozenset()


@dataclass(eq=False)
class Machine:
    id: str
    type: str
    tags: dict[str, str]
    launched: datetime
    layout: Layout = "rollup"
    has_mig: bool = False  # its cards are split, and report only their memory
    spot: Literal["", "one-time", "persistent"] = ""
    stop_protected: bool = False
    termination_protected: bool = False
    falls_back: bool = False  # a start is accepted and then fails, as it does without access to a KMS key
    more: Json = field(default_factory=dict)  # added to its description
    volumes: dict[str, bool] = field(default_factory=lambda: {"/dev/xvda": True, "/dev/sdf": True})  # deleted with it?
    inside: Inside | None = field(default_factory=Inside)  # None: Systems Manager does not manage it
    uploads: list[range] = field(default_factory=list)  # the minutes in which it copied or restored its local disk
    state: str = "running"
    cause: str = ""
    spot_cancelled: bool = False
    changes: list[tuple[datetime, str, str]] = field(default_factory=list)  # when, the new state, and by whom
    _loads: list[tuple[int, Load]] = field(default_factory=lambda: [(0, IDLE)])

    def work(self, load: Load, since: datetime) -> None:
        insort(self._loads, (minute_of(since), load), key=lambda step: step[0])

    def load(self, minute: int) -> Load | None:
        """Returns None while it is down."""
        state = "running" if minute >= minute_of(self.launched) else ""
        for at, new, _ in self.changes:
            state = new if minute_of(at) <= minute else state
        if state != "running":
            return None
        load = self.own_load(minute)
        if any(minute in upload for upload in self.uploads):
            return replace(load, cores=(load.cores or 0) + 2, network=load.network + 40, disk=load.disk + 40)
        return load

    def turns(self) -> list[int]:
        """Returns every minute in which `load` may differ from that of the minute before."""
        powered = (minute_of(at) for at in (self.launched, *(at for at, _, _ in self.changes)))
        copying = (minute for upload in self.uploads for minute in (upload.start, upload.stop))
        return [*powered, *copying, *(minute for minute, _ in self._loads)]

    def own_load(self, minute: int) -> Load:
        """Leaves out the copying of its local disk."""
        return self._loads[bisect_right(self._loads, minute, key=lambda step: step[0]) - 1][1]

    def become(self, state: str, at: datetime, by: str = "someone") -> None:
        self.state = state
        if self.inside and state != "running":
            self.inside.erase()
        self.cause = "" if state == "running" else "Client.UserInitiatedShutdown"
        self.changes.append((at, state, by))

    def times(self, state: str, by: str = "api") -> list[datetime]:
        return [at for at, new, who in self.changes if (new, who) == (state, by)]

    @property
    def booted(self) -> datetime:
        return max([self.launched, *(at for at, state, _ in self.changes if state == "running")])

    def volume_id(self, device: str) -> str:
        return f"vol-{list(self.volumes).index(device):x}{self.id[3:]}"

    def describe(self) -> Json:
        attached = {"AttachTime": self.launched}
        described: Json = {
            "InstanceId": self.id,
            "InstanceType": self.type,
            "State": {"Name": self.state},
            "LaunchTime": self.booted,
            "Tags": as_tags(self.tags),
            "Architecture": "x86_64",
            "CpuOptions": {"CoreCount": MODELS[self.type].vcpus // 2, "ThreadsPerCore": 2},
            "Placement": {"AvailabilityZone": ZONE, "Tenancy": "default"},
            "PrivateIpAddress": f"10.0.0.{int(self.id[-2:], 16)}",
            "SubnetId": SUBNET,
            "VpcId": "vpc-0a1b2c3d",
            "SecurityGroups": [{"GroupId": "sg-0a1b2c3d"}],
            "RootDeviceName": "/dev/xvda",
            "BlockDeviceMappings": [
                {
                    "DeviceName": device,
                    "Ebs": {"VolumeId": self.volume_id(device), "DeleteOnTermination": dies} | attached,
                }
                for device, dies in self.volumes.items()
            ],
        }
        if self.spot:
            described |= {"InstanceLifecycle": "spot", "SpotInstanceRequestId": f"sir-{self.id[2:]}"}
        if self.cause:
            described["StateReason"] = {"Code": self.cause, "Message": self.cause}
            described["StateTransitionReason"] = f"User initiated ({self.changes[-1][0]:%Y-%m-%d %H:%M:%S} GMT)"
        return described | self.more
