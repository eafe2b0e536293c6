"""Reading how many of each host's cards were idle."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from math import ceil

from gpu_warden.aws.account import Account
from gpu_warden.aws.host_metrics import MEMORY_USED, UTILIZATION, HostMetrics
from gpu_warden.aws.metrics import Column, Query, merged_columns
from gpu_warden.core.facts.signals import EC2_PERIOD, Dimensions
from gpu_warden.core.money.idle_cards import Readings, Rollup, Shares, by_parts, readings_of
from gpu_warden.core.money.uptime import Key, Uptime

_PEAK = ((UTILIZATION, "Maximum"),)  # these three are in the order of a `Rollup`
_SPREAD = ((UTILIZATION, "SampleCount"), (UTILIZATION, "Minimum"), (UTILIZATION, "Average"))
_MEMORY = ((MEMORY_USED, "Maximum"), (MEMORY_USED, "Minimum"), (MEMORY_USED, "Average"))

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


def card_of(source: Dimensions) -> str | None:
    return dict(source).get("index")
