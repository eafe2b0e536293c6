"""What was done to a resource, and why."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from .resource import Resource

Evidence = Mapping[str, int | float | str | None]

# In the evidence of a stop that AWS accepted. The entry is written again without it once the resource is seen stopped.
NOT_YET_SEEN = {"seen_stopped": "no"}
FOR_HOURS = {"for_hours": "yes"}  # in the evidence of a start that we made for its working hours
CONTINUED = {"continued": "yes"}  # in the evidence of a would-be stop that only carries on the one before it


class Event(StrEnum):
    WARNED = "warned"
    CANCELLED = "cancelled"
    STOPPED = "stopped"
    STARTED = "started"
    NOTICE_GIVEN = "notice-given"
    SNAPSHOTTED = "snapshotted"
    TERMINATED = "terminated"
    GONE = "gone"
    SNAPSHOT_DELETED = "snapshot-deleted"
    COPIED = "copied"  # these four are about the copies of a local disk
    PUT_BACK = "put-back"
    COPY_FAILED = "copy-failed"
    COPY_DELETED = "copy-deleted"
    RESIZED = "resized"
    MANAGED = "managed"
    RELEASED = "released"
    SCALED = "scaled"
    SNOOZED = "snoozed"
    ASKED = "asked"
    RESTORED = "restored"
    INTERRUPTED = "interrupted"  # by AWS, which took a Spot instance back
    WOULD_STOP = "would-stop"  # these two only under watch or a dry run
    WOULD_RUN = "would-run"


@dataclass(frozen=True)
class Entry:
    """One line of history. Resource, time and event are its key, so writing it twice is harmless."""

    at: datetime
    event: Event
    resource: Resource
    reason: str
    evidence: Evidence = field(default_factory=dict)

    @property
    def is_unseen(self) -> bool:
        return NOT_YET_SEEN.items() <= self.evidence.items()

    @property
    def is_continued(self) -> bool:
        return CONTINUED.items() <= self.evidence.items()
