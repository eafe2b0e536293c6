"""Options that hold a time or a duration."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from gpu_warden.clock import now
from gpu_warden.core.parsing import Unreadable, parse_duration, parse_time_or_duration, validating
from gpu_warden.core.units import MINUTE, format_time
from gpu_warden.store.history import KEPT_FOR


def duration_of(flag: str, text: str, least: timedelta, most: timedelta) -> timedelta:
    with validating(f'{flag} "{text}"'):
        return parse_duration(text, least, most)


def start_of(since: str, zone: ZoneInfo, flag: str = "--since") -> datetime:
    with validating(f'{flag} "{since}"'):
        start = _moment(since, zone, ends_day=False)
        if not now() - KEPT_FOR - MINUTE <= start < now():
            raise Unreadable(f"it must be in the last {KEPT_FOR.days} days")
    return start


def end_of(until: str | None, start: datetime, zone: ZoneInfo) -> datetime:
    """Nothing is counted beyond now."""
    with validating(f'--until "{until}"'):
        end = now() if until is None else _moment(until, zone, ends_day=True)
        if end <= start:
            since = format_time(start, zone, now=now())
            raise Unreadable(f"it is not after --since, which is {since}. Give an earlier --since")
    return min(end, now())


def _moment(text: str, zone: ZoneInfo, *, ends_day: bool) -> datetime:
    when = parse_time_or_duration(text, zone, ends_day=ends_day)
    return now() - when if isinstance(when, timedelta) else when
