"""An owner's scheduled actions: when each last fell due, and what the limits would be if none had been missed."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from ...rules.facts import PartType, ScalingPart

_RATE = re.compile(r"rate\(([1-9]\d*) (minute|hour|day)s?\)")
_CRON = re.compile(r"cron\((\S+) (\S+) (\S+ \S+) ([^\s/]+) \*\)")  # for every year, with no steps between weekdays
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
Request = dict[str, Any]


def is_readable(action: ScalingPart, now: datetime) -> bool:
    try:
        _latest(json.loads(action.request), now)
    except (CronSimError, ValueError, ZoneInfoNotFoundError):
        return False
    return True


def caught_up(target: ScalingPart, parts: Iterable[ScalingPart], since: datetime, now: datetime) -> ScalingPart:
    """Applies the actions that fell due in between, the latest last, since each may set only one of the limits."""
    limits = json.loads(target.request)
    if limits.get("SuspendedState", {}).get("ScheduledScalingSuspended"):
        return target
    actions = (json.loads(part.request) for part in parts if (part.unit, part.type) == (target.unit, PartType.ACTION))
    missed = [(due, action) for action in actions if (due := last_due(action, now)) and due > since]
    for _, action in sorted(missed, key=lambda pair: pair[0]):
        changed = limits | action.get("ScalableTargetAction", {})
        if changed["MinCapacity"] <= changed["MaxCapacity"]:
            limits = changed
    return replace(target, request=json.dumps(limits))


def still_to_come(action: ScalingPart, now: datetime) -> ScalingPart | None:
    """One that is over is left out. A start time that has passed would fire it, so that goes too, or moves on."""
    request = json.loads(action.request)
    start, end = _time(request, "StartTime"), _time(request, "EndTime")
    if start and start <= now:
        del request["StartTime"]
        if period := _period(request):
            start += ((now - start) // period + 1) * period
            request["StartTime"] = start.isoformat()
    has_run = request["Schedule"].startswith("at(") and _latest(request, now)
    is_over = has_run or (end and end <= max(now, start or now))
    return None if is_over else replace(action, request=json.dumps(request))


def last_due(request: Request, now: datetime) -> datetime | None:
    """Its start time fires it too."""
    start, end = _time(request, "StartTime"), _time(request, "EndTime")
    if start and start > now:
        return None
    return max(filter(None, (start, _latest(request, min(now, end or now)))), default=None)


def _latest(request: Request, until: datetime) -> datetime | None:
    schedule = request["Schedule"]
    zone = ZoneInfo(request.get("Timezone", "UTC"))
    if schedule.startswith("at("):
        once = datetime.fromisoformat(schedule[3:-1]).replace(tzinfo=zone)
        return once if once <= until else None
    if (period := _period(request)) and (start := _time(request, "StartTime")):
        return until - (until - start) % period
    if not (cron := _CRON.fullmatch(schedule)):
        raise ValueError(schedule)
    weekdays = re.sub(r"(?<!#)\d", lambda day: str(int(day[0]) - 1), cron[4])  # AWS counts Sunday as 1
    weekdays = re.sub("|".join(_DAYS), lambda day: str(_DAYS.index(day[0])), weekdays.upper())
    fields = f"{cron[1]} {_unwrapped(cron[2], last=23)} {cron[3]} {_unwrapped(weekdays, last=6)}"
    just_after = until.astimezone(zone).replace(microsecond=1)
    return next(CronSim(fields.replace("?", "*"), just_after, reverse=True), None)


def _unwrapped(field: str, last: int) -> str:
    """AWS lets a range go round the end of the day or the week."""

    def in_order(span: re.Match[str]) -> str:
        return f"{span[1]}-{last},0-{span[2]}" if int(span[1]) > int(span[2]) else span[0]

    return re.sub(r"(\d+)-(\d+)(?=,|$)", in_order, field)


def _period(request: Request) -> timedelta | None:
    rate = _RATE.fullmatch(request["Schedule"])
    return timedelta(**{f"{rate[2]}s": int(rate[1])}) if rate else None


def _time(request: Request, field: str) -> datetime | None:
    return datetime.fromisoformat(request[field]) if field in request else None
