"""How long the snapshots of a terminated host are kept. The host's rules promise it, and the snapshots' follow it."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Protocol

from .ec2 import Snapshot


@dataclass(frozen=True, kw_only=True)
class Retention:
    terminated_at: datetime
    promised: datetime
    last_boot: datetime | None
    saved: Collection[str]  # the snapshots that its termination waited for

    def ends(self, keep: timedelta) -> datetime:
        """A longer `keep` puts the promised date off. A shorter one never brings it forward."""
        return max(self.promised, self.terminated_at + keep)

    def covers(self, snapshot: Snapshot) -> bool:
        """The date is not for the snapshots of an earlier boot, which nobody called finished."""
        return snapshot.id in self.saved or (self.last_boot is not None and snapshot.began >= self.last_boot)


class Retaining(Protocol):
    """The state of a resource that leaves snapshots behind."""

    @property
    def retention(self) -> Retention | None:
        """Without one, no timer deletes them."""
