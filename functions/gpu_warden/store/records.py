"""One record for each resource that has anything worth remembering."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Generic

from gpu_warden.core.observation import State
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource

from .format import Codec, Stored, StoredRecord
from .table import Foreign, Item, Table, damaged


@dataclass
class Loaded(Generic[State]):
    records: dict[str, Record[State]] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)  # resource: why its item cannot be opened


class Records(Generic[State]):
    """Every write is conditional on the revision read, and raises `Conflict` if another run got there first."""

    def __init__(self, table: Table, kind: str, blank: State, stored: type[Stored], prefix: str = "") -> None:
        self._table = table
        self._prefix = prefix
        self.kind = kind
        self.blank = blank
        domain: Any = Record[type(blank)]  # type: ignore[misc]
        self.codec = Codec[Record[State]](domain, StoredRecord[stored])  # type: ignore[valid-type]

    def new(self, resource: Resource) -> Record[State]:
        return Record(resource, self.blank)

    def get(self, resource_id: str) -> Record[State] | None:
        item = self._table.get(self.kind, resource_id)
        return self._open(item) if item else None

    def load(self, only: Iterable[str] | None = None) -> Loaded[State]:
        items = (
            self._table.query(self.kind, self._prefix)
            if only is None
            else (self._table.get(self.kind, resource_id) for resource_id in only)
        )
        loaded: Loaded[State] = Loaded()
        for item in filter(None, items):
            try:
                loaded.records[item.sk] = self._open(item)
            except Foreign as why:
                loaded.foreign[item.sk] = str(why)
        return loaded

    def all(self) -> list[Record[State]]:
        """Records that cannot be opened are left out."""
        return list(self.load().records.values())

    def save(self, record: Record[State], now: datetime) -> Record[State]:
        if record.is_blank(self.blank, now):
            if record.revision:
                self._table.delete(self.kind, record.resource.id, after=record.revision)
            return replace(record, revision=0)
        revision = self._table.put(self.kind, record.resource.id, self.codec.encode(record), after=record.revision)
        return replace(record, revision=revision)

    def _open(self, item: Item) -> Record[State]:
        record = item.open(self.codec)
        if record.resource.id != item.sk or not item.revision:
            raise Foreign(damaged(item.sk))
        return replace(record, revision=item.revision)
