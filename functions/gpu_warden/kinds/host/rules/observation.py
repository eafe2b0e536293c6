"""Everything known about one host at one moment.

Readings cost money, so a sight starts without them. A rule that needs one raises `Missing`; the caller fetches it,
for many hosts at once, and decides again. No rule can therefore act on a reading that nobody made.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum
from typing import TypeVar

from gpu_warden.core.ec2 import Hardware, Host, Protection, Snapshot
from gpu_warden.core.idleness import Quiet, Unknown, idle_since
from gpu_warden.core.record import latest
from gpu_warden.core.settings import Settings
from gpu_warden.core.signals import Activity, Series, Signal, activity_signals, gpu_signal
from gpu_warden.core.tags import NEVER, Policy, Role
from gpu_warden.core.units import HOUR, MINUTE

from .state import HostState

RECENT = 15 * MINUTE
HUNG_AFTER = 30 * MINUTE
STARVED_AFTER = 2 * HOUR
WARNING_LIFE = 30 * MINUTE  # after its deadline
SHORTEST_LEAD = 5 * MINUTE
MARKER_GRACE = 2 * MINUTE


class Need(Enum):
    """Each value names the field of `Sight` that holds the reading."""

    RECENT_GPU = "recent_gpu"
    GPU = "gpu"
    MEMORY_TRAFFIC = "memory_traffic"
    ACTIVITY = "activity"
    PEAK_SINCE_BOOT = "peak_since_boot"
    PEAK_SINCE_MARKER = "peak_since_marker"
    ANY_GPU_SERIES = "any_gpu_series"
    PROTECTION = "protection"
    SNAPSHOTS = "snapshots"


class Missing(Exception):
    def __init__(self, need: Need) -> None:
        self.need = need


Reading = TypeVar("Reading")


def require(reading: Reading | None, which: Need) -> Reading:
    if reading is None:
        raise Missing(which)
    return reading


@dataclass(frozen=True)
class HostObservation:
    host: Host
    hardware: Hardware | None  # None: EC2 would not describe the type
    hourly: float | None
    policy: Policy
    state: HostState
    settings: Settings
    now: datetime
    stored_snooze: datetime | None = None
    paused: bool = False

    recent_gpu: Series | None = None
    gpu: Series | None = None
    memory_traffic: Series | None = None
    activity: Activity | None = None
    peak_since_boot: Series | None = None  # these two hold hourly peaks
    peak_since_marker: Series | None = None
    any_gpu_series: bool | None = None
    protection: Protection | None = None
    snapshots: tuple[Snapshot, ...] | None = None

    @property
    def snooze_until(self) -> datetime | None:
        return latest(self.policy.snooze_until, self.stored_snooze)

    def snoozed_after(self, moment: datetime) -> bool:
        return self.snooze_until is not None and self.snooze_until > moment

    @property
    def ordinary_window(self) -> timedelta:
        section = self.settings.training if self.policy.role is Role.TRAINING else self.settings.dev
        return self.policy.idle_after or section.idle_after

    @property
    def night_window(self) -> timedelta:
        return min(self.ordinary_window, self.settings.dev.after_hours_idle)

    def window_at(self, moment: datetime) -> timedelta:
        """How long the host must have been idle to be stopped at `moment`."""
        hours = self.policy.hours
        if not hours or hours.is_open(moment) or hours.closed_throughout(self.host.booted, moment):
            return self.ordinary_window
        return self.night_window

    def lead(self, window: timedelta) -> timedelta:
        """How long it must have been idle to be warned."""
        return max(window - self.settings.warn_before, SHORTEST_LEAD)

    @property
    def lookback(self) -> timedelta:
        """Far enough back to check the oldest warning that could still hold, and to see a starved GPU."""
        window = HOUR if self.ordinary_window == NEVER else self.ordinary_window
        return max(self.lead(window) + self.settings.warn_before + WARNING_LIFE, STARVED_AFTER) + 10 * MINUTE

    def gpu_quiet(self, series: Series) -> Quiet | Unknown:
        return idle_since([gpu_signal(series, self.settings.idle)], self.host.booted, self.now)

    def activity_signals(self) -> list[Signal]:
        return activity_signals(require(self.activity, Need.ACTIVITY), self.settings.idle)

    def activity_quiet(self) -> Quiet | Unknown:
        return idle_since(self.activity_signals(), self.host.booted, self.now)
