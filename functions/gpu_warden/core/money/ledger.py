"""Savings, worked out afresh from history: each is an interval that went unbilled, and its price."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from gpu_warden.core.history import Entry, Event
from gpu_warden.core.parsing import Unreadable, parse_time
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import value_of
from gpu_warden.core.units import DAY, HOUR

from .arithmetic import times

LONGEST_CREDIT = 72 * HOUR  # by then somebody would have noticed it anyway
LOOK_BACK = 7 * DAY  # an interval that reaches into a period began at most this long before it
_NO_CREDIT = ("job/",)  # nobody knows how much longer a stopped job would have run
_ENDINGS = (Event.STARTED, Event.GONE, Event.RESTORED, Event.STOPPED, Event.SCALED)


@dataclass(frozen=True)
class Credit:
    resource: Resource
    start: datetime
    end: datetime
    hourly: float | None
    instances: int = 1

    @property
    def hours(self) -> float:
        return (self.end - self.start) / HOUR * self.instances

    @property
    def dollars(self) -> float | None:
        return times(self.hourly, (self.end - self.start) / HOUR)


@dataclass(frozen=True)
class Savings:
    start: datetime
    end: datetime
    credits: tuple[Credit, ...]
    own_cost: float

    @classmethod
    def together(cls, parts: Sequence["Savings"]) -> "Savings":
        return cls(
            start=min(part.start for part in parts),
            end=max(part.end for part in parts),
            credits=tuple(credit for part in parts for credit in part.credits),
            own_cost=sum(part.own_cost for part in parts),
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

    def by(self, tag: str | None) -> dict[str, "Savings"]:
        """By that tag's value, or by resource; the largest first. Our own cost is not shared out."""
        groups = defaultdict(list)
        for credit in self.credits:
            resource = credit.resource
            named = resource.id if resource.label in resource.id else f"{resource.label} ({resource.id})"
            groups[value_of(resource.tags, tag) if tag else named].append(credit)
        parts = {name: replace(self, credits=tuple(credits), own_cost=0) for name, credits in groups.items()}
        return dict(sorted(parts.items(), key=lambda part: -part[1].gross))


def credits_between(entries: Iterable[Entry], start: datetime, end: datetime) -> tuple[Credit, ...]:
    """`entries` are oldest first, and go back `LOOK_BACK` before the start."""
    clipped = (replace(one, start=max(one.start, start), end=min(one.end, end)) for one in _intervals(entries))
    return tuple(sorted((one for one in clipped if one.start < one.end), key=lambda one: one.start))


def _intervals(entries: Iterable[Entry]) -> Iterator[Credit]:
    running: dict[str, Credit] = {}
    for entry in entries:
        opened = _opened_by(entry)
        resource_id = entry.resource.id
        if (opened or entry.event in _ENDINGS) and (credit := running.pop(resource_id, None)):
            yield replace(credit, end=min(credit.end, entry.at))
        if opened:
            running[resource_id] = opened
    yield from running.values()


def _opened_by(entry: Entry) -> Credit | None:
    evidence = entry.evidence
    if entry.event is Event.SCALED and isinstance(instances := evidence.get("spared"), int) and instances:
        price = evidence.get("spared_hourly")
        try:
            until = parse_time(str(evidence.get("until")), ZoneInfo("UTC"))
        except Unreadable:  # a damaged entry earns nothing
            return None
        hourly = float(price) if isinstance(price, int | float) else None
        return Credit(resource=entry.resource, start=entry.at, end=until, hourly=hourly, instances=instances)
    went_down = entry.event is Event.STOPPED or (entry.event is Event.TERMINATED and evidence.get("was") == "running")
    if went_down and not entry.resource.id.startswith(_NO_CREDIT):
        return Credit(
            resource=entry.resource,
            start=entry.at,
            end=entry.at + LONGEST_CREDIT,
            hourly=entry.resource.hourly,
        )
    return None


def minutes_to_stop(entries: Iterable[Entry]) -> list[float]:
    """For each training host that we stopped, the time since its job ended."""
    spans = []
    for entry in (one for one in entries if one.event is Event.STOPPED):
        if marker := entry.evidence.get("marker"):
            spans.append((entry.at - datetime.fromisoformat(str(marker).split()[1])) / HOUR * 60)
        elif value_of(entry.resource.tags, "gpu-warden") == "training" and "idle_minutes" in entry.evidence:
            spans.append(float(entry.evidence["idle_minutes"] or 0))
    return spans
