"""The switch that pauses the whole stack."""

from dataclasses import dataclass
from datetime import datetime

from .format import Codec, StoredControl
from .table import Foreign, Table


@dataclass(frozen=True)
class Control:
    paused: bool = False
    by: str = ""
    at: datetime | None = None


CODEC = Codec(Control, StoredControl)


def read_control(table: Table) -> Control:
    item = table.get("control", "stack")
    try:
        return item.open(CODEC) if item else Control()
    except Foreign as why:
        return Control(paused=True, by=str(why))


def write_control(table: Table, control: Control) -> None:
    table.put("control", "stack", CODEC.encode(control))
