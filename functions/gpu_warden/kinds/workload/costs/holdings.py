"""Each day's holdings in the table: for each cluster, pages that grow as the day goes on."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from gpu_warden.core.chunks import chunks
from gpu_warden.core.money.daily import days_between, midnight
from gpu_warden.core.settings import Settings
from gpu_warden.store.format import Codec
from gpu_warden.store.history import KEPT_FOR
from gpu_warden.store.table import Foreign, Table

from ..model.facts import ClusterState
from ..stored import StoredHoldings
from .rules.holdings import LONGEST_STEP, Holding, updated_holdings

PAGE_SIZE = 50  # with the most labels that are kept, a page fits in an item


@dataclass(frozen=True)
class Page:
    holdings: tuple[Holding, ...]


PAGE = Codec(Page, StoredHoldings)


def store_holdings(table: Table, cluster: ClusterState, settings: Settings) -> None:
    for day in days_between(cluster.at - LONGEST_STEP, cluster.at):
        items = list(table.query(f"holdings#{day}", prefix=f"{cluster.name}#"))
        pages = [item.open(PAGE) for item in items]
        holdings = updated_holdings([holding for page in pages for holding in page.holdings], cluster, day, settings)
        for number, part in enumerate(chunks(holdings, size=PAGE_SIZE)):
            page = Page(tuple(part))
            is_new = number >= len(pages)
            if is_new or page != pages[number]:
                key = f"holdings#{day}", f"{cluster.name}#{number:05}"
                revision = 0 if is_new else items[number].revision
                table.put(*key, PAGE.encode(page), after=revision, expires=midnight(day) + KEPT_FOR)


def read_holdings(table: Table, day: date, gaps: list[str]) -> Iterator[Holding]:
    for item in table.query(f"holdings#{day}"):
        try:
            yield from item.open(PAGE).holdings
        except Foreign as why:
            gaps.append(f"On {day}, some workloads count as their nodes: {why}.")
