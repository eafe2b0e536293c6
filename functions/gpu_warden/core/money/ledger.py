"""Savings, worked out afresh from history: each is an interval that went unbilled, and its price."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from gpu_warden.core.formatting import dollars, plural
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.parsing import Unreadable, parse_time
from gpu_warden.core.resource import JOB_PREFIX, WORKLOAD_PREFIX, Resource
from gpu_warden.core.tags import value_of
from gpu_warden.core.units import DAY, HOUR

from .arithmetic import times, total

LONGEST_CREDIT = 72 * HOUR  # by then somebody would have noticed it anyway
LOOK_BACK = 7 * DAY  # an interval that reaches into a period began at most this long before it
# Nobody knows how much longer a stopped job would have run. A park only frees GPUs, until a node goes.
_NO_CREDIT = (JOB_PREFIX, WORKLOAD_PREFIX)
_PARK_ENDINGS = (Event.STARTED, Event.GONE, Event.STOPPED)
_ENDINGS = (Event.STARTED, Event.GONE, Event.RESTORED, Event.STOPPED, Event.SCALED)
_WOULD_BE_ENDINGS = (Event.WOULD_RUN, Event.STOPPED, Event.GONE)
EVENTS = frozenset({*_ENDINGS, *_WOULD_BE_ENDINGS, Event.TERMINATED, Event.WOULD_STOP})  # no other matters here


@dataclass(frozen=True, slots=True)
class Credit:
    resource: Resource
    start: datetime
    end: datetime
    hourly: float | None
    instances: float = 1

    @property
    def hours(self) -> float:
        return (self.end - self.start) / HOUR * self.instances

    @property
    def dollars(self) -> float | None:
        return times(self.hourly, (self.end - self.start) / HOUR)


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
            freed=tuple(one for part in parts for one in part.freed),
        )


@dataclass(frozen=True)
class Savings:
    start: datetime
    end: datetime
    credits: tuple[Credit, ...]
    own_cost: float
    would_be: WouldBe = WouldBe()
    at_least: float | None = None  # of the gross saving, given commitments and discounts. None: they were not read.
    freed: tuple[Credit, ...] = ()  # by parks. Their hours are GPU-hours, and have no price.

    @classmethod
    def combined(cls, parts: Sequence["Savings"]) -> "Savings":
        return cls(
            start=min(part.start for part in parts),
            end=max(part.end for part in parts),
            credits=tuple(credit for part in parts for credit in part.credits),
            own_cost=sum(part.own_cost for part in parts),
            would_be=WouldBe.combined([part.would_be for part in parts]),
            at_least=total(part.at_least for part in parts),
            freed=tuple(one for part in parts for one in part.freed),
        )

    @property
    def gross(self) -> float:
        return sum(credit.dollars or 0 for credit in self.credits)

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
        return sum(one.hours for one in self.freed)

    def if_acted_on(self) -> "Savings":
        """The would-be credits, to be summed and grouped as real ones are."""
        return Savings(
            start=self.start, end=self.end, credits=self.would_be.credits, own_cost=0, freed=self.would_be.freed
        )

    def would_be_in_words(self) -> str:
        imagined = self.if_acted_on()
        return describe_would_be(
            len(self.would_be.stops), imagined.gross, imagined.unpriced_hours, imagined.freed_gpu_hours
        )

    def by(self, tag: str | None) -> dict[str, "Savings"]:
        """By that tag's value, or by resource; the largest first. Our own cost is not shared out."""
        groups = defaultdict(list)
        for credit in self.credits:
            resource = credit.resource
            named = resource.id if resource.label in resource.id else f"{resource.label} ({resource.id})"
            groups[value_of(resource.tags, tag) if tag else named].append(credit)
        parts = {
            name: replace(self, credits=tuple(credits), own_cost=0, at_least=None) for name, credits in groups.items()
        }
        return dict(sorted(parts.items(), key=lambda part: -part[1].gross))


def describe_would_be(stops: int, saved: float, unpriced_hours: float, freed_gpu_hours: float) -> str:
    if not (stops or saved or unpriced_hours or freed_gpu_hours):
        return ""
    unpriced = f", and {unpriced_hours:,.1f} hours of unknown price" if unpriced_hours else ""
    freed = (
        f" Parking would have freed {freed_gpu_hours:,.1f} GPU-hours, which have no price." if freed_gpu_hours else ""
    )
    return f"{plural(stops, 'stop')} would have been made, saving {dollars(saved)} at list prices{unpriced}.{freed}"


def describe_freed(gpu_hours: float) -> str:
    return f"Parking freed {gpu_hours:,.1f} GPU-hours. Only a removed node saves money."


