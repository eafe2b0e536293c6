"""Billed GPU spend by day: the month so far, its forecast, and whether it has jumped or is creeping."""

from calendar import monthrange
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from statistics import fmean, pstdev

from gpu_warden.core.units import DAY, dollars

TRAILING_DAYS = 30
WORTH_SAYING = 10  # dollars a day
JUMP = 1.25
CREEP = 1.15

Daily = Mapping[date, Mapping[str, float]]  # by day, then by the value of one tag


@dataclass(frozen=True)
class Spend:
    yesterday: float
    month: float
    forecast: float
    flags: tuple[str, ...]


def spend_up_to(daily: Daily, today: date, tag: str) -> Spend:
    days = [daily.get(today - back * DAY, {}) for back in range(TRAILING_DAYS + 1, 0, -1)]
    sums = [sum(day.values()) for day in days]
    month = sum(sums[len(sums) - today.day + 1 :])
    forecast = month + fmean(sums[-7:]) * (monthrange(today.year, today.month)[1] - today.day + 1)
    flags = tuple(filter(None, (_jump(days, sums, tag), _creep(days, sums, tag))))
    return Spend(yesterday=sums[-1], month=month, forecast=forecast, flags=flags)


def _jump(days: list[Mapping[str, float]], sums: list[float], tag: str) -> str:
    usual = fmean(sums[:-1])
    if sums[-1] <= max(usual * JUMP, usual + 3 * pstdev(sums[:-1]), usual + WORTH_SAYING):
        return ""
    behind = _behind(days[:-1], days[-1:], tag)
    return f"Yesterday's spend jumped to {dollars(sums[-1])}, from a usual {dollars(usual)}. {behind}"


def _creep(days: list[Mapping[str, float]], sums: list[float], tag: str) -> str:
    """Whole weeks are compared, so that weekends cancel out. Yesterday is left to `_jump`."""
    weeks = [fmean(sums[first : first + 7]) for first in range(len(sums) - 29, len(sums) - 1, 7)]
    rises = sum(later > earlier for earlier, later in pairwise(weeks))
    if rises < 2 or weeks[-1] < max(*weeks, weeks[0] * CREEP, weeks[0] + WORTH_SAYING):
        return ""
    behind = _behind(days[-29:-22], days[-8:-1], tag)
    return f"Spend has slowly risen from {dollars(weeks[0])} to {dollars(weeks[-1])} a day in four weeks. {behind}"


def _behind(before: list[Mapping[str, float]], after: list[Mapping[str, float]], tag: str) -> str:
    rise: Counter[str] = Counter()
    for sign, days in ((-1, before), (1, after)):
        for day in days:
            rise.update({value: sign * amount / len(days) for value, amount in day.items()})
    ((value, amount),) = rise.most_common(1)
    whose = f"{tag} = {value}" if value else f"spend with no {tag} tag"
    return f"The largest rise is {whose}: {dollars(amount, ' a day')}."
