"""The latest stops and terminations of the whole stack, in one item that every run shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from .format import Codec, StoredActions
from .table import Foreign, Table


@dataclass(frozen=True)
class Actions:
    times: Mapping[str, datetime] = field(default_factory=dict)  # each under a random key
    revision: int | None = 0  # None: the stored one is unreadable, so any write may replace it


CODEC = Codec(Actions, StoredActions)


def read_actions(table: Table) -> Actions:
    item = table.get("cap", "actions")
    if not item:
        return Actions()
    revision = item.revision or None
    try:
        return replace(item.open(CODEC), revision=revision)
    except Foreign:  # it describes five minutes only, and must not block every stop for good
        return Actions(revision=revision)


def write_actions(table: Table, actions: Actions) -> Actions:
    """Raises `Conflict` if another run has written since they were read."""
    revision = table.put("cap", "actions", CODEC.encode(actions), after=actions.revision)
    return replace(actions, revision=revision)