def credits_between(entries: Iterable[Entry], start: datetime, end: datetime) -> tuple[Credit, ...]:
    """`entries` are oldest first, and go back `LOOK_BACK` before the start."""
    return _within(_intervals(_without_void_nodes(entries), _opened_by, _ENDINGS), start, end)


def freed_between(entries: Iterable[Entry], start: datetime, end: datetime) -> tuple[Credit, ...]:
    return _within(_intervals(entries, _freed_by, _PARK_ENDINGS), start, end)


def would_be_between(entries: Sequence[Entry], start: datetime, end: datetime) -> WouldBe:
    return WouldBe(
        stops=tuple(one for one in entries if one.event is Event.WOULD_STOP and start <= one.at <= end),
        credits=_within(_intervals(entries, _would_open, _WOULD_BE_ENDINGS), start, end),
        freed=_within(_intervals(entries, _would_free, _WOULD_BE_ENDINGS), start, end),
    )


def _within(credits: Iterable[Credit], start: datetime, end: datetime) -> tuple[Credit, ...]:
    clipped = (replace(one, start=max(one.start, start), end=min(one.end, end)) for one in credits)
    return tuple(sorted((one for one in clipped if one.start < one.end), key=lambda one: one.start))


def _intervals(
    entries: Iterable[Entry], opened_by: Callable[[Entry], Credit | None], endings: Sequence[Event]
) -> Iterator[Credit]:
    running: dict[str, Credit] = {}
    for entry in entries:
        opened = opened_by(entry)
        resource_id = entry.resource.id
        if (opened or entry.event in endings) and (credit := running.pop(resource_id, None)):
            yield replace(credit, end=min(credit.end, entry.at))
        if opened:
            running[resource_id] = opened
    yield from running.values()


def _without_void_nodes(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A node counts only during a park. One that was undone is ended at its own start, and so earns nothing."""
    parked = set()
    for entry in entries:
        resource_id = entry.resource.id
        if entry.event is Event.STOPPED:
            parked.add(resource_id)
        elif entry.event in _PARK_ENDINGS:
            parked.discard(resource_id)
        if entry.event is not Event.SCALED or resource_id in parked or not resource_id.startswith(WORKLOAD_PREFIX):
            yield entry


def _opened_by(entry: Entry) -> Credit | None:
    evidence = entry.evidence
    if entry.event is Event.SCALED and isinstance(instances := evidence.get("spared"), int | float) and instances:
        price = evidence.get("spared_hourly")
        hourly = float(price) if isinstance(price, int | float) else None
        return Credit(resource=entry.resource, start=entry.at, end=_until(entry), hourly=hourly, instances=instances)
    went_down = entry.event is Event.STOPPED or (entry.event is Event.TERMINATED and evidence.get("was") == "running")
    return _for_stop(entry) if went_down and not entry.is_unseen else None


def _would_open(entry: Entry) -> Credit | None:
    return _until_restart(_for_stop(entry), entry) if entry.event is Event.WOULD_STOP else None


def _freed_by(entry: Entry) -> Credit | None:
    return _for_park(entry) if entry.event is Event.STOPPED and not entry.is_unseen else None


def _would_free(entry: Entry) -> Credit | None:
    return _until_restart(_for_park(entry), entry) if entry.event is Event.WOULD_STOP else None


def _until_restart(credit: Credit | None, entry: Entry) -> Credit | None:
    return replace(credit, end=min(credit.end, _until(entry))) if credit and entry.evidence.get("until") else credit


def _for_park(entry: Entry) -> Credit | None:
    gpus = entry.evidence.get("gpus")
    if not (entry.resource.id.startswith(WORKLOAD_PREFIX) and isinstance(gpus, int | float) and gpus):
        return None
    return Credit(resource=entry.resource, start=entry.at, end=entry.at + LONGEST_CREDIT, hourly=None, instances=gpus)


def _for_stop(entry: Entry) -> Credit | None:
    if entry.resource.id.startswith(_NO_CREDIT):
        return None
    return Credit(resource=entry.resource, start=entry.at, end=entry.at + LONGEST_CREDIT, hourly=entry.resource.hourly)


def _until(entry: Entry) -> datetime:
    try:
        return parse_time(str(entry.evidence.get("until")), ZoneInfo("UTC"))
    except Unreadable:  # a damaged entry earns nothing
        return entry.at


def minutes_to_stop(entries: Iterable[Entry]) -> list[float]:
    """For each training host that we stopped, the time since its job ended."""
    spans = []
    for entry in (one for one in entries if one.event is Event.STOPPED):
        if marker := entry.evidence.get("marker"):
            spans.append((entry.at - datetime.fromisoformat(str(marker).split()[1])) / HOUR * 60)
        elif value_of(entry.resource.tags, "gpu-warden") == "training" and "idle_minutes" in entry.evidence:
            spans.append(float(entry.evidence["idle_minutes"] or 0))
    return spans
