"""What the copy of a local disk costs, at us-east-1 list prices."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from gpu_warden.core.history import Entry, Event
from gpu_warden.core.units import HOUR

from .arithmetic import MONTH_HOURS

GIGABYTE = 10**9
S3_GIGABYTE = 0.023  # for a month
# Dollars for each gigabyte that is sent or fetched, by the way that it takes:
DIRECTLY = 0.0003  # only the requests
THROUGH_INTERFACE_ENDPOINT = DIRECTLY + 0.01
THROUGH_NAT = DIRECTLY + 0.045
SLOWEST_GIGABYTES_AN_HOUR = 0.15 * 3600  # what the smallest GPU types are assumed to manage
CHEAPEST_GPU_HOUR = 0.20  # of any type: a host of unknown price costs at least this for each GPU
COPY_EVENTS = frozenset({Event.COPIED, Event.PUT_BACK, Event.COPY_FAILED, Event.COPY_DELETED})


class CopyCosts:
    """What copies cost in one period: each transfer on its day, and storage by the hour."""

    def __init__(self, start: datetime, end: datetime) -> None:
        self._start = start
        self._end = end
        self.dollars = 0.0

    def add_entries(self, entries: Iterable[Entry]) -> None:
        """A deletion counts even if it came after the period."""
        for entry in (one for one in entries if one.event in COPY_EVENTS):
            evidence = entry.evidence
            if entry.event is Event.COPY_DELETED:
                self.add_kept(int(evidence["bytes"] or 0), datetime.fromisoformat(str(evidence["made"])), entry.at)
            elif self._start <= entry.at <= self._end:
                self.dollars += float(evidence["dollars"] or 0)

    def add_kept(self, size: int, since: datetime, until: datetime) -> None:
        kept_for = max(timedelta(0), min(until, self._end) - max(since, self._start))
        self.dollars += monthly_storage_cost(size) * (kept_for / HOUR) / MONTH_HOURS


def monthly_storage_cost(size: int) -> float:
    return size / GIGABYTE * S3_GIGABYTE


def transfer_cost(size: int, route_price: float) -> float:
    return size / GIGABYTE * route_price


def cost_of_a_copy(size: int, *, route_price: float, hourly: float) -> float:
    """Making it, while the host runs on, and keeping it for a month."""
    host_time = size / GIGABYTE / SLOWEST_GIGABYTES_AN_HOUR * hourly
    return host_time + transfer_cost(size, route_price) + monthly_storage_cost(size)


def pause_after_paying(dollars: float, hourly: float | None) -> timedelta:
    """So that transfers that keep failing add a tenth at most to the host's price."""
    return HOUR * (10 * dollars / (hourly or CHEAPEST_GPU_HOUR))
