"""Savings, worked out afresh from history: each is an interval that went unbilled, and its price."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

from ..facts.spelling import group_by_value
from ..history import FOR_HOURS, Entry, Event
from ..parsing import Unreadable, parse_time
from ..tags import written_value
from ..units import DAY, plural
from .commitments import MAY_BE_COVERED
from .commitments.range import Range
from .credit import REGRET, Basis, Credit

LOOK_BACK = 7 * DAY  # before a period. Of what is older, only a resource's last stop can reach into it.
PARK_ENDINGS = (Event.STARTED, Event.GONE, Event.STOPPED)  # the last is a later park
_ENDINGS = (Event.STARTED, Event.GONE, Event.RESTORED, Event.STOPPED, Event.SCALED)
_WOULD_BE_ENDINGS = (Event.WOULD_RUN, Event.STOPPED, Event.GONE)
EVENTS = frozenset({*_ENDINGS, *_WOULD_BE_ENDINGS, Event.TERMINATED, Event.WOULD_STOP})  # no other matters here


Rule = Callable[[Entry], Credit | None]


@dataclass(frozen=True)
class WouldBe:
    """What `watch` and dry runs would have done. None of it was saved."""

    stops: tuple[Entry, ...] = ()
    credits: tuple[Credit, ...] = ()
    freed: tuple[Credit, ...] = ()

    @classmethod
    def combined(cls, parts: Sequence["WouldBe"]) -> "WouldBe":
        credits = (credit for part in parts for credit in part.credits)
        return cls(
            stops=tuple(stop for part in parts for stop in part.stops),
            credits=tuple(sorted(credits, key=lambda credit: credit.start)),
            freed=tuple(credit for part in parts for credit in part.freed),
        )


@dataclass(frozen=True)
class Savings:
    start: datetime
    end: datetime
    credits: tuple[Credit, ...]
    own_cost: float
    would_be: WouldBe = WouldBe()
    knows_commitments: bool = False  # if not, every figure is at list price
    commitment_notes: tuple[str, ...] = ()
    freed: tuple[Credit, ...] = ()  # by parks. Their hours are GPU-hours, and have no price.

    @classmethod
    def combined(cls, parts: Sequence["Savings"]) -> "Savings":
        return cls(
            start=min(part.start for part in parts),
            end=max(part.end for part in parts),
            credits=tuple(credit for part in parts for credit in part.credits),
            own_cost=sum(part.own_cost for part in parts),
            would_be=WouldBe.combined([part.would_be for part in parts]),
            knows_commitments=all(part.knows_commitments for part in parts),
            commitment_notes=tuple(dict.fromkeys(note for part in parts for note in part.commitment_notes)),
            freed=tuple(credit for part in parts for credit in part.freed),
        )

    @property
    def gross(self) -> float:
        """What surely left the bill."""
        return sum(credit.saved or 0 for credit in self.credits)

    @property
    def at_list_price(self) -> float:
        return sum(credit.dollars or 0 for credit in self.credits)

    @property
    def known_gross(self) -> float | None:
        """It is None if there are credits, and the worth of none is known."""
        is_unknown = self.credits and all(credit.dollars is None for credit in self.credits)
        return None if is_unknown else self.gross

    @property
    def net(self) -> float:
        return self.gross - self.own_cost

    @property
    def hours(self) -> float:
        return sum(credit.hours for credit in self.credits)

    @property
    def unpriced_hours(self) -> float:
        return sum(credit.hours for credit in self.credits if credit.hourly is None)

    @property
    def freed_gpu_hours(self) -> float:
        return sum(credit.hours for credit in self.freed)

    def if_acted_on(self) -> "Savings":
        """The would-be credits, to be summed and grouped as real ones are."""
        return Savings(self.start, self.end, self.would_be.credits, own_cost=0, freed=self.would_be.freed)

    def would_be_in_words(self) -> str:
        imagined = self.if_acted_on()
        stops = len(self.would_be.stops)
        saved = Range(imagined.gross, imagined.at_list_price)
        words = describe_would_be(stops, saved, imagined.unpriced_hours, imagined.freed_gpu_hours)
        return f"{words} {MAY_BE_COVERED}" if saved.high and not self.knows_commitments else words

    def by(self, tag: str | None, part_of: "Savings | None" = None) -> dict[str, "Savings"]:
        """By that tag's value, or by resource; the largest first. Our own cost is not shared out."""

        def name_of(credit: Credit) -> str:
            resource = credit.resource
            if tag:
                return written_value(resource.tags, tag)
            return resource.id if resource.label in resource.id else f"{resource.label} ({resource.id})"

        groups = group_by_value(self.credits, name_of, lambda credit: credit.dollars, part_of=(part_of or self).credits)
        parts = {name: replace(self, credits=tuple(credits), own_cost=0) for name, credits in groups.items()}
        return dict(sorted(parts.items(), key=lambda part: -part[1].gross))


