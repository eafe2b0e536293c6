"""An interval that went unbilled, the part of it that would have been billed, and its price."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from operator import itemgetter

from ..facts.signals import Point
from ..history import Entry
from ..resource import Resource
from ..units import HOUR, MINUTE
from .arithmetic import times
from .habit import LONGEST_HISTORY, Habit, hour_parts

LONGEST_CREDIT = 72 * HOUR  # with no history to go by: by then somebody would have noticed it anyway
LONGEST_REACH = LONGEST_HISTORY  # no entry earns for longer
REGRET = 30 * MINUTE  # a stop was needed again if the resource is wanted within this long


class Basis(StrEnum):
    """How we know that a credit's hours would have been billed."""

    SEEN = "seen"  # it is no stop that was made: a would-be stop, or instances that were spared
    OWN_SIZES = "own-sizes"  # a group that we took to zero would have kept its members
    HABIT = "history"
    FLAT = "72-hours"
    UNREAD = "unknown"  # its history could not be read, so no hour is credited


@dataclass(frozen=True, slots=True)
class Credit:
    resource: Resource
    start: datetime
    end: datetime
    hourly: float | None  # for all its instances
    instances: float = 1
    sure_share: float = 1  # of its list price, which surely left the bill, given commitments and discounts
    basis: Basis = Basis.SEEN
    habit: Habit | None = field(default=None, repr=False)
    was_needed_again: bool = False
    price_changes: Sequence[Point] = ()  # on Spot, since its start. `within` works them into `hourly`.
    _hours: float | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def flat(cls, stop: Entry) -> "Credit":
        return cls(stop.resource, stop.at, stop.at + LONGEST_CREDIT, stop.resource.hourly, basis=Basis.FLAT)

    def within(self, start: datetime, end: datetime) -> "Credit":
        """Returns the part of it in that period, at the mean price of that part's credited hours."""
        part = replace(self, start=max(self.start, start), end=min(self.end, end), price_changes=())
        if self.hourly is None or not self.price_changes or part.hours <= 0:
            return part
        prices = [self.hourly, *(price for _, price in self.price_changes)]
        dollars = sum(
            share * prices[bisect_right(self.price_changes, hour, key=itemgetter(0))] for hour, share in part.by_hour()
        )
        return replace(part, hourly=dollars / part._hours_each)

    @property
    def hours(self) -> float:
        return self._hours_each * self.instances

    @property
    def dollars(self) -> float | None:
        return None if self.basis is Basis.UNREAD else times(self.hourly, self._hours_each)

    @property
    def _hours_each(self) -> float:
        hours = self._hours
        if hours is None:
            hours = sum(part for _, part in self._parts()) if self._is_weighted else (self.end - self.start) / HOUR
            object.__setattr__(self, "_hours", hours)  # reports ask for it many times
        return hours

    @property
    def _is_weighted(self) -> bool:
        return self.basis in (Basis.HABIT, Basis.UNREAD)

    @property
    def saved(self) -> float | None:
        return times(self.dollars, self.sure_share)

    def by_hour(self) -> Iterator[tuple[datetime, float]]:
        """Yields the start of each UTC hour that is credited, and the part of it that one instance is."""
        return ((datetime.fromtimestamp(hour * 3600, UTC), part) for hour, part in self._parts())

    def _parts(self) -> Iterator[tuple[int, float]]:
        for hour, part in hour_parts(self.start, self.end) if self.basis is not Basis.UNREAD else ():
            if share := self.habit.share_of(hour) if self.habit else 1:
                yield hour, part * share
