"""The type that a host gets at its next stop.

It is kept in a tag, because `start`, ssh and `resize` run with a person's own rights, which may not include the table.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.tags import NEXT_TYPE
from gpu_warden.core.units import iso

_WRITTEN = re.compile(r"([a-z0-9.-]+) after (\S+) on (i-\w+) (borrowed|asked) (\d{4}-\S+Z)(?: from (\S+))?")


class NextType(NamedTuple):
    type: str
    after: Sequence[str]  # what the host is until then: one type, or each that a start may give it
    host_id: str  # since tags are copied to new hosts
    is_return: bool  # to its own type, from a borrowed one. If not, its owner asked for it.
    at: datetime  # when it borrowed its present type, or else when its owner asked
    was: str = ""  # its own type, if its owner asked while it had borrowed another

    @property
    def own(self) -> str:
        """The host's own type, if its present one is borrowed."""
        return self.type if self.is_return else self.was

    def called_off(self) -> "NextType | None":
        """What is left of it without its owner's request."""
        return self._replace(type=self.own, is_return=True, was="") if self.own else None

    def __str__(self) -> str:
        cause = "borrowed" if self.is_return else "asked"
        was = f" from {self.was}" if self.was else ""
        return f"{self.type} after {'/'.join(self.after)} on {self.host_id} {cause} {iso(self.at)}{was}"


def written_next_type(host: Host) -> NextType | None:
    match = _WRITTEN.fullmatch(host.tags.get(NEXT_TYPE, ""))
    with suppress(ValueError):
        if match and match[3] == host.id:
            at = datetime.fromisoformat(match[5])
            return NextType(match[1], match[2].split("/"), host.id, match[4] == "borrowed", at, was=match[6] or "")
    return None


def next_type(host: Host) -> NextType | None:
    """Returns None also if the change has been made, or if somebody has chosen another type since."""
    written = written_next_type(host)
    return written if written and host.type in written.after else None


def own_type(host: Host) -> str:
    coming = next_type(host)
    return (coming and coming.own) or host.type


def is_borrowing(host: Host) -> bool:
    return own_type(host) != host.type
