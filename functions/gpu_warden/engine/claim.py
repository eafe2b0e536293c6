"""One resource during one run: its stored record, and the decision that is still to be written into it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from gpu_warden.aws.clients import log
from gpu_warden.core.decision import Decided
from gpu_warden.core.notice import Notice
from gpu_warden.core.record import Record
from gpu_warden.store.records import Records
from gpu_warden.store.table import Conflict

from .run import Run, now


@dataclass(eq=False)
class ClaimedRecord(Generic[Decided]):
    """A run claims a record before it does anything that others could see, so overlapping runs do nothing twice."""

    run: Run
    records: Records[Any]
    record: Record[Any]
    decision: Decided
    shares_messages: bool = False
    lost: bool = False  # a write failed, so what is stored is no longer known

    @property
    def id(self) -> str:
        return self.decision.resource.id

    @property
    def is_writable(self) -> bool:
        return not (self.lost or self.decision.provisional)

    def unsent(self) -> list[Notice]:
        if not self.is_writable:
            return []
        queued = self.record.after(self.decision).unsent
        return [*queued, *filter(None, [self.decision.warning])]

    def hold(self) -> None:
        """Write the decision so far, and keep other runs off until this one ends."""
        self._write(replace(self.record.after(self.decision), claimed_until=self.run.ends))

    def release(self, sent: tuple[Notice, ...] = ()) -> None:
        record = self.record.after(self.decision)
        unsent = tuple(notice for notice in record.unsent if notice not in sent)
        self._write(replace(record, claimed_until=None, unsent=unsent))

    def _write(self, record: Record[Any]) -> None:
        if self.lost:
            raise Conflict(self.id)
        self.lost = True
        for entry in self.decision.entries:  # history first: a crash then repeats an entry, but never loses one
            self.run.deployment.history.add(entry)
            log.info(entry.reason, extra={"resource": self.id, "event": entry.event})
        if record != self.record:
            self.record = self.records.save(replace(record, resource=self.decision.resource), now())
        if self.decision.news or self.decision.entries:
            self.decision = replace(self.decision, news=(), entries=())
        self.lost = False


def release_all(run: Run, claims: Sequence[ClaimedRecord[Any]]) -> None:
    """Write whatever changed. Claims are given up even when time is short."""
    for claim in sorted(claims, key=lambda claim: claim.record.claimed_until is None):
        if claim.is_writable and (claim.record.claimed_until or run.has_time()):
            with run.isolated(claim.id):
                claim.release()
