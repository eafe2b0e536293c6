"""Timestamps about the stack as a whole: when it was installed, how far jobs are read, what was done once already."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from gpu_warden.core.units import DAY

from .format import Codec, StoredCheckpoint
from .table import Conflict, Table

INSTALLED = "installed"
TRAINING_READ = "training-read"
BATCH_READ = "batch-read"
BATCH_OLDEST = "batch-oldest"
USAGE_BEGAN = "usage-began"
USAGE_RECORDED = "usage-recorded"


@dataclass(frozen=True)
class Checkpoint:
    at: datetime


CODEC = Codec(Checkpoint, StoredCheckpoint)


def read_checkpoint(table: Table, name: str) -> datetime | None:
    item = table.get("mark", name)
    return item.open(CODEC).at if item else None


def write_checkpoint(table: Table, name: str, at: datetime) -> None:
    table.put("mark", name, CODEC.encode(Checkpoint(at)))


def write_checkpoint_once(table: Table, name: str, at: datetime) -> None:
    if not table.get("mark", name):
        with suppress(Conflict):
            table.put("mark", name, CODEC.encode(Checkpoint(at)), after=0)


def first_time(table: Table, what: str, at: datetime) -> bool:
    """True for one caller only, until the item expires two days later."""
    try:
        table.put("once", what, CODEC.encode(Checkpoint(at)), after=0, expires=at + 2 * DAY)
    except Conflict:
        return False
    return True


def was_done(table: Table, what: str) -> bool:
    return table.get("once", what) is not None


def allow_again(table: Table, what: str) -> None:
    table.delete("once", what)
