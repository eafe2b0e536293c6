"""Reading hosts' pasts from CloudWatch. A signal is read only for the hosts whose stops it could change."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import compress, pairwise
from math import ceil
from operator import ne
from typing import NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.aws.host_metrics import (
    CPU_METRIC,
    DISK_METRICS,
    MEMORY_USED,
    NETWORK_METRICS,
    TO_MB_PER_S,
    UTILIZATION,
    Gpus,
    HostMetrics,
    ec2_query,
    needs_counting,
)
from gpu_warden.aws.metrics import Column, Query, Readings
from gpu_warden.core.facts.signals import EC2_PERIOD, GPU_PERIOD, Activity, Point
from gpu_warden.core.units import MINUTE, floor

from .model.past import (
    BUSY,
    EC2_MINUTES,
    NONE,
    QUIET,
    Past,
    Spell,
    Vetoes,
    gpu_marks,
    idle_card_marks,
    idle_spells,
    memory_changes,
    vetoes_of,
)

Row = tuple[float | None, ...]  # one minute of several columns


class Wanted(NamedTuple):
    gpus: Gpus
    vcpus: int
    activity: Activity | None = None  # if it has been read already


class NoPast(StrEnum):
    """Why a host cannot be replayed."""

    NO_METRICS = "no GPU metrics"
    NO_TYPE = "instance type unknown"
    UNREADABLE = "metrics could not be read"


class PastReader:
    """Reads one period for a few hosts, which share their calls. It holds all that it reads, so use it once."""

    def __init__(self, account: Account, start: datetime, end: datetime) -> None:
        self._account = account
        self._metrics = account.service(HostMetrics)
        self._limits = account.settings.idle
        self._start = floor(start, EC2_PERIOD)
        self._end = end
        self._length = ceil((end - self._start) / MINUTE)
        self._columns: dict[Query, Column] = {}
        self._failed: set[str] = set()

    def read(self, hosts: Mapping[str, Wanted]) -> dict[str, Past | NoPast]:
        self._fetch({host: self._each(wanted.gpus, UTILIZATION, "Maximum") for host, wanted in hosts.items()})
        live = {host: wanted._replace(gpus=gpus) for host, wanted in hosts.items() if (gpus := self._live(wanted.gpus))}
        self._fetch({host: self._counts(wanted.gpus) for host, wanted in live.items() if self._has_lull(wanted.gpus)})
        marks = {host: self._gpu_marks(wanted.gpus) for host, wanted in live.items()}
        quiet = {host: wanted for host, wanted in live.items() if QUIET in marks[host][0]}
        names = CPU_METRIC, *NETWORK_METRICS, *DISK_METRICS
        unread = (host for host, wanted in quiet.items() if not wanted.activity)
        self._fetch({host: [ec2_query(host, name) for name in names] for host in unread}, EC2_PERIOD)
        self._fetch({host: self._each(wanted.gpus, MEMORY_USED, "Average") for host, wanted in quiet.items()})
        self._failed |= {host for host, wanted in quiet.items() if wanted.activity and wanted.activity.failed}
        found = {host: self._past(host, wanted, *marks[host]) for host, wanted in live.items()}
        return {
            host: NoPast.UNREADABLE if host in self._failed else found.get(host, NoPast.NO_METRICS) for host in hosts
        }

    def _fetch(self, queries: Mapping[str, Sequence[Query]], period: timedelta = GPU_PERIOD) -> None:
        every = (query for wanted in queries.values() for query in wanted)
        columns = self._account.metrics.read_columns(every, self._start, self._end, period)
        self._failed |= {host for host, wanted in queries.items() if any(columns[query] is None for query in wanted)}
        self._columns |= {query: column for query, column in columns.items() if column}

    def _each(self, gpus: Gpus, name: str, stat: str) -> list[Query]:
        return [self._metrics.gpu_query(name, source, stat) for source in gpus.sources]

    def _counts(self, gpus: Gpus, names: Sequence[str] = (UTILIZATION, MEMORY_USED)) -> list[Query]:
        counted = (source for source in gpus.sources if needs_counting(source, gpus))
        return [self._metrics.gpu_query(name, source, "SampleCount") for source in counted for name in names]

    def _live(self, gpus: Gpus) -> Gpus | None:
        """Keeps the sources that have readings in this period."""
        peaks = self._each(gpus, UTILIZATION, "Maximum")
        sources = tuple(query.dimensions for query in peaks if query in self._columns)
        return Gpus(gpus.count, sources) if sources else None

    def _has_lull(self, gpus: Gpus) -> bool:
        """Whether a series that covers several cards was ever quiet. Only then does it matter which reported."""
        shared = (query for query in self._each(gpus, UTILIZATION, "Maximum") if needs_counting(query.dimensions, gpus))
        return any(QUIET in _marked(self._columns[query], self._limits.gpu_percent) for query in shared)

    def _gpu_marks(self, gpus: Gpus) -> tuple[bytes, bytes]:
        """Returns its GPU marks and its idle cards. The sweep's own code merges each distinct minute, once."""
        limit = self._limits.gpu_percent
        peaks = self._each(gpus, UTILIZATION, "Maximum")
        counts = [query for query in self._counts(gpus) if query in self._columns]
        levels = ([peak and limit * (peak >= limit) for peak in self._columns[query]] for query in peaks)
        rows = list(zip(*levels, *(self._columns[query] for query in counts), strict=True))
        distinct = {row: self._start + number * MINUTE for number, row in enumerate(dict.fromkeys(rows))}
        readings = _readings([*peaks, *counts], distinct.values(), distinct)
        series = self._metrics.merged(gpus, UTILIZATION, self._start, readings)
        idle = self._idle_cards(gpus, readings) or dict(idle_card_marks(series, gpus.count, self._limits))

        def spread(marks: Mapping[datetime, int]) -> bytes:
            return bytes(map({row: marks.get(at, NONE) for row, at in distinct.items()}.__getitem__, rows))

        return spread(dict(gpu_marks(series, self._limits))), spread(idle)

    def _idle_cards(self, gpus: Gpus, readings: Readings) -> dict[datetime, int]:
        idle: dict[datetime, int] = {}
        for card in gpus.one_by_one():
            for at, peak in self._metrics.merged(card, UTILIZATION, self._start, readings).points:
                idle[at] = idle.get(at, 1) + (peak < self._limits.gpu_percent)
        return idle

    def _past(self, host: str, wanted: Wanted, gpu: bytes, idle_cards: bytes) -> Past:
        vetoes = self._vetoes(host, wanted)
        spells = idle_spells(gpu, vetoes)
        return Past(
            start=self._start,
            gpus=wanted.gpus.count,
            gpu=gpu,
            vetoes=vetoes,
            spells=spells,
            memory=self._memory(wanted.gpus, spells),
            idle_cards=idle_cards,
            sees_each_card=wanted.gpus.count == 1 or bool(wanted.gpus.one_by_one()),
        )

    def _vetoes(self, host: str, wanted: Wanted) -> Vetoes:
        if wanted.activity:
            return vetoes_of(wanted.activity, self._limits, self._start, self._length)

        def marks(names: Sequence[str], scale: float, limit: float) -> bytes:
            minutes = bytearray(self._length)
            if columns := [column for name in names if (column := self._columns.get(ec2_query(host, name)))]:
                minutes[::EC2_MINUTES] = _marked(_summed(columns, scale), limit)
            return bytes(minutes)

        return Vetoes(
            cpu=marks([CPU_METRIC], wanted.vcpus / 100, self._limits.cpu_cores),
            network=marks(NETWORK_METRICS, TO_MB_PER_S, self._limits.network_mb_per_s),
            disk=marks(DISK_METRICS, TO_MB_PER_S, self._limits.disk_mb_per_s),
        )

    def _memory(self, gpus: Gpus, spells: Sequence[Spell]) -> bytes:
        """Marks only the spells, and adds up the cards only where one of them has changed."""
        wanted = [*self._each(gpus, MEMORY_USED, "Average"), *self._counts(gpus, [MEMORY_USED])]
        columns = {query: self._columns[query] for query in wanted if query in self._columns}
        steady = {self._start + run.start * MINUTE: run for run in _steady_runs([*columns.values()], spells)}
        rows = [tuple(column[run.start] for column in columns.values()) for run in steady.values()]
        readings: Readings = {query: [] for query in wanted}
        readings |= _readings([*columns], steady, rows)
        totals = self._metrics.summed(gpus, self._start, readings).points
        minutes = bytearray(self._length)
        for run in (steady[at] for at, _ in totals):
            minutes[run.start : run.stop] = bytes([QUIET]) * len(run)
        for at in memory_changes(totals):
            minutes[steady[at].start] = BUSY
        return bytes(minutes)


def _steady_runs(columns: Sequence[Column], spells: Sequence[Spell]) -> Iterator[range]:
    """Cuts each spell, with the period before it, wherever a column changes."""
    done = 0
    for spell in spells:
        first = max(done, spell.first - EC2_MINUTES)
        done = spell.end
        cuts = {first, done}
        for values in (column[first:done] for column in columns):
            cuts.update(compress(range(first + 1, done), map(ne, values, values[1:])))
        yield from (range(*ends) for ends in pairwise(sorted(cuts)))


def _readings(queries: Sequence[Query], moments: Iterable[datetime], rows: Iterable[Row]) -> Readings:
    timed = list(zip(moments, rows, strict=True))
    return {
        query: [Point(at, value) for at, row in timed if (value := row[number]) is not None]
        for number, query in enumerate(queries)
    }


def _summed(columns: Sequence[Column], scale: float) -> Column:
    totals = [value and value * scale for value in columns[0]]
    for column in columns[1:]:
        pairs = zip(totals, column, strict=True)
        totals = [total if value is None else (total or 0) + value * scale for total, value in pairs]
    return totals


def _marked(column: Column, limit: float) -> bytes:
    return bytes([NONE if value is None else BUSY if value >= limit else QUIET for value in column])
