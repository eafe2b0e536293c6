"""The switch that pauses the whole stack."""

from gpu_warden.core.policy import Control

from .format import Codec, StoredControl
from .table import Foreign, Table

CODEC = Codec(Control, StoredControl)


def read_control(table: Table) -> Control:
    item = table.get("control", "stack")
    try:
        return item.open(CODEC) if item else Control()
    except Foreign as why:
        return Control(paused=True, by=str(why))


def write_control(table: Table, control: Control) -> None:
    table.put("control", "stack", CODEC.encode(control))
