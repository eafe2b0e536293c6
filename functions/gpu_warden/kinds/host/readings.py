"""Fetching the readings that the rules ask for, with as few calls as each allows."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from gpu_warden.aws.metrics import floor
from gpu_warden.core.ec2 import Protection
from gpu_warden.core.signals import Series
from gpu_warden.core.tags import Role
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.engine.deployment import Account
from gpu_warden.engine.run import Run, log

from .metrics import MEMORY_TRAFFIC, Gpus, rollup
from .rules.observation import HUNG_AFTER, MARKER_GRACE, RECENT, HostObservation, Need


def fetch(run: Run, need: Need, observations: list[HostObservation], until: datetime) -> list[HostObservation]:
    """The sights that now have the reading."""
    readings: dict[str, Any] = {}
    if need in _IN_BULK:
        with run.isolated(need.value):
            readings = _IN_BULK[need](run.deployment, observations)
    else:
        # These take a call for each host. If time runs short, stops that are due come before new warnings.
        for observation in sorted(
            observations, key=lambda one: (not (one.state.warned or one.state.stop), -(one.hourly or 0))
        ):
            if run.has_time(until):
                with run.isolated(observation.host.id):
                    readings[observation.host.id] = _SINGLY[need](run.deployment, observation)
        if len(readings) < len(observations) and not run.has_time(until):
            run.counts["OutOfTime"] = 1
            log.warning(
                "Out of time for reading: %d hosts are left to the next run.", len(observations) - len(readings)
            )
    return [replace(one, **{need.value: readings[one.host.id]}) for one in observations if one.host.id in readings]


def _gpus(observation: HostObservation) -> Gpus:
    sources = observation.recent_gpu.sources if observation.recent_gpu else ()
    return Gpus(
        max(1, observation.hardware.gpus if observation.hardware else 1), sources or (rollup(observation.host.id),)
    )


def _by_lookback(observations: Iterable[HostObservation]) -> dict[timedelta, list[HostObservation]]:
    groups = defaultdict(list)
    for observation in observations:
        groups[observation.lookback].append(observation)
    return groups


def _recent_gpu(account: Account, observations: list[HostObservation]) -> dict[str, Any]:
    return account.host_metrics.find_gpu(
        {one.host.id: _gpus(one).count for one in observations}, observations[0].now - RECENT, observations[0].now
    )


def _gpu(account: Account, observations: list[HostObservation]) -> dict[str, Any]:
    readings: dict[str, Any] = {}
    moment = observations[0].now
    for lookback, group in _by_lookback(observations).items():
        readings |= account.host_metrics.gpu({one.host.id: _gpus(one) for one in group}, moment - lookback, moment)
    return readings


def _memory_traffic(account: Account, observations: list[HostObservation]) -> dict[str, Any]:
    hosts, moment = {one.host.id: _gpus(one) for one in observations}, observations[0].now
    return account.host_metrics.gpu(hosts, moment - HUNG_AFTER - 10 * MINUTE, moment, MEMORY_TRAFFIC)


def _activity(account: Account, observations: list[HostObservation]) -> dict[str, Any]:
    readings: dict[str, Any] = {}
    moment = observations[0].now
    for lookback, group in _by_lookback(observations).items():
        # Overstating the vCPUs of an unknown type can only keep a host up.
        vcpus = {one.host.id: one.host.vcpus or (one.hardware.vcpus if one.hardware else 1024) for one in group}
        readings |= account.host_metrics.activity(vcpus, moment - lookback, moment)
    return readings


def _snapshots(account: Account, observations: list[HostObservation]) -> dict[str, Any]:
    ours = account.snapshots.ours()
    return {
        one.host.id: tuple(snapshot for snapshot in ours if snapshot.host_id == one.host.id) for one in observations
    }


def _peaks_after(account: Account, observation: HostObservation, moment: datetime) -> Series:
    """Hourly peaks that hold nothing from before `moment`. CloudWatch rounds the start of an old query down."""
    grain = MINUTE if observation.now - moment < 14 * DAY else HOUR
    since = floor(max(moment, observation.now - 450 * DAY), grain) + grain
    return account.host_metrics.gpu({observation.host.id: _gpus(observation)}, since, observation.now, period=HOUR)[
        observation.host.id
    ]


def _peak_since_marker(account: Account, observation: HostObservation) -> Series:
    assert observation.policy.marker
    return _peaks_after(account, observation, observation.policy.marker.at + MARKER_GRACE)


def _guard(account: Account, observation: HostObservation) -> Protection:
    was_denied = observation.state.refusal is not None and observation.state.refusal.action == "stop"
    return account.instances.protection(
        observation.host, terminable=observation.policy.role is Role.TRAINING, was_denied=was_denied
    )


_IN_BULK: dict[Need, Callable[[Account, list[HostObservation]], dict[str, Any]]] = {
    Need.RECENT_GPU: _recent_gpu,
    Need.GPU: _gpu,
    Need.MEMORY_TRAFFIC: _memory_traffic,
    Need.ACTIVITY: _activity,
    Need.SNAPSHOTS: _snapshots,
}
_SINGLY: dict[Need, Callable[[Account, HostObservation], Any]] = {
    Need.PEAK_SINCE_BOOT: lambda account, observation: _peaks_after(account, observation, observation.host.booted),
    Need.PEAK_SINCE_MARKER: _peak_since_marker,
    Need.ANY_GPU_SERIES: lambda account, observation: account.host_metrics.any_gpu_series(observation.host.id),
    Need.PROTECTION: _guard,
}
