"""Opening hours as Application Auto Scaling's scheduled actions."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from gpu_warden.core.hours import DAY_MINUTES, DAY_NAMES, WEEK_MINUTES, Hours, Span
from gpu_warden.core.parsing import canonical_name
from gpu_warden.core.tags import Limits
from gpu_warden.core.units import DAY, MINUTE

from .facts import CLOSE, OPEN, Scheduled

NEAR_CLOCK_CHANGE = 3 * DAY


def serving_hours(hours: Hours, warm_up: timedelta, now: datetime) -> Hours:
    """When the daytime limits hold: from the warm-up on, and right through a change of the clocks.

    AWS does not say what becomes of an action whose time is skipped or repeated, so none is left at such a time.
    """
    warm = hours.also_open((opens - warm_up // MINUTE, opens) for opens, _ in hours.spans)
    if change := _clock_change(hours.zone, now):
        first, end = change
        if any((edge - first) % WEEK_MINUTES < end - first for span in warm.spans for edge in span):
            return warm.also_open([(first - 1, end)])
    return warm


def scheduled_actions(hours: Hours, day: Limits, night: Limits) -> dict[str, Scheduled]:
    """One action for each time of day at which it opens or closes. Openings come first."""
    days: dict[tuple[str, int], list[int]] = defaultdict(list)
    for prefix, side in ((OPEN, 0), (CLOSE, 1)):
        for span in hours.spans:
            weekday, minute = divmod(span[side] % WEEK_MINUTES, DAY_MINUTES)
            days[prefix, minute].append(weekday)
    actions = {}
    for (prefix, minute), weekdays in days.items():
        names = ",".join(DAY_NAMES[weekday][:3].upper() for weekday in sorted(weekdays))
        cron = f"cron({minute % 60} {minute // 60} ? * {names} *)"
        actions[f"{prefix}{minute // 60:02}{minute % 60:02}"] = Scheduled(
            cron=cron,
            zone=canonical_name(hours.zone),
            limits=day if prefix == OPEN else night,
        )
    return actions


def next_change(hours: Hours, now: datetime) -> datetime | None:
    return hours.next_closing(now) if hours.is_open(now) else hours.next_opening(now)


def _clock_change(zone: ZoneInfo, now: datetime) -> Span | None:
    """The wall-clock minutes that are skipped or repeated within a few days of now."""
    early = now.astimezone(UTC).replace(second=0, microsecond=0) - NEAR_CLOCK_CHANGE
    late = early + 2 * NEAR_CLOCK_CHANGE
    before, after = (moment.astimezone(zone).utcoffset() or timedelta(0) for moment in (early, late))
    if before == after:
        return None
    while late - early > MINUTE:
        middle = early + (late - early) // MINUTE // 2 * MINUTE
        if middle.astimezone(zone).utcoffset() == before:
            early = middle
        else:
            late = middle
    wall = late + min(before, after)
    first = wall.weekday() * DAY_MINUTES + wall.hour * 60 + wall.minute
    return first, first + abs(after - before) // MINUTE
