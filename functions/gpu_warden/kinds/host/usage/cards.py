"""Reading how many of each host's cards were idle, and how many it used at all."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from math import ceil
from statistics import fmean

from gpu_warden.aws.account import Account
from gpu_warden.aws.host_metrics import MEMORY_USED, UTILIZATION, HostMetrics
from gpu_warden.aws.metrics import Column, Query, merged_columns
from gpu_warden.core.facts.signals import EC2_PERIOD, Dimensions
from gpu_warden.core.money.idle_cards import (
    Readings,
    Rollup,
    Shares,
    by_parts,
    fewest_cards,
    holds_next_to_nothing,
    readings_of,
)
from gpu_warden.core.money.uptime import Key, Uptime

_PEAK = ((UTILIZATION, "Maximum"),)  # these three are in the order of a `Rollup`
_SPREAD = ((UTILIZATION, "SampleCount"), (UTILIZATION, "Minimum"), (UTILIZATION, "Average"))
_MEMORY = ((MEMORY_USED, "Maximum"), (MEMORY_USED, "Minimum"), (MEMORY_USED, "Average"))
_RANGE: tuple[tuple[str, Callable[[Sequence[float]], float]], ...] = (
    ("Minimum", min),
    ("Average", fmean),
    ("Maximum", max),
)

Columns = Mapping[Query, Column | None]


class IdleCards:
    """It reads one period, card by card where the agent publishes that, and otherwise from the rollup."""

    def __init__(self, account: Account, start: datetime, end: datetime) -> None:
        self._query = account.service(HostMetrics).gpu_query
        self._limit = account.settings.idle.gpu_percent
        self._start = start
        self._periods = ceil((end - start) / EC2_PERIOD)

    def queries(self, uptimes: Sequence[Uptime], sources: Sequence[Dimensions]) -> list[Query]:
        """The uptimes and the sources are those of one host."""
        return [query for queries in self._by_source(uptimes, sources).values() for query in queries]

    def readings(
        self, uptimes: Sequence[Uptime], sources: Sequence[Dimensions], columns: Columns
    ) -> dict[Key, Readings]:
        """Each period goes by the layout that measured the most cards."""
        wanted = self._by_source(uptimes, sources)
        failed = any(columns[query] is None for queries in wanted.values() for query in queries)
        read = {source: [columns[query] or [] for query in queries] for source, queries in wanted.items()}
        layouts = list(self._layouts({source: each for source, each in read.items() if each[0]}, self._cards(uptimes)))
        readings = readings_of(self._start, map(max, zip(*layouts, strict=True)), failed)
        return {uptime.key: readings for uptime in uptimes}

    def _by_source(self, uptimes: Sequence[Uptime], sources: Sequence[Dimensions]) -> dict[Dimensions, list[Query]]:
        has_several = any(uptime.gpus > 1 for uptime in uptimes)
        memory = () if any(map(card_of, sources)) else _MEMORY  # which would be billed as one more read
        rolled_up = (*_PEAK, *_SPREAD, *memory) if has_several else _PEAK
        return {
            source: [self._query(name, source, stat) for name, stat in (_PEAK if card_of(source) else rolled_up)]
            for source in sources
        }

    def _layouts(self, read: Mapping[Dimensions, list[Column]], cards: Sequence[int]) -> Iterator[Iterator[Shares]]:
        """A resized host has a series for each card of each type."""
        by_card: dict[str, list[Column]] = defaultdict(list)
        for source, columns in read.items():
            if card := card_of(source):
                by_card[card] += columns
            else:
                yield Rollup(*columns).shares(cards, self._limit)
        if by_card:
            yield by_parts([merged_columns(columns, max) for columns in by_card.values()], cards, self._limit)

    def _cards(self, uptimes: Sequence[Uptime]) -> list[int]:
        """How many the host had in each period."""
        cards = [0] * self._periods
        for uptime in uptimes:
            first, end = ((at - self._start) / EC2_PERIOD for at in uptime.span)
            periods = slice(int(first), ceil(end))
            cards[periods] = [uptime.gpus] * len(cards[periods])
        return cards


class UsedCards:
    """How many of one host's cards worked in a period."""

    def __init__(self, account: Account, sources: Sequence[Dimensions], gpus: float, limit: float) -> None:
        self._query = account.service(HostMetrics).gpu_query
        self._sources = sources
        self._gpus = gpus
        self._limit = limit

    def queries(self) -> Iterator[Query]:
        is_rolled_up = self._gpus > 1 and not any(map(card_of, self._sources))
        wanted = (*_PEAK, *_MEMORY) if is_rolled_up else _PEAK
        return (self._query(name, source, stat) for source in self._sources for name, stat in wanted)

    def count(self, columns: Columns) -> int | None:
        def read(name: str, stat: str, sources: Iterable[Dimensions]) -> list[Column]:
            return [column for source in sources if (column := columns.get(self._query(name, source, stat)))]

        peaks = {source: highest(read(UTILIZATION, "Maximum", [source])) for source in self._sources if card_of(source)}
        cards = {source: peak for source, peak in peaks.items() if peak is not None}
        if len(set(map(card_of, cards))) >= self._gpus:
            return len({card_of(card) for card, peak in cards.items() if peak >= self._limit})
        if cards:
            return None
        lows, means, tops = (merged_columns(read(MEMORY_USED, stat, self._sources), how) for stat, how in _RANGE)
        return _cards_with_memory(self._gpus, lows, means, tops)


def _cards_with_memory(gpus: float, lows: Column, means: Column, tops: Column) -> int | None:
    """A rollup has no series for each card, but its memory shows how many were used."""
    fullest = highest([tops])
    if not fullest or not means or not holds_next_to_nothing(highest([lows]) or 0, fullest):
        return None
    periods = zip(means, tops, strict=True)
    return max(fewest_cards(gpus, mean or top, top) for mean, top in periods if top and top > fullest / 2)


def highest(columns: Iterable[Column]) -> float | None:
    return max((value for column in columns for value in set(column) if value is not None), default=None)


def card_of(source: Dimensions) -> str | None:
    return dict(source).get("index")
