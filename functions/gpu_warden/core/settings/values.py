"""The types of value that several sections share. A list of holidays has dates, and codes such as DE-BY."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationInfo

from ..parsing import DASHES, Unreadable, parse_duration
from ..tags import LONGEST_WINDOW, SHORTEST_WINDOW
from ..units import DAY, MINUTE


def duration(least: timedelta, most: timedelta) -> PlainValidator:
    return PlainValidator(lambda value: parse_duration(str(value), least, most))


Window = Annotated[timedelta, duration(SHORTEST_WINDOW, LONGEST_WINDOW)]
AfterHoursWindow = Annotated[timedelta, duration(5 * MINUTE, LONGEST_WINDOW)]
WarningTime = Annotated[timedelta, duration(2 * MINUTE, DAY)]
MorningGrace = Annotated[timedelta, duration(timedelta(0), DAY)]
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Percent = Annotated[float, Field(gt=0, le=100)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Name = Annotated[str, Field(min_length=1, max_length=255)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        defer_build=True,  # all sections are then built once, together
        regex_engine="python-re",  # the default engine adds milliseconds to every cold start
    )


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
    names = tuple(str(item).strip() for item in listed)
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
