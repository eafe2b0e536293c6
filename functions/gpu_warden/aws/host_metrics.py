"""The GPU, CPU, network and disk signals of hosts, in whichever layout the CloudWatch agent publishes them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpu_warden.core.facts.signals import EC2_PERIOD, GPU_MAX_AGE, GPU_PERIOD, Activity, Dimensions, Point, Series
from gpu_warden.core.units import floor
from gpu_warden.log import log

from .account import Account
from .clients import FAILURES, describe
from .metrics import Query, Readings

UTILIZATION = "nvidia_smi_utilization_gpu"
MEMORY_TRAFFIC = "nvidia_smi_utilization_memory"
MEMORY_USED = "nvidia_smi_memory_used"

CPU_METRIC = "CPUUtilization"
NETWORK_METRICS = ("NetworkIn", "NetworkOut")
DISK_METRICS = ("EBSReadBytes", "EBSWriteBytes", "DiskReadBytes", "DiskWriteBytes")
TO_MB_PER_S = 1 / (1e6 * EC2_PERIOD.total_seconds())  # from the bytes of one period
SURELY_WORKING = 50  # percent; more cards could not make such a host idle
_LIST_SINGLY = 3  # for more hosts than this, one listing of the namespace takes fewer calls


@dataclass(frozen=True)
class Gpus:
    """A host's cards, and the series that describe them."""

    count: int
    sources: tuple[Dimensions, ...]

    def one_by_one(self) -> list["Gpus"]:
        """Returns each card alone, or nothing unless every card has a series of its own."""
        by_index = defaultdict(list)
        for source in self.sources:
            if index := dict(source).get("index"):
                by_index[index].append(source)
        return [Gpus(1, tuple(sources)) for sources in by_index.values()] if len(by_index) == self.count else []


def rollup(host_id: str) -> Dimensions:
    return (("InstanceId", host_id),)


def with_rollups(published: Mapping[str, set[Dimensions]], hosts: Iterable[str]) -> dict[str, tuple[Dimensions, ...]]:
    return {host: tuple(sorted({rollup(host), *published.get(host, ())})) for host in hosts}


def ec2_query(host: str, name: str) -> Query:
    return Query(
        namespace="AWS/EC2", name=name, dimensions=rollup(host), stat="Average" if name == CPU_METRIC else "Sum"
    )


