"""A schedule of Instance Scheduler on AWS, as our hours."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from gpu_warden.core.hours import DAY_NAMES, format_days, parse_days, parse_hours
from gpu_warden.core.parsing import Unreadable, parse_zone, suggest

SCHEDULE = "Schedule"  # the tag, unless it was installed with another
Item = Mapping[str, Any]
Items = Mapping[str, Mapping[str, Item]]  # its table, by type and then by name


def translate_schedule(name: str, items: Items) -> str:
    schedule = items["schedule"].get(name)
    if not schedule:
        raise Unreadable(f'the table has no schedule "{name}"{suggest(name, items["schedule"])}')
    if status := schedule.get("override_status"):
        raise Unreadable(f"it keeps hosts {status} at all times")
    if schedule.get("ssm_maintenance_window") and str(schedule.get("use_maintenance_window")).lower() != "false":
        raise Unreadable("it also starts hosts for a maintenance window")
    zone_name = schedule.get("timezone") or items["config"].get("scheduler", {}).get("default_timezone")
    if not zone_name:
        raise Unreadable("it names no time zone, and the default is not in the table")
    periods = [_period(period, items) for period in sorted(_set_of(schedule, "periods"))]
    only_stops = all("endtime" in period and "begintime" not in period for period in periods)
    days_of: dict[str, set[int]] = defaultdict(set)
    for period in periods:
        if ("begintime" in period) != ("endtime" in period) and not only_stops:
            raise Unreadable(f'its period "{period["name"]}" has only one of begintime and endtime')
        days_of[_times(period)] |= _weekdays(period)
    zone = parse_zone(zone_name)
    in_order = sorted(days_of.items(), key=lambda pair: (min(pair[1]), pair[0]))
    windows = " / ".join(f"{format_days(days)} {times}" for times, days in in_order)
    return parse_hours(f"{windows} {zone.key}{' stop-only' if only_stops else ''}", zone).text


def _set_of(item: Item, key: str) -> set[str]:
    """The table may hold it as a set, or as one string with commas."""
    values = item.get(key) or ()
    return {value.strip() for value in (values.split(",") if isinstance(values, str) else values)} - {""}


def _period(name: str, items: Items) -> Item:
    if "@" in name:
        raise Unreadable("it changes the instance type")
    period = items["period"].get(name)
    if not period:
        raise Unreadable(f'the table lacks its period "{name}"')
    if any(_set_of(period, key) - {"*", "?"} for key in ("months", "monthdays")):
        raise Unreadable(f'its period "{name}" depends on the month or the date')
    return period


def _times(period: Item) -> str:
    end = period.get("endtime", "24:00")
    return f"{period.get('begintime', '00:00')}-{'24:00' if end == '23:59' else end}"  # its way to say midnight


def _weekdays(period: Item) -> set[int]:
    written = ",".join(sorted(_set_of(period, "weekdays")) or ["*"]).lower()
    if re.search(r"[#/l]|[7-9]|\d\d", written):
        raise Unreadable(f'its period "{period["name"]}" has weekdays that hours cannot express: {written}')
    named = re.sub(r"[0-6]", lambda digit: DAY_NAMES[int(digit[0])], written)  # 0 is Monday
    return parse_days(re.sub(r"[*?]", "daily", named))
