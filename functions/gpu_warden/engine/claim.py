"""One resource during one run: its stored record, and the outcome that is still to be written into it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from gpu_warden.core.decision import Decision, State
from gpu_warden.core.notice import Notice
from gpu_warden.core.record import Record
from gpu_warden.store.records import Records
from gpu_warden.store.table import Conflict

from .run import Run, log, now

Result = TypeVar("Result", bound=Decision[Any])


@dataclass(eq=False)
class ClaimedRecord(Generic[Result]):
    """A run claims a record before it does anything that others could see, so overlapping runs do nothing twice."""

    run: Run
    records: Records[Any]
    record: Record[Any]
    decision: Result
    lost: bool = False  # a write failed, so what is stored is no longer known

    @property
    def id(self) -> str:
        return self.decision.resource.id

    def unsent(self) -> list[Notice]:
        queued = self.record.after(self.decision).unsent
        return [] if self.lost else [*queued, *filter(None, [self.decision.warning])]

    def claim(self) -> None:
        """Write the outcome so far, and keep other runs off until this one ends."""
        self._write(replace(self.record.after(self.decision), claimed_until=self.run.ends))

    def release(self, sent: tuple[Notice, ...] = ()) -> None:
        record = self.record.after(self.decision)
        self._write(replace(record, claimed_until=None, unsent=tuple(one for one in record.unsent if one not in sent)))

    def _write(self, record: Record[Any]) -> None:
        if self.lost:
            raise Conflict(self.id)
        self.lost = True
        for entry in self.decision.entries:  # history first: a crash then repeats an entry, but never loses one
            self.run.deployment.history.add(entry)
            log.info(entry.reason, extra={"resource": self.id, "event": entry.event})
        if record != self.record:
            self.record = self.records.save(replace(record, resource=self.decision.resource), now())
        self.decision, self.lost = replace(self.decision, news=(), entries=()), False


def load(
    run: Run, records: Records[State], only: Iterable[str] | None = None, *, acting: bool = True
) -> tuple[dict[str, Record[State]], set[str]]:
    """The stored records, and the resources to keep off: another run has them, or a newer release wrote them."""
    loaded = records.load(only)
    for resource_id, why in loaded.foreign.items():
        run.fail(resource_id, f"Hands-off: {why}.")
    claimed = (key for key, record in loaded.records.items() if acting and record.claimed(now()))
    return loaded.records, {*loaded.foreign, *claimed}


def close(run: Run, cases: list[ClaimedRecord[Result]]) -> None:
    """Write whatever changed. Claims are given up even when time is short."""
    for case in sorted(cases, key=lambda case: case.record.claimed_until is None):
        if not case.lost and (case.record.claimed_until or run.has_time()):
            with run.isolated(case.id):
                case.release()
