"""When each meter last looked, and the long breaks between its looks."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from .format import Codec, Stored, Time
from .history import KEPT_FOR
from .table import Foreign, Table, readable


@dataclass(frozen=True, kw_only=True)
class Break:
    meter: str
    start: datetime  # the last look before it
    end: datetime | None = None  # None: that look is still the latest


class StoredBreak(Stored):
    meter: str
    start: Time
    end: Time | None = None


CODEC = Codec(Break, StoredBreak)


def last_look(table: Table, meter: str) -> datetime | None:
    item = table.get("break", meter)
    with suppress(Foreign):
        return item.open(CODEC).start if item else None
    return None


def write_look(table: Table, meter: str, at: datetime) -> None:
    table.put("break", meter, CODEC.encode(Break(meter=meter, start=at)))


def write_break(table: Table, meter: str, start: datetime, end: datetime) -> None:
    data = CODEC.encode(Break(meter=meter, start=start, end=end))
    table.put("break", f"{meter}#{start:%Y-%m-%dT%H:%M}", data, expires=end + KEPT_FOR)


def read_breaks(table: Table) -> list[Break]:
    return [one for _, one in readable(table.query("break"), CODEC)]
