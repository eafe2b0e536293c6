"""Cloud Custodian's off-hours tag, such as `off=(M-F,19);on=(M-F,7);tz=pt`, as our hours."""

import re
from collections import defaultdict
from collections.abc import Iterator

from gpu_warden.core.hours import format_days
from gpu_warden.core.parsing import Unreadable, parse_zone

OFFHOURS = "maid_offhours"
_DAYS = "mtwhfsu"
_WEEK = 7 * 24
_TIMES = re.compile(r"\(([mtwhfsu])(?:-([mtwhfsu]))?,([0-9]{1,2})\)")
_ALIASES = {
    "America/Los_Angeles": "pt pst pdt",
    "America/Phoenix": "at ast",
    "America/Denver": "mt mst mdt",
    "America/Chicago": "ct cst cdt",
    "America/New_York": "et est edt",
    "America/Sao_Paulo": "brt",
    "UTC": "utc gmt gt",
    "Europe/London": "bst",
    "Europe/Dublin": "ist",  # not India, which is "it"
    "Europe/Berlin": "cet",
    "Asia/Kolkata": "it",
    "Asia/Singapore": "sgt",
    "Asia/Seoul": "kst",
    "Asia/Tokyo": "jst",
    "Australia/Sydney": "aet",
    "Pacific/Auckland": "nzst",
}


def translate(text: str) -> str:
    parts = dict(part.partition("=")[::2] for part in re.sub(r"\s", "", text).lower().split(";") if part)
    if parts.keys() != {"on", "off", "tz"}:
        raise Unreadable("it needs on=, off= and tz=, since the defaults are in Custodian's policy")
    ons = _hours_of_week(parts["on"])
    offs = _hours_of_week(parts["off"])
    if ons & offs:
        raise Unreadable("it turns the host on and off at the same time")
    days_of = defaultdict(list)
    for day, opens, closes in _windows(ons, offs):
        days_of[f"{opens:02}:00-{closes:02}:00"].append(day)
    zone = next((name for name, aliases in _ALIASES.items() if parts["tz"] in aliases.split()), None)
    windows = " / ".join(f"{format_days(days)} {times}" for times, days in days_of.items())
    return f"{windows} {zone or parse_zone(parts['tz']).key}"


def _hours_of_week(text: str) -> set[int]:
    found = _TIMES.findall(text)
    if not found or _TIMES.sub("", text).strip("[,]") or any(int(hour) > 23 for _, _, hour in found):
        raise Unreadable(f'"{text}" is not days and an hour, such as (M-F,19)')
    hours = set()
    for first, last, hour in found:
        start = _DAYS.index(first)
        end = _DAYS.index(last or first)
        hours |= {(start + step) % 7 * 24 + int(hour) for step in range((end - start) % 7 + 1)}
    return hours


def _windows(ons: set[int], offs: set[int]) -> Iterator[tuple[int, int, int]]:
    """From each start to the next stop, cut at midnight where that is a day or longer."""
    for start in sorted(ons):
        end = start + min((off - start) % _WEEK for off in offs)
        while end - start >= 24:
            yield start // 24 % 7, start % 24, 24
            start += 24 - start % 24
        if start < end:
            yield start // 24 % 7, start % 24, end % 24
