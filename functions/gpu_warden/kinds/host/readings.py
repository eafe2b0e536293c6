"""Fetching the readings that the rules ask for, with as few calls as each allows."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from gpu_warden.aws.account import Account
from gpu_warden.aws.host_metrics import MEMORY_TRAFFIC, MEMORY_USED, Gpus, HostMetrics, rollup
from gpu_warden.aws.snapshots import Snapshots
from gpu_warden.core.facts.ec2 import Snapshot
from gpu_warden.core.facts.signals import (
    EC2_PERIOD,
    Activity,
    Series,
    Signal,
    activity_signals,
    gpu_signal,
    memory_change_signal,
)
from gpu_warden.core.observation import Reading
from gpu_warden.core.resource import by_price
from gpu_warden.core.units import DAY, HOUR, MINUTE, floor
from gpu_warden.engine.run import Run
from gpu_warden.log import log

from .check.lazy import copy_bucket, host_check
from .idle.rules.mig import is_judged_by_memory, memory_signal
from .idle.rules.stuck import memory_traffic_signal
from .model.answers import NotAsked
from .model.observation import (
    EMPTY_AFTER,
    EMPTY_BELOW_MB,
    HUNG_AFTER,
    MARKER_GRACE,
    RECENT,
    HostObservation,
    Need,
    StuckReadings,
)
from .model.state import SpareCards
from .stop.power import HostPower

FIVE_MINUTE_READINGS_LAST = 62 * DAY
Observations = Mapping[str, HostObservation]  # by host
Size = TypeVar("Size")  # a host's GPUs, or its vCPUs


class HostReadings:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._metrics = account.service(HostMetrics)
        self._all_snapshots = account.service(Snapshots)
        self._not_empty_until: dict[str, datetime] = {}
        self._in_bulk: dict[Need, Callable[[Observations], Mapping[str, Any]]] = {
            Need.RECENT_GPU: self._recent_gpu,
            Need.GPU: self._gpu,
            Need.MIG_MEMORY: self._mig_memory,
            Need.IS_IMPAIRED: lambda hosts: self._metrics.are_impaired(hosts, _now(hosts)),
            Need.SPARE_CARDS: self._spare_cards,
            Need.MEMORY_TRAFFIC: self._memory_traffic,
            Need.MEMORY_USED: self._memory_used,
            Need.ACTIVITY: self._activity,
            Need.MEMORY_TOTAL: self._memory_total,
            Need.ANSWER: lambda hosts: host_check(account).ask(hosts),
            Need.IS_REACHABLE: self._is_reachable,
            Need.SNAPSHOTS: self._snapshots,
            Need.HAS_SNAPSHOTS: self._has_snapshots,
        }
        self._singly: dict[Need, Callable[[HostObservation], Any]] = {
            Need.SAVE_RESULT: lambda observation: host_check(account).save_result(observation),
            Need.RESTORE_RESULT: lambda observation: host_check(account).restore_result(observation),
            Need.ROUTE_PRICE: lambda observation: copy_bucket(account).route_price(observation.host),
            Need.LOST_COPIES: self._lost_copies,
            Need.STUCK_READINGS: self._stuck_readings,
            Need.PEAK_SINCE_BOOT: lambda observation: self._peaks_after(observation, observation.host.booted),
            Need.PEAK_SINCE_MARKER: self._peak_since_marker,
            Need.ACTIVITY_SINCE_MARKER: self._activity_since_marker,
            Need.ANY_GPU_SERIES: lambda observation: self._metrics.any_gpu_series(observation.host.id),
            Need.PROTECTION: account.service(HostPower).protection,
        }

    def fetch(self, run: Run, need: Need, lacking: Sequence[HostObservation], until: datetime) -> list[HostObservation]:
        """Returns the observations that now have the reading."""
        hosts = {observation.host.id: observation for observation in lacking}
        readings: Mapping[str, Any] = {}
        if need in (Need.ANSWER, Need.SPARE_CARDS) and not run.acting:
            readings = dict.fromkeys(hosts, NotAsked())
        elif need in self._singly:
            readings = self._one_by_one(run, need, sorted(lacking, key=_by_urgency), until)
        else:
            with run.isolated(need.value):
                readings = self._in_bulk[need](hosts)
        return [replace(hosts[host], **{need.value: readings[host]}) for host in hosts if host in readings]

    def signals(self, observation: HostObservation, *, was_stuck: bool) -> list[Signal]:
        """Reads every signal, whether or not the rules needed it. For a stuck host, its memory traffic too."""
        if not observation.hardware:
            return []
        host_id = observation.host.id
        if not observation.recent_gpu:
            sources = self._metrics.listed([host_id])[host_id]
            observation = replace(observation, recent_gpu=Series(observation.now, sources=sources))
        thresholds = observation.policy.thresholds
        if was_stuck:
            whole = self._stuck_readings(observation)
            traffic = memory_traffic_signal(observation, whole.memory_traffic)
            return [gpu_signal(whole.gpu, thresholds), traffic, *activity_signals(whole.activity, thresholds)]
        alone = {host_id: observation}
        return [
            gpu_signal(self._gpu(alone)[host_id], thresholds),
            *([memory_signal(observation)] if is_judged_by_memory(observation) else []),
            *activity_signals(self._activity(alone)[host_id], thresholds),
            memory_change_signal(self._memory_total(alone)[host_id]),
        ]

    def _one_by_one(self, run: Run, need: Need, in_order: Sequence[HostObservation], until: datetime) -> dict[str, Any]:
        readings = {}
        for done, observation in enumerate(in_order):
            if not run.has_time(until):
                run.counts["OutOfTime"] = 1
                log.warning("Out of time for reading: %d hosts are left to the next run.", len(in_order) - done)
                break
            with run.isolated(observation.host.id):
                readings[observation.host.id] = self._singly[need](observation)
        return readings

    def _recent_gpu(self, hosts: Observations) -> dict[str, Series]:
        now = _now(hosts)
        return self._metrics.find_gpu({host: _gpus(hosts[host]).count for host in hosts}, now - RECENT, now)

    def _gpu(self, hosts: Observations) -> dict[str, Series]:
        return _over_lookback(hosts, self._metrics.gpu, _gpus)

    def _mig_memory(self, hosts: Observations) -> dict[str, Series]:
        find = partial(self._metrics.find_gpu, name=MEMORY_USED)
        return _over_lookback(hosts, find, lambda observation: _gpus(observation).count)

    def _spare_cards(self, hosts: Observations) -> Mapping[str, SpareCards | NotAsked]:
        from .resize.spare_cards import SpareCardReader  # which most sweeps do not need

        return self._account.service(SpareCardReader).read(hosts)

    def _memory_total(self, hosts: Observations) -> dict[str, Series]:
        return _over_lookback(hosts, self._metrics.memory_total, _gpus)

    def _memory_traffic(self, hosts: Observations) -> dict[str, Series]:
        now = _now(hosts)
        gpus = {host: _gpus(observation) for host, observation in hosts.items()}
        return self._metrics.gpu(gpus, now - HUNG_AFTER - 10 * MINUTE, now, MEMORY_TRAFFIC)

    def _memory_used(self, hosts: Observations) -> dict[str, Series]:
        """A card that holds memory now cannot have been empty for hours until those hours have passed."""
        now = _now(hosts)
        self._not_empty_until = {host: until for host, until in self._not_empty_until.items() if now < until}
        gpus = {
            host: replace(_gpus(observation), count=1)  # the fullest card settles it, so cards need no counting
            for host, observation in hosts.items()
            if host not in self._not_empty_until or observation.gpu  # with its whole window read, it may look hung
        }
        readings = self._metrics.gpu(gpus, now - EMPTY_AFTER - RECENT, now, MEMORY_USED, period=EC2_PERIOD)
        for host, series in readings.items():
            is_empty = series.points and series.points[-1].value < EMPTY_BELOW_MB
            if not (is_empty or series.failed):
                self._not_empty_until[host] = now + EMPTY_AFTER
        return {host: readings.get(host, Series(now)) for host in hosts}

    def _activity(self, hosts: Observations) -> dict[str, Activity]:
        return _over_lookback(hosts, self._metrics.activity, _vcpus)

    def _stuck_readings(self, observation: HostObservation) -> StuckReadings:
        host_id = observation.host.id
        now = observation.now
        since = now - observation.stuck_lookback
        gpus = {host_id: _gpus(observation)}
        return StuckReadings(
            gpu=self._metrics.gpu(gpus, since, now)[host_id],
            memory_traffic=self._metrics.gpu(gpus, since, now, MEMORY_TRAFFIC)[host_id],
            activity=self._metrics.activity({host_id: _vcpus(observation)}, since, now)[host_id],
        )

    def _snapshots(self, hosts: Observations) -> dict[str, tuple[Snapshot, ...]]:
        by_host = defaultdict(list)
        for snapshot in self._all_snapshots.ours():
            by_host[snapshot.host_id].append(snapshot)
        return {host: tuple(by_host[host]) for host in hosts}

    def _peaks_after(self, observation: HostObservation, moment: datetime) -> Series:
        """Hourly peaks that hold nothing from before `moment`. CloudWatch rounds the start of an old query down."""
        now = observation.now
        host_id = observation.host.id
        grain = MINUTE if now - moment < 14 * DAY else HOUR
        since = floor(max(moment, now - 450 * DAY), grain) + grain
        return self._metrics.gpu({host_id: _gpus(observation)}, since, now, period=HOUR)[host_id]

    def _peak_since_marker(self, observation: HostObservation) -> Series:
        assert observation.policy.marker
        return self._peaks_after(observation, observation.policy.marker.at + MARKER_GRACE)

    def _activity_since_marker(self, observation: HostObservation) -> Activity:
        host_id, marker, now = observation.host.id, observation.policy.marker, observation.now
        assert marker
        since = max(marker.at, now - FIVE_MINUTE_READINGS_LAST)
        return self._metrics.activity({host_id: _vcpus(observation)}, since, now)[host_id]

    def _is_reachable(self, hosts: Observations) -> dict[str, bool]:
        """Where Systems Manager will not say, a command is tried, and its refusal gives the cause."""
        unreachable = host_check(self._account).unreachable(hosts)
        return {host: host not in unreachable or unreachable[host].was_refused for host in hosts}

    def _lost_copies(self, observation: HostObservation) -> frozenset[str]:
        addresses = (copy.address for copy in observation.state.waiting_copies)
        return frozenset(filter(copy_bucket(self._account).is_lost, addresses))

    def _has_snapshots(self, hosts: Observations) -> dict[str, bool]:
        ended = {host: observation.state.termination for host, observation in hosts.items()}
        taken = {host: set(termination.blueprint.snapshots) for host, termination in ended.items() if termination}
        existing = self._all_snapshots.existing({snapshot for ids in taken.values() for snapshot in ids})
        return {host: not ids.isdisjoint(existing) for host, ids in taken.items()}


def _by_urgency(observation: HostObservation) -> tuple[object, ...]:
    """If time runs short, stops that are due come before new warnings."""
    return not (observation.state.warned or observation.state.stop), by_price(observation.resource)


def _now(hosts: Observations) -> datetime:
    return next(iter(hosts.values())).now


def _gpus(observation: HostObservation) -> Gpus:
    sources = observation.recent_gpu.sources if observation.recent_gpu else ()
    count = observation.hardware.gpus if observation.hardware else 1
    return Gpus(count=max(1, count), sources=sources or (rollup(observation.host.id),))


def _vcpus(observation: HostObservation) -> int:
    """Overstating those of an unknown type can only keep an idle host up."""
    return observation.host.vcpus or (observation.hardware.vcpus if observation.hardware else 1024)


def _over_lookback(
    hosts: Observations,
    read: Callable[[Mapping[str, Size], datetime, datetime], dict[str, Reading]],
    size_of: Callable[[HostObservation], Size],
) -> dict[str, Reading]:
    """Hosts that look equally far back share their calls."""
    now = _now(hosts)
    groups: dict[timedelta, dict[str, Size]] = defaultdict(dict)
    for host, observation in hosts.items():
        groups[observation.lookback][host] = size_of(observation)
    readings: dict[str, Reading] = {}
    for lookback, sizes in groups.items():
        readings |= read(sizes, now - lookback, now)
    return readings