def describe_would_be(stops: int, saved: Range, unpriced_hours: float, freed_gpu_hours: float) -> str:
    if not (stops or saved.high or unpriced_hours or freed_gpu_hours):
        return ""
    amounts = [saved.in_words()] if saved.high or not unpriced_hours else []
    if unpriced_hours:
        amounts.append(f"{unpriced_hours:,.1f} hours of unknown price")
    saving = f"{plural(stops, 'stop')} would have been made, saving {', and '.join(amounts)}."
    freed = f"Parking would have freed {freed_gpu_hours:,.1f} GPU-hours, which have no price."
    return f"{saving} {freed}" if freed_gpu_hours else saving


def describe_freed(gpu_hours: float) -> str:
    return f"Parking freed {gpu_hours:,.1f} GPU-hours. Only a removed node saves money."


class CreditRules:
    """What a stop earns. A kind that differs from these has a subclass, and is `Crediting`."""

    def for_each(self, histories: Sequence[Sequence[Entry]], end: datetime) -> Iterable["CreditRules"]:
        """Returns the rules for each of these resources, whose histories were read up to `end`."""
        return [self] * len(histories)

    def complete(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """One resource's history, corrected by whatever else the kind knows."""
        return entries

    def saved_by(self, stop: Entry) -> Credit | None:
        return Credit.flat(stop)

    def would_save(self, stop: Entry) -> Credit | None:
        return None if stop.is_continued else self.saved_by(stop)

    def parts_of(self, credit: Credit, entry: Entry) -> Sequence[Credit]:
        """Splits what an entry earns, where commitments may cover each part differently."""
        return [credit]

    def freed_by(self, stop: Entry) -> Credit | None:
        """The GPUs that it frees for others, which have no price."""
        return None


@dataclass(frozen=True)
class Ledger:
    """One resource's history, and the rules of its kind."""

    entries: Sequence[Entry]  # oldest first, with all that can reach into any period that is asked for
    rules: CreditRules

    def credits(self, start: datetime, end: datetime) -> tuple[Credit, ...]:
        return _within(self._intervals(self._saved, _ENDINGS), start, end)

    def freed(self, start: datetime, end: datetime) -> tuple[Credit, ...]:
        return _within(self._intervals(self._freed, PARK_ENDINGS), start, end)

    def would_be(self, start: datetime, end: datetime) -> WouldBe:
        def imagined(rule: Rule) -> tuple[Credit, ...]:
            return _within(self._intervals(partial(_would_open, rule), _WOULD_BE_ENDINGS), start, end)

        def freed_by(stop: Entry) -> Credit | None:
            return None if stop.is_continued else self.rules.freed_by(stop)

        would_stop = (entry for entry in self.entries if entry.event is Event.WOULD_STOP and not entry.is_continued)
        stops = tuple(entry for entry in would_stop if start <= entry.at <= end)
        return WouldBe(stops=stops, credits=imagined(self.rules.would_save), freed=imagined(freed_by))

    def _saved(self, entry: Entry) -> Credit | None:
        evidence = entry.evidence
        if entry.event is Event.SCALED and isinstance(spared := evidence.get("spared"), int | float) and spared:
            price = evidence.get("spared_hourly")
            hourly = float(price) if isinstance(price, int | float) else None
            return Credit(resource=entry.resource, start=entry.at, end=_until(entry), hourly=hourly, instances=spared)
        was_running = entry.event is Event.TERMINATED and evidence.get("was") == "running"
        went_down = entry.event is Event.STOPPED or was_running
        return _up_to_its_limit(self.rules.saved_by(entry), entry) if went_down and not entry.is_unseen else None

    def _freed(self, entry: Entry) -> Credit | None:
        return self.rules.freed_by(entry) if entry.event is Event.STOPPED and not entry.is_unseen else None

    def _intervals(self, opened_by: Rule, endings: Sequence[Event]) -> Iterator[Credit]:
        running: Sequence[Credit] = ()
        for entry in self.entries:
            opened = opened_by(entry)
            if opened or entry.event in endings:
                yield from (_ended_by(entry, credit) for credit in running)
                running = self.rules.parts_of(opened, entry) if opened else ()
        yield from running


def _ended_by(entry: Entry, credit: Credit) -> Credit:
    was_wanted = entry.event in (Event.STARTED, Event.RESTORED) and not FOR_HOURS.items() <= entry.evidence.items()
    was_needed_again = was_wanted and credit.basis is not Basis.SEEN and entry.at - credit.start <= REGRET
    return replace(credit, end=min(credit.end, entry.at), was_needed_again=was_needed_again)


def _within(credits: Iterable[Credit], start: datetime, end: datetime) -> tuple[Credit, ...]:
    reaching = (credit for credit in credits if start < credit.end)
    clipped = (credit.within(start, end) for credit in reaching)
    return tuple(sorted((credit for credit in clipped if credit.start < credit.end), key=lambda credit: credit.start))


def _would_open(rule: Rule, entry: Entry) -> Credit | None:
    return _up_to_its_limit(rule(entry), entry) if entry.event is Event.WOULD_STOP else None


def _up_to_its_limit(credit: Credit | None, entry: Entry) -> Credit | None:
    return replace(credit, end=min(credit.end, _until(entry))) if credit and entry.evidence.get("until") else credit


def _until(entry: Entry) -> datetime:
    try:
        return parse_time(str(entry.evidence.get("until")), ZoneInfo("UTC"))
    except Unreadable:  # a damaged entry earns nothing
        return entry.at
