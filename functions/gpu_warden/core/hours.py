"""Opening hours: the `gpu-warden:hours` grammar, and when such hours open and close."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from .parsing import DASHES, Unreadable, parse_zone
from .units import DAY, MINUTE

DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY_MINUTES = 24 * 60
WEEK_MINUTES = 7 * DAY_MINUTES
MOST_UNUSED = 3  # mornings in a row, after which hours no longer start a host or wake a workload
BOOTING = 15 * MINUTE  # CPU, network and disk work this soon after a start is no sign of a person

Span = tuple[int, int]  # wall-clock minutes from Monday 00:00; the end may lie in the next week
Opening = tuple[datetime, datetime]
_ALWAYS = (datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))

_GROUPS = {"daily": "mon-sun", "everyday": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}
_WINDOW = re.compile(
    r"(?P<days>[a-z][a-z+,\- ]*?) ?"
    r"(?P<opens>[0-9]{1,2}:[0-9]{2}) ?- ?(?P<closes>[0-9]{1,2}:[0-9]{2})(?: (?P<zone>\S+))?",
    re.IGNORECASE,
)
_BETWEEN_WINDOWS = re.compile(r";| / ?|/ |(?<=:[0-9]{2}) ?[/,]")
_STOP_ONLY = re.compile(r"[,;]? ?\bstop[-_ ]only\b", re.IGNORECASE)


@dataclass(frozen=True)
class Hours:
    """Spans are sorted and never touch. None at all means open around the clock."""

    spans: tuple[Span, ...]
    zone: ZoneInfo
    stop_only: bool = False
    holidays: frozenset[date] = frozenset()  # closed from midnight to midnight, in its zone
    text: str = field(default="", compare=False)  # as it was written

    def is_open(self, moment: datetime) -> bool:
        return any(opens <= moment < closes for opens, closes in self._around(moment))

    def last_opening(self, moment: datetime) -> datetime | None:
        return max((opens for opens, _ in self._around(moment) if _ALWAYS[0] < opens <= moment), default=None)

    def next_opening(self, moment: datetime) -> datetime | None:
        return min((opens for opens, _ in self._around(moment) if opens > moment), default=None)

    def last_closing(self, moment: datetime) -> datetime | None:
        return max((closes for _, closes in self._around(moment) if closes <= moment), default=None)

    def next_closing(self, moment: datetime) -> datetime | None:
        return min((closes for _, closes in self._around(moment) if moment < closes < _ALWAYS[1]), default=None)

    def closed_throughout(self, start: datetime, end: datetime) -> bool:
        opening = self.next_opening(start)
        return not self.is_open(start) and (opening is None or end < opening)

    def closed_share(self) -> float:
        return 1 - sum(end - start for start, end in self.spans) / WEEK_MINUTES if self.spans else 0

    def also_open(self, spans: Iterable[Span]) -> "Hours":
        return replace(self, spans=_merge([*self.spans, *spans])) if self.spans else self

    def _around(self, moment: datetime) -> tuple[Opening, ...]:
        today = moment.astimezone(self.zone).date()
        return _instants(self, today - today.weekday() * DAY)


@lru_cache(maxsize=1024)
def _instants(hours: Hours, monday: date) -> tuple[Opening, ...]:
    """The openings from two weeks before that Monday's week to two weeks after it."""
    midnight = datetime.combine(monday, time(), hours.zone)

    def instant(week: int, minute: int) -> datetime:
        return (midnight + timedelta(weeks=week) + minute * MINUTE).astimezone(UTC)

    spans = ((instant(week, start), instant(week, end)) for week in range(-2, 3) for start, end in hours.spans)
    real = [(opens, closes) for opens, closes in spans if opens < closes]  # summer time can swallow one
    openings = real if hours.spans else [_ALWAYS]
    near = hours.holidays.intersection(monday + number * DAY for number in range(-14, 28))
    for day in sorted(near, reverse=True):  # so that each day still sees where a window really began
        start = instant(week=0, minute=(day - monday).days * DAY_MINUTES)
        end = instant(week=0, minute=((day - monday).days + 1) * DAY_MINUTES)
        openings = [part for opening in openings for part in _without_day(opening, start, end)]
    return tuple(openings)


def _without_day(opening: Opening, start: datetime, end: datetime) -> Iterator[Opening]:
    opens, closes = opening
    if opens < start:
        yield opens, min(closes, start)
    # Nobody wants a host started at midnight for the last hours of a window that began on a holiday.
    is_that_days_window = start <= opens < end and closes < end + DAY / 2
    if closes > end and not is_that_days_window:
        yield max(opens, end), closes


@lru_cache(maxsize=1024)
def parse_hours(text: str, default_zone: ZoneInfo) -> Hours:
    written = " ".join(text.translate(DASHES).split())
    text, stop_only = _STOP_ONLY.subn("", written)
    spans: list[Span] = []
    zones: set[ZoneInfo] = set()
    for part in filter(None, map(str.strip, _BETWEEN_WINDOWS.split(text))):
        window = _WINDOW.fullmatch(part)
        if not window:
            raise Unreadable(f'"{part}" is not days followed by two 24-hour times')
        opens = _minute(window["opens"])
        closes = _minute(window["closes"])
        length = closes - opens if closes > opens else (closes - opens) % DAY_MINUTES
        if not length:
            raise Unreadable(f"{window['opens']}-{window['closes']} is an empty window (a whole day is 00:00-24:00)")
        spans += [(day * DAY_MINUTES + opens, day * DAY_MINUTES + opens + length) for day in parse_days(window["days"])]
        if window["zone"]:
            zones.add(parse_zone(window["zone"]))
    if not spans:
        raise Unreadable("it names no days and times")
    if len(zones) > 1:
        raise Unreadable("it names more than one time zone")
    zone = zones.pop() if zones else default_zone
    return Hours(spans=_merge(spans), zone=zone, stop_only=bool(stop_only), text=written)


def format_days(numbers: Iterable[int]) -> str:
    days = sorted(set(numbers))
    names = [DAY_NAMES[day][:3].title() for day in days]
    if len(days) == 7:
        return "daily"
    return f"{names[0]}-{names[-1]}" if len(days) > 2 and days[-1] - days[0] < len(days) else "+".join(names)


def _minute(text: str) -> int:
    hour, minute = map(int, text.split(":"))
    if minute > 59 or hour * 60 + minute > DAY_MINUTES:
        raise Unreadable(f"{text} is not a time of day")
    return hour * 60 + minute


def parse_days(text: str) -> set[int]:
    days: set[int] = set()
    for part in re.split(r"[+,]", text.lower()):
        ends = [_day(name.strip()) for name in _GROUPS.get(part.replace(" ", ""), part).split("-", 1)]
        days |= {(ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1)}
    return days


def _day(name: str) -> int:
    for number, full in enumerate(DAY_NAMES):
        if len(name) >= 3 and full.startswith(name):
            return number
    raise Unreadable(f'"{name}" is not a day of the week')


def _merge(spans: Iterable[Span]) -> tuple[Span, ...]:
    merged: list[Span] = []
    for start, end in sorted((start % WEEK_MINUTES, start % WEEK_MINUTES + end - start) for start, end in spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    while len(merged) > 1 and merged[-1][1] >= merged[0][0] + WEEK_MINUTES:  # Sunday night runs into Monday
        _, end = merged.pop(0)
        merged[-1] = (merged[-1][0], max(merged[-1][1], end + WEEK_MINUTES))
    return () if merged[0][1] - merged[0][0] >= WEEK_MINUTES else tuple(merged)
