"""One resource during one run: its stored record, and the decision that is still to be written into it."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Generic

from gpu_warden.aws.clients import describe
from gpu_warden.clock import now
from gpu_warden.core.chunks import chunks
from gpu_warden.core.decision import Decided
from gpu_warden.core.notice import Notice
from gpu_warden.core.record import Record
from gpu_warden.log import log
from gpu_warden.store.table import LARGEST_TRANSACTION, Conflict

from .kind import AnyKind
from .run import Run

SMALLEST_TRANSACTION = 5  # records; its writes cost twice as much, so it must save some calls


@dataclass(eq=False)
class ClaimedRecord(Generic[Decided]):
    """A run claims a record before it does anything that others could see, so overlapping runs do nothing twice."""

    run: Run
    kind: AnyKind
    record: Record[Any]
    decision: Decided
    sent: tuple[Notice, ...] = ()  # delivered, but still in the stored queue
    lost: bool = False  # a write failed, so what is stored is no longer known

    @property
    def id(self) -> str:
        return self.decision.resource.id

    @property
    def is_writable(self) -> bool:
        return not (self.lost or self.decision.provisional)

    @property
    def is_held(self) -> bool:
        return self.record.claimed_until is not None

    @property
    def needs_write(self) -> bool:
        return bool(self.is_held or self.decision.state != self.record.state or self.decision.entries or self.unsent())

    def unsent(self) -> list[Notice]:
        if not self.is_writable:
            return []
        queued = self.record.after(self.decision).unsent
        return [*queued, *filter(None, [self.decision.warning])]

    def hold(self) -> None:
        """Write the decision so far, and keep other runs off until this one ends."""
        self._write(replace(self.record.after(self.decision), claimed_until=self.run.ends))

    def release(self) -> None:
        record = self.record.after(self.decision)
        unsent = tuple(notice for notice in record.unsent if notice not in self.sent)
        self._write(replace(record, claimed_until=None, unsent=unsent))
        self.sent = ()

    def _write(self, record: Record[Any]) -> None:
        if self.lost:
            raise Conflict(self.id)
        self.lost = True
        for entry in self.decision.entries:  # history first: a crash then repeats an entry, but never loses one
            self.run.deployment.history.add(entry)
            log.info(entry.reason, extra={"resource": self.id, "event": entry.event})
        if record != self.record:
            self.record = self.kind.records.save(replace(record, resource=self.decision.resource), now())
        if self.decision.news or self.decision.entries:
            self.decision = replace(self.decision, news=(), entries=())
        self.lost = False


AnyClaim = ClaimedRecord[Any]


def hold_all(run: Run, claims: Iterable[AnyClaim]) -> None:
    """Claims each record. Those that could not be claimed are `lost` afterwards."""
    for claim in _write_together(run, claims, ClaimedRecord.hold):
        with run.isolated(claim.id):
            claim.hold()


def release_all(run: Run, claims: Iterable[AnyClaim]) -> None:
    """Write whatever changed. Claims are given up even when time is short."""
    writable = sorted((claim for claim in claims if claim.is_writable), key=lambda claim: not claim.is_held)
    for claim in _write_together(run, writable, ClaimedRecord.release):
        if claim.is_held or run.has_time():
            with run.isolated(claim.id):
                claim.release()


def _write_together(run: Run, claims: Iterable[AnyClaim], write: Callable[[AnyClaim], None]) -> list[AnyClaim]:
    """Writes a crowd's changes in transactions. Returns the claims that are left to be written one by one."""
    left = dict.fromkeys(claims)
    crowd = [claim for claim in left if claim.kind.writes_in_transactions and claim.needs_write]
    most_writes = 1 + max((len(claim.decision.entries) for claim in crowd), default=0)
    for batch in chunks(crowd, size=max(1, LARGEST_TRANSACTION // most_writes)):
        if len(batch) < SMALLEST_TRANSACTION or not run.has_time():
            break
        drafts = [copy(claim) for claim in batch]
        try:
            with run.deployment.table.transaction():
                for draft in drafts:
                    write(draft)
        except Exception as error:  # alone, only the one that caused it fails
            log.info("Writing %d records one by one: %s", len(batch), describe(error))
            continue
        for claim, draft in zip(batch, drafts, strict=True):
            vars(claim).update(vars(draft))
            del left[claim]
    return list(left)
