"""Durations, times and zones as people type them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, time, timedelta
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from .units import DAY, HOUR, MINUTE, SECOND, format_duration

DASHES = str.maketrans(dict.fromkeys("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{NON-BREAKING HYPHEN}", "-"))

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), SECOND),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}
_AMOUNT = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?|\.[0-9]{1,6})\s*([a-z]+)\s*")


class Unreadable(ValueError):
    """Text that has no single meaning. The message is the cause, worded for whoever typed it."""


@contextmanager
def validating(what: str, advice: str = "") -> Iterator[None]:
    """Turns the cause of an `Unreadable` into a whole sentence about what was typed."""
    try:
        yield
    except Unreadable as cause:
        raise Unreadable(f"{what} is not valid: {cause}. {advice}".rstrip()) from None


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence ending that names the nearest known word, or nothing if none is near."""
    by_lower = {name.lower(): name for name in known}
    near = get_close_matches(word.lower(), by_lower, n=1)
    return f" (did you mean {by_lower[near[0]]}?)" if near else ""


def parse_duration(text: str, least: timedelta = timedelta(0), most: timedelta = 3650 * DAY) -> timedelta:
    text = text.strip().lower()
    amounts = _AMOUNT.findall(text)
    if text.replace(".", "", 1).isdigit():
        raise Unreadable("the number has no unit (m, h or d)")
    if not 0 < len(amounts) <= 5 or _AMOUNT.sub("", text) or any(unit not in _UNITS for _, unit in amounts):
        raise Unreadable("it is not a duration")
    total = sum((float(number) * _UNITS[unit] for number, unit in amounts), timedelta(0))
    if not least <= total <= most:
        raise Unreadable(f"it must be between {format_duration(least)} and {format_duration(most)}")
    return total


def is_date(text: str) -> bool:
    try:
        date.fromisoformat(text.strip())
    except ValueError:
        return False
    return True


def parse_time(text: str, zone: ZoneInfo) -> datetime:
    """An ISO 8601 time. Without an offset it is in `zone`; a bare date means that day's end."""
    text = re.sub(r"\s*(UTC|GMT)$", "Z", " ".join(text.upper().split()))
    try:
        if is_date(text):
            return datetime.combine(date.fromisoformat(text) + DAY, time(), zone).astimezone(UTC)
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise Unreadable("it is not an ISO 8601 time (year-month-day first)") from None


def parse_time_or_duration(text: str, zone: ZoneInfo, *, ends_day: bool) -> datetime | timedelta:
    """A bare date means that day's start, or with `ends_day` its end."""
    written = re.fullmatch(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})(.*)", text.translate(DASHES).strip())
    text = f"{written[1]}-{written[2]:0>2}-{written[3]:0>2}{written[4]}" if written else text.strip()
    if text.isdecimal() and not is_date(text):
        raise Unreadable("the number has no unit (m, h or d)")
    with suppress(Unreadable):
        return parse_time(f"{text}T00:00" if is_date(text) and not ends_day else text, zone)
    with suppress(Unreadable):
        return parse_duration(text)
    raise Unreadable("it is neither a real date with the year first, such as 2027-01-31, nor a duration such as 7d")


def parse_month(text: str, today: date) -> date:
    """Returns the month's first day."""
    words = " ".join(re.split(r"[\s/.,-]+", text.translate(DASHES).strip().lower()))
    if words in ("this", "this month"):
        return today.replace(day=1)
    if words in ("last", "last month"):
        return (today.replace(day=1) - DAY).replace(day=1)
    for form in ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B", "%Y%m"):
        with suppress(ValueError):
            first = datetime.strptime(words, form).replace(tzinfo=UTC).date()
            if first.year >= 2000:
                return first
    raise Unreadable("it is not a year and a month")


def next_month(first: date) -> date:
    return (first + 31 * DAY).replace(day=1)


@cache
def _zone_names() -> dict[str, str]:
    # The database also holds abbreviations such as EST, which ignore the summer time that people mean by them.
    names = (name for name in available_timezones() if name in ("UTC", "GMT") or not name.isupper())
    return {name.lower(): name for name in names if name[0].isupper() and name != "Factory"}


def parse_zone(text: str) -> ZoneInfo:
    text = text.strip()
    if text.lower() == "utc":
        return ZoneInfo("UTC")
    if name := _zone_names().get(text.lower()):
        return ZoneInfo(name)
    if re.fullmatch(r"(utc|gmt)?\s*[+-][\d:]+", text.lower()):
        raise Unreadable(f"{text} is an offset, not a time zone; use an IANA name such as Asia/Singapore")
    if re.fullmatch(r"[A-Za-z]{2,5}", text):
        raise Unreadable(f"the time zone {text} is ambiguous or unknown; use an IANA name such as Asia/Kolkata")
    raise Unreadable(f"{text} is not an IANA time zone{suggest(text, _zone_names().values())}")
