"""A list of holidays: dates, and the codes of countries or regions."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from typing import Annotated

from pydantic import PlainValidator, ValidationInfo

from gpu_warden.core.parsing import DASHES, Unreadable

Calendars = Callable[[str], Iterable[date]]  # the public holidays for a code such as DE-BY


@dataclass(frozen=True)
class HolidayList:
    names: tuple[str, ...] = ()
    days: frozenset[date] = frozenset()


def no_calendars(code: str) -> Iterable[date]:
    raise Unreadable(f"the holidays of {code} are not known here")


def _read(value: object, info: ValidationInfo) -> HolidayList:
    calendars: Calendars = info.context or no_calendars
    listed = value if isinstance(value, list) else [value]
    names = tuple(str(one).strip() for one in listed)
    return HolidayList(names=names, days=frozenset(day for name in names for day in _days(name, calendars)))


def _days(written: str, calendars: Calendars) -> Iterable[date]:
    name = re.sub(r"\s*[-_/. ]\s*", "-", written.translate(DASHES)).upper()
    if name[:1].isalpha():
        return calendars(name)
    parts = re.fullmatch(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})", name)
    if not parts:
        raise Unreadable(f'"{written}" is neither a date such as 2027-12-24 (the year first) nor a code such as DE-BY')
    try:
        return [date(year=int(parts[1]), month=int(parts[2]), day=int(parts[3]))]
    except ValueError:
        raise Unreadable(f"there is no date {name}") from None


Holidays = Annotated[HolidayList, PlainValidator(_read)]
