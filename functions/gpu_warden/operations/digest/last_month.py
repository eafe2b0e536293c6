"""All that the digest takes from the history. It is read once, and only sums are kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from gpu_warden.core.history import Entry, Event
from gpu_warden.core.money.commitments.avoided import AvoidedCost
from gpu_warden.core.money.commitments.hourly import Running
from gpu_warden.core.money.commitments.range import Range
from gpu_warden.core.money.commitments.terms import Commitments
from gpu_warden.core.money.credit import Credit
from gpu_warden.core.money.ledger import Ledger
from gpu_warden.core.money.own_cost import PAID_EVENTS, EventCosts
from gpu_warden.core.money.stop_tally import StopTally
from gpu_warden.core.money.usage import WEEK
from gpu_warden.core.tags import ROLE, Role, value_of
from gpu_warden.core.units import DAY, HOUR
from gpu_warden.engine.deployment import Deployment
from gpu_warden.operations.savings import ledgers_between

MONTH = 30 * DAY


@dataclass
class Sum:
    avoided: AvoidedCost[None]
    unpriced_hours: float = 0
    stops: int = 0
    freed_gpu_hours: float = 0
    tally: StopTally = field(default_factory=StopTally)
    credits: int = 0
    known_credits: int = 0

    def add(self, credits: Sequence[Credit], freed: Iterable[Credit]) -> None:
        self.tally.add(credits)
        self.credits += len(credits)
        self.known_credits += sum(credit.dollars is not None for credit in credits)
        self.freed_gpu_hours += sum(credit.hours for credit in freed)
        for credit in credits:
            self.avoided.add(None, credit)
            self.unpriced_hours += credit.hours if credit.hourly is None else 0

    @property
    def is_known(self) -> bool:
        return bool(self.known_credits or not self.credits)

    @cached_property
    def dollars(self) -> Range:
        """It is read only once all credits have been added."""
        return self.avoided.by_group().get(None, Range())


@dataclass
class LastMonth:
    copies: dict[timedelta, EventCosts]
    saved: dict[timedelta, Sum]
    would_be: dict[timedelta, Sum]
    minutes_to_stop: list[float] = field(default_factory=list)  # in the last week
    interruptions: list[tuple[str, datetime]] = field(default_factory=list)  # with their types

    def add(self, ledger: Ledger, end: datetime) -> None:
        for span in (DAY, MONTH):
            self.copies[span].add_entries(ledger.entries)
            imagined = ledger.would_be(end - span, end)
            self.saved[span].add(ledger.credits(end - span, end), ledger.freed(end - span, end))
            self.would_be[span].add(imagined.credits, imagined.freed)
            self.would_be[span].stops += len(imagined.stops)
        week = [entry for entry in ledger.entries if entry.at >= end - WEEK]
        once_each = {entry.evidence["boot"]: entry for entry in ledger.entries if entry.event is Event.INTERRUPTED}
        self.interruptions += ((entry.resource.type, entry.at) for entry in once_each.values())
        self.minutes_to_stop += _minutes_to_stop(week)


def read_last_month(deployment: Deployment, end: datetime, commitments: Commitments, running: Running) -> LastMonth:
    copies = {span: EventCosts(end - span, end) for span in (DAY, MONTH)}
    month = LastMonth(
        copies,
        saved={span: Sum(AvoidedCost(commitments, running)) for span in copies},
        would_be={span: Sum(AvoidedCost(commitments, running, is_imagined=True)) for span in copies},
    )
    for ledger in ledgers_between(deployment, end - MONTH, end, also={*PAID_EVENTS, Event.INTERRUPTED}):
        month.add(ledger, end)
    return month


def _minutes_to_stop(entries: Iterable[Entry]) -> list[float]:
    """For each training host that we stopped, the time since its job ended."""
    spans = []
    stops = (entry for entry in entries if entry.event is Event.STOPPED)
    for entry in stops:
        if marker := entry.evidence.get("marker"):
            spans.append((entry.at - datetime.fromisoformat(str(marker).split()[1])) / HOUR * 60)
        elif value_of(entry.resource.tags, ROLE) == Role.TRAINING and "idle_minutes" in entry.evidence:
            spans.append(float(entry.evidence["idle_minutes"] or 0))
    return spans
