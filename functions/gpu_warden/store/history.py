"""What was done and why, by month: one resource's entries and one period's entries are both a plain query."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from gpu_warden.core.history import Entry, Event
from gpu_warden.core.units import DAY

from .format import Codec, StoredEntry
from .table import Foreign, Table

KEPT_FOR = 800 * DAY  # two financial years and their closing
CODEC = Codec(Entry, StoredEntry)


class History:
    def __init__(self, table: Table) -> None:
        self._table = table

    def add(self, entry: Entry) -> None:
        at = entry.at.astimezone(UTC)
        key = f"{entry.resource.id}#{at:%Y-%m-%dT%H:%M:%S.%fZ}#{entry.event}"
        self._table.put(f"history#{at:%Y-%m}", key, CODEC.encode(entry), expires=at + KEPT_FOR)

    def between(self, start: datetime, end: datetime, resource_id: str = "") -> list[Entry]:
        """Oldest first. Entries of a newer format are left out."""
        prefix = f"{resource_id}#" if resource_id else ""
        entries = []
        for month in _months(max(start, end - KEPT_FOR).astimezone(UTC), end.astimezone(UTC)):
            for item in self._table.query(f"history#{month}", prefix):
                with suppress(Foreign):
                    entries.append(item.open(CODEC))
        within = (entry for entry in entries if start <= entry.at <= end)
        # A start that is dated at the very time of a stop ends that stop's savings, so it comes second.
        return sorted(within, key=lambda entry: (entry.at, entry.event is Event.STARTED))


def _months(start: datetime, end: datetime) -> Iterator[str]:
    for number in range(start.year * 12 + start.month - 1, end.year * 12 + end.month):
        yield f"{number // 12}-{number % 12 + 1:02}"
