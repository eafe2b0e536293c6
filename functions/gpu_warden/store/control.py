"""The pauses of the whole stack, in one item."""

from collections.abc import Callable

from gpu_warden.core.control import Control

from .format import Codec, StoredControl
from .table import Foreign, Item, Table, retry_on_conflict

CODEC = Codec(Control, StoredControl)


def read_control(table: Table) -> Control:
    return _open(table.get("control", "stack"))


def write_control(table: Table, control: Control) -> None:
    table.put("control", "stack", CODEC.encode(control))


def change_control(table: Table, change: Callable[[Control], Control]) -> Control:
    """Returns the pauses as they were. Of two people who pause different kinds at once, neither undoes the other."""

    def update() -> Control:
        item = table.get("control", "stack")
        before = _open(item)
        if (changed := change(before)) != before:  # a damaged item has no revision, and any write may replace it
            table.put("control", "stack", CODEC.encode(changed), after=(item.revision or None) if item else 0)
        return before

    return retry_on_conflict(update)


def _open(item: Item | None) -> Control:
    try:
        return item.open(CODEC) if item else Control()
    except Foreign as why:
        return Control(paused=True, by=str(why))