class HostMetrics:
    def __init__(self, account: Account) -> None:
        self._metrics = account.metrics
        self._namespace = account.settings.metrics.namespace

    def find_gpu(
        self, counts: Mapping[str, int], since: datetime, now: datetime, name: str = UTILIZATION
    ) -> dict[str, Series]:
        """Try the rollup, which costs one read a host; look for other layouts only where that falls short."""
        signals = self.gpu({host: Gpus(count, (rollup(host),)) for host, count in counts.items()}, since, now, name)
        lacking = [host for host, signal in signals.items() if not signal.failed and not _is_current(signal, now)]
        try:
            listed = self.listed(lacking, name)
        except FAILURES as error:
            log.warning("Could not list GPU series: %s", describe(error))
            return signals | {host: Series(since, failed=True) for host in lacking}
        others = {host: Gpus(counts[host], sources) for host, sources in listed.items() if sources != (rollup(host),)}
        return signals | self.gpu(others, since, now, name)

    def listed(self, hosts: Collection[str], name: str = UTILIZATION) -> dict[str, tuple[Dimensions, ...]]:
        """Every such series of these hosts. The rollup is always included, since it may be too new to list."""
        found: dict[str, set[Dimensions]] = {}
        for host in hosts if len(hosts) <= _LIST_SINGLY else [None]:
            found |= self.published(host, name)
        return with_rollups(found, hosts)

    def published(self, host: str | None = None, name: str = UTILIZATION) -> dict[str, set[Dimensions]]:
        """That metric's series of the last two weeks, by host. Terminated hosts are among them."""
        found = defaultdict(set)
        for series in self._metrics.series({"InstanceId": host}, self._namespace, name):
            found[dict(series.dimensions).get("InstanceId", "")].add(series.dimensions)
        return dict(found)

    def cpu_samples(
        self, hosts: Collection[str], start: datetime, end: datetime, period: timedelta
    ) -> dict[str, Series]:
        """EC2 samples CPU use each minute of a running host, so their count shows for how much of a period it ran."""
        queries = {host: ec2_query(host, CPU_METRIC)._replace(stat="SampleCount") for host in hosts}
        return self._metrics.read_series(queries, start, end, period)

    def gpu(
        self,
        hosts: Mapping[str, Gpus],
        since: datetime,
        now: datetime,
        name: str = UTILIZATION,
        period: timedelta = GPU_PERIOD,
    ) -> dict[str, Series]:
        since = floor(since, GPU_PERIOD)
        queries = (
            self.gpu_query(name, source, stat)
            for gpus in hosts.values()
            for source in gpus.sources
            for stat in (("Maximum", "SampleCount") if needs_counting(source, gpus) else ("Maximum",))
        )
        readings = self._metrics.read(queries, since, now, period)
        if (name, period) == (UTILIZATION, GPU_PERIOD):
            readings |= self._metrics.read(self._cross_checks(hosts.values(), readings), since, now, period)
        return {host: self.merged(gpus, name, since, readings) for host, gpus in hosts.items()}

    def memory_total(self, hosts: Mapping[str, Gpus], since: datetime, now: datetime) -> dict[str, Series]:
        """What all of each host's cards hold together, in the minutes in which all of them reported."""
        since = floor(since, GPU_PERIOD)
        queries = (
            self.gpu_query(MEMORY_USED, source, stat)
            for gpus in hosts.values()
            for source in gpus.sources
            for stat in (("Average", "SampleCount") if needs_counting(source, gpus) else ("Average",))
        )
        readings = self._metrics.read(queries, since, now, GPU_PERIOD)
        return {host: self.summed(gpus, since, readings) for host, gpus in hosts.items()}

    def are_impaired(self, hosts: Collection[str], now: datetime) -> dict[str, bool]:
        """Whether each has failed EC2's status check in its last minutes. That metric comes every minute."""
        queries = {host: ec2_query(host, "StatusCheckFailed")._replace(stat="Maximum") for host in hosts}
        read = self._metrics.read_series(queries, floor(now, GPU_PERIOD) - 2 * EC2_PERIOD, now, GPU_PERIOD)
        return {host: [point.value for point in series.points[-3:]] == [1] * 3 for host, series in read.items()}

    def any_gpu_series(self, host: str) -> bool:
        names = (series.name.lower() for series in self._metrics.series({"InstanceId": host}))
        return any(word in name for name in names for word in ("gpu", "nvidia", "dcgm", "neuron"))

    def activity(self, vcpus: Mapping[str, int], since: datetime, now: datetime) -> dict[str, Activity]:
        since = floor(since, EC2_PERIOD)
        names = (CPU_METRIC, *NETWORK_METRICS, *DISK_METRICS)
        counts = {host: ec2_query(host, CPU_METRIC)._replace(stat="SampleCount") for host in vcpus}
        queries = (query for host in vcpus for query in (counts[host], *(ec2_query(host, name) for name in names)))
        readings = self._metrics.read(queries, since, now, EC2_PERIOD)

        def total(host: str, parts: Sequence[str], scale: float) -> list[Point]:
            sums: dict[datetime, float] = defaultdict(float)
            for at, value in (point for name in parts for point in readings[ec2_query(host, name)] or ()):
                sums[at] += value * scale
            return [Point(*item) for item in sorted(sums.items())]

        return {
            host: Activity(
                since,
                cpu=total(host, [CPU_METRIC], count / 100),
                network=_filled(total(host, NETWORK_METRICS, TO_MB_PER_S), readings[counts[host]]),
                disk=_filled(total(host, DISK_METRICS, TO_MB_PER_S), readings[counts[host]]),
                failed=any(readings[ec2_query(host, name)] is None for name in names),
            )
            for host, count in vcpus.items()
        }

    def gpu_query(self, name: str, source: Dimensions, stat: str) -> Query:
        return Query(namespace=self._namespace, name=name, dimensions=source, stat=stat)

    def _cross_checks(self, hosts: Iterable[Gpus], readings: Readings) -> Iterator[Query]:
        """Half the cards twice a minute look like all of them once. But a card under MIG still reports its memory."""
        for source in (source for gpus in hosts for source in gpus.sources):
            if readings.get(self.gpu_query(UTILIZATION, source, "SampleCount")):
                peaks = readings[self.gpu_query(UTILIZATION, source, "Maximum")]
                if peaks and peaks[-1].value < SURELY_WORKING:
                    yield self.gpu_query(MEMORY_USED, source, "SampleCount")

    def summed(self, gpus: Gpus, since: datetime, readings: Readings) -> Series:
        """Turns the readings of each source into the memory that the whole host holds."""
        totals: dict[datetime, float] = {}
        cards: dict[datetime, dict[str, float]] = defaultdict(dict)
        for source in gpus.sources:
            means = readings[self.gpu_query(MEMORY_USED, source, "Average")]
            counts = readings.get(self.gpu_query(MEMORY_USED, source, "SampleCount"), [])
            if means is None or counts is None:
                return Series(since, failed=True)
            if index := dict(source).get("index"):
                for at, mean in means:
                    cards[at][index] = mean
            else:
                whole = {at for at, count in counts if count % gpus.count == 0}
                totals |= {at: mean * gpus.count for at, mean in means if at in whole or gpus.count == 1}
        totals |= {at: sum(by_card.values()) for at, by_card in cards.items() if len(by_card) >= gpus.count}
        return Series(since, [Point(*item) for item in sorted(totals.items())])

    def merged(self, gpus: Gpus, name: str, since: datetime, readings: Readings) -> Series:
        """Turns the readings of each source into the peak of the host's busiest card."""
        peaks: dict[datetime, float] = {}
        cards: dict[datetime, set[str]] = defaultdict(set)
        samples: dict[tuple[datetime, tuple[str, ...]], float] = defaultdict(float)  # by minute and layout
        live = []
        for source in gpus.sources:
            points = readings[self.gpu_query(name, source, "Maximum")]
            counts = readings.get(self.gpu_query(name, source, "SampleCount"), [])
            if points is None or counts is None:
                return Series(since, sources=gpus.sources, failed=True)
            if points:
                live.append(source)
            index = dict(source).get("index")
            layout = tuple(dict(source))
            for at, value in points:
                peaks[at] = max(value, peaks.get(at, 0))
                if index is not None:
                    cards[at].add(index)
            expected = dict(readings.get(self.gpu_query(MEMORY_USED, source, "SampleCount")) or ())
            for at, count in counts:
                if count >= expected.get(at, 0):
                    samples[at, layout] += count
        # Each reading covers every card once, so a whole host gives a multiple of its cards however often it reads.
        whole = {at for (at, _), count in samples.items() if count and count % gpus.count == 0}
        whole |= {at for at, indexes in cards.items() if len(indexes) >= gpus.count}
        return Series(
            since=since,
            points=[Point(at, peak) for at, peak in sorted(peaks.items())],
            partial=peaks.keys() - whole if gpus.count > 1 else frozenset(),
            sources=tuple(live) or gpus.sources,
        )


def _filled(rates: list[Point], counts: list[Point] | None) -> list[Point]:
    """The newest period may hold only its first minutes so far, and its sum would then understate the rate."""
    if not rates or not counts or rates[-1].at < counts[-1].at:
        return rates
    so_far = counts[-1].value if rates[-1].at == counts[-1].at else 1
    return [*rates[:-1], rates[-1]._replace(value=rates[-1].value * max(count for _, count in counts) / max(1, so_far))]


def needs_counting(source: Dimensions, gpus: Gpus) -> bool:
    return gpus.count > 1 and "index" not in dict(source)


def _is_current(series: Series, now: datetime) -> bool:
    whole = (point for point in series.points[-2:] if point.at not in series.partial)
    return any(now - point.at - GPU_PERIOD <= GPU_MAX_AGE for point in whole)
