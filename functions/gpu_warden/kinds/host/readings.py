"""Fetching the readings that the rules ask for, with as few calls as each allows."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from gpu_warden.aws.metrics import floor
from gpu_warden.core.ec2 import Guard
from gpu_warden.core.idleness import HUNG_AFTER, GpuSignal
from gpu_warden.core.tags import Role
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.engine.deployment import Account
from gpu_warden.engine.run import Run, log

from .metrics import MEMORY_TRAFFIC, Gpus, rollup
from .rules.observation import MARKER_GRACE, RECENT, Need, Sight


def fetch(run: Run, need: Need, sights: list[Sight], until: datetime) -> list[Sight]:
    """The sights that now have the reading."""
    readings: dict[str, Any] = {}
    if need in _IN_BULK:
        with run.isolated(need.value):
            readings = _IN_BULK[need](run.warden, sights)
    else:
        # These take a call for each host. If time runs short, stops that are due come before new warnings.
        for sight in sorted(sights, key=lambda one: (not (one.state.warned or one.state.stop), -(one.hourly or 0))):
            if run.has_time(until):
                with run.isolated(sight.host.id):
                    readings[sight.host.id] = _SINGLY[need](run.warden, sight)
        if len(readings) < len(sights) and not run.has_time(until):
            run.counts["OutOfTime"] = 1
            log.warning("Out of time for reading: %d hosts are left to the next run.", len(sights) - len(readings))
    return [replace(one, **{need.value: readings[one.host.id]}) for one in sights if one.host.id in readings]


def _gpus(sight: Sight) -> Gpus:
    sources = sight.recent_gpu.sources if sight.recent_gpu else ()
    return Gpus(max(1, sight.hardware.gpus if sight.hardware else 1), sources or (rollup(sight.host.id),))


def _by_lookback(sights: Iterable[Sight]) -> dict[timedelta, list[Sight]]:
    groups = defaultdict(list)
    for sight in sights:
        groups[sight.lookback].append(sight)
    return groups


def _recent_gpu(account: Account, sights: list[Sight]) -> dict[str, Any]:
    return account.host_metrics.find_gpu(
        {one.host.id: _gpus(one).count for one in sights}, sights[0].now - RECENT, sights[0].now
    )


def _gpu(account: Account, sights: list[Sight]) -> dict[str, Any]:
    readings: dict[str, Any] = {}
    moment = sights[0].now
    for lookback, group in _by_lookback(sights).items():
        readings |= account.host_metrics.gpu({one.host.id: _gpus(one) for one in group}, moment - lookback, moment)
    return readings


def _memory_traffic(account: Account, sights: list[Sight]) -> dict[str, Any]:
    hosts, moment = {one.host.id: _gpus(one) for one in sights}, sights[0].now
    return account.host_metrics.gpu(hosts, moment - HUNG_AFTER - 10 * MINUTE, moment, MEMORY_TRAFFIC)


def _activity(account: Account, sights: list[Sight]) -> dict[str, Any]:
    readings: dict[str, Any] = {}
    moment = sights[0].now
    for lookback, group in _by_lookback(sights).items():
        # Overstating the vCPUs of an unknown type can only keep a host up.
        vcpus = {one.host.id: one.host.vcpus or (one.hardware.vcpus if one.hardware else 1024) for one in group}
        readings |= account.host_metrics.activity(vcpus, moment - lookback, moment)
    return readings


def _snapshots(account: Account, sights: list[Sight]) -> dict[str, Any]:
    ours = account.snapshots.ours()
    return {one.host.id: tuple(snapshot for snapshot in ours if snapshot.host_id == one.host.id) for one in sights}


def _peaks_after(account: Account, sight: Sight, moment: datetime) -> GpuSignal:
    """Hourly peaks that hold nothing from before `moment`. CloudWatch rounds the start of an old query down."""
    grain = MINUTE if sight.now - moment < 14 * DAY else HOUR
    since = floor(max(moment, sight.now - 450 * DAY), grain) + grain
    return account.host_metrics.gpu({sight.host.id: _gpus(sight)}, since, sight.now, period=HOUR)[sight.host.id]


def _peak_since_marker(account: Account, sight: Sight) -> GpuSignal:
    assert sight.policy.marker
    return _peaks_after(account, sight, sight.policy.marker.at + MARKER_GRACE)


def _guard(account: Account, sight: Sight) -> Guard:
    was_denied = sight.state.refusal is not None and sight.state.refusal.action == "stop"
    return account.instances.guard(sight.host, terminable=sight.policy.role is Role.TRAINING, was_denied=was_denied)


_IN_BULK: dict[Need, Callable[[Account, list[Sight]], dict[str, Any]]] = {
    Need.RECENT_GPU: _recent_gpu,
    Need.GPU: _gpu,
    Need.MEMORY_TRAFFIC: _memory_traffic,
    Need.ACTIVITY: _activity,
    Need.SNAPSHOTS: _snapshots,
}
_SINGLY: dict[Need, Callable[[Account, Sight], Any]] = {
    Need.PEAK_SINCE_BOOT: lambda account, sight: _peaks_after(account, sight, sight.host.booted),
    Need.PEAK_SINCE_MARKER: _peak_since_marker,
    Need.ANY_GPU_SERIES: lambda account, sight: account.host_metrics.any_gpu_series(sight.host.id),
    Need.GUARD: _guard,
}
