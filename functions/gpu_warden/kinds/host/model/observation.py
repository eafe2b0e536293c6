"""Everything known about one host at one moment. Its readings are fetched only when a rule asks for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum

from gpu_warden.core.facts.ec2 import Hardware, Host, Protection, Snapshot
from gpu_warden.core.facts.membership import clusters_of
from gpu_warden.core.facts.signals import (
    EC2_PERIOD,
    Activity,
    Point,
    Series,
    Signal,
    activity_signals,
    gpu_signal,
    memory_change_signal,
)
from gpu_warden.core.observation import Observation, require
from gpu_warden.core.stopping.countdown import WARNING_LIFE
from gpu_warden.core.stopping.idleness import Quiet, Unknown, idle_since
from gpu_warden.core.tags import NEVER
from gpu_warden.core.units import HOUR, MINUTE

from .answers import Answer, NoAnswer, NotAsked, RestoreResult, SaveResult
from .next_type import NextType
from .state import HostState, SpareCards

RECENT = 15 * MINUTE
HUNG_AFTER = 30 * MINUTE
STARVED_AFTER = 2 * HOUR
EMPTY_AFTER = 2 * HOUR
EMPTY_BELOW_MB = 100  # less than any process holds on a card
MARKER_GRACE = 2 * MINUTE


class Need(Enum):
    """Each value names the field of `HostObservation` that holds the reading."""

    SAVE_RESULT = "save_result"
    RESTORE_RESULT = "restore_result"
    IS_REACHABLE = "is_reachable"
    RECENT_GPU = "recent_gpu"
    GPU = "gpu"
    MIG_MEMORY = "mig_memory"
    MEMORY_TRAFFIC = "memory_traffic"
    MEMORY_USED = "memory_used"
    ACTIVITY = "activity"
    MEMORY_TOTAL = "memory_total"
    STUCK_READINGS = "stuck_readings"
    PEAK_SINCE_BOOT = "peak_since_boot"
    PEAK_SINCE_MARKER = "peak_since_marker"
    ACTIVITY_SINCE_MARKER = "activity_since_marker"
    ANY_GPU_SERIES = "any_gpu_series"
    IS_IMPAIRED = "is_impaired"
    PROTECTION = "protection"
    ANSWER = "answer"
    ROUTE_PRICE = "route_price"
    SNAPSHOTS = "snapshots"
    HAS_SNAPSHOTS = "has_snapshots"
    LOST_COPIES = "lost_copies"
    SPARE_CARDS = "spare_cards"


@dataclass(frozen=True, kw_only=True)
class StuckReadings:
    """They cover the whole of `stop_stuck_after`, and so are read only for hosts that look stuck now."""

    gpu: Series
    memory_traffic: Series
    activity: Activity


@dataclass(frozen=True, kw_only=True)
class HostObservation(Observation[HostState]):
    host: Host
    stored_type: str = ""  # its type when its record was last written
    stored_next_type: NextType | None = None  # by its tags as they were then
    next_hourly: float | None = None  # the price of the type that it gets at its next stop
    own_hourly: float | None = None  # that of its own type, while it has borrowed another
    next_hardware: Hardware | None = None
    hardware: Hardware | None  # None: EC2 would not describe the type
    manager: str = ""  # whatever may destroy or replace it if it were stopped

    recent_gpu: Series | None = None
    gpu: Series | None = None
    mig_memory: Series | None = None  # of its fullest card, each minute
    memory_traffic: Series | None = None
    memory_used: Series | None = None  # five-minute peaks; empty if there is no need to look
    activity: Activity | None = None
    memory_total: Series | None = None  # of all cards, each minute
    stuck_readings: StuckReadings | None = None
    peak_since_boot: Series | None = None  # these two hold hourly peaks
    peak_since_marker: Series | None = None
    activity_since_marker: Activity | None = None
    any_gpu_series: bool | None = None
    is_impaired: bool | None = None  # it fails EC2's status check
    protection: Protection | None = None
    answer: Answer | NoAnswer | NotAsked | None = None
    save_result: SaveResult | None = None
    restore_result: RestoreResult | None = None
    is_reachable: bool | None = None  # through Systems Manager
    route_price: float | None = None  # dollars for each gigabyte between it and S3
    snapshots: tuple[Snapshot, ...] | None = None
    has_snapshots: bool | None = None  # after its termination, whoever keeps them now
    lost_copies: frozenset[str] | None = None  # the addresses of waiting copies that S3 no longer has
    spare_cards: SpareCards | NotAsked | None = None

    @property
    def obstacle(self) -> str:
        """Why it is never stopped, as far as that shows without a reading."""
        if self.manager:
            advice = "Scale it down there"
            if clusters := clusters_of(self.host.tags):
                advice += f". To shut the cluster down once it is done: {clusters[0].command}"
            return f"it belongs to {self.manager}, which may destroy or replace a stopped host. {advice}"
        if prepaid := self.host.prepaid:
            return f"it runs in {prepaid}, billed whether or not it runs. Use it, or release the capacity"
        if self.hardware and not self.hardware.gpus:
            return "it has no GPU"
        return ""

    def window_at(self, moment: datetime) -> timedelta:
        """How long the host must have been idle to be stopped at `moment`."""
        hours = self.policy.hours
        if not hours or hours.is_open(moment) or hours.closed_throughout(self.host.booted, moment):
            return self.policy.idle_after
        return self.policy.after_hours_idle

    @property
    def lookback(self) -> timedelta:
        """Far enough back to check the oldest warning that could hold, to see a starved GPU, and any morning's use."""
        window = HOUR if self.policy.idle_after == NEVER else self.policy.idle_after
        oldest_warning = self.policy.lead(window) + self.policy.warn_before + WARNING_LIFE
        morning = self.policy.morning_grace if self.state.our_boot == self.host.booted else STARVED_AFTER
        return max(oldest_warning, STARVED_AFTER, morning) + 10 * MINUTE

    @property
    def stuck_lookback(self) -> timedelta:
        return (self.policy.stop_stuck_after or HOUR) + self.policy.warn_before + WARNING_LIFE + HUNG_AFTER

    def gpu_quiet(self, series: Series) -> Quiet | Unknown:
        return idle_since([gpu_signal(series, self.policy.thresholds)], self.host.booted, self.now)

    def own_activity(self, activity: Activity | None = None) -> Activity:
        """Returns its activity without the periods in which we were copying its local disk."""
        activity = require(activity or self.activity, Need.ACTIVITY)
        copy = self.state.local_copy
        if not copy or copy.boot != self.host.booted:
            return activity

        def is_ours(point: Point) -> bool:
            return any(upload.began - EC2_PERIOD < point.at < (upload.ended or self.now) for upload in copy.uploads)

        def own(points: Sequence[Point]) -> list[Point]:
            return [point._replace(value=0) if is_ours(point) else point for point in points]

        return replace(activity, cpu=own(activity.cpu), network=own(activity.network), disk=own(activity.disk))

    def memory_changes(self) -> Signal:
        return memory_change_signal(require(self.memory_total, Need.MEMORY_TOTAL))

    def activity_signals(self) -> list[Signal]:
        return [*activity_signals(self.own_activity(), self.policy.thresholds), self.memory_changes()]

    def activity_quiet(self) -> Quiet | Unknown:
        return idle_since(self.activity_signals(), self.host.booted, self.now)
