"""What gpu-warden itself and its copies of local disks cost, at us-east-1 list prices, with no free tier."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from ..history import Entry, Event
from ..units import HOUR
from .arithmetic import MONTH_HOURS, overlap

SWEEPS = MONTH_HOURS * 12
ALARM = 0.10
SERIES = 0.30
METRIC_READ = 0.01 / 1000
API_CALL = 0.01 / 1000
LAMBDA_SECOND = 0.0000133334  # at one gigabyte, on arm64
SNAPSHOT_GIGABYTE = 0.05
COST_EXPLORER = 0.01 * 6 * MONTH_HOURS / 24  # about six pages a day
SERIES_A_HOST = 3  # in the shipped agent configuration
SMALL_FLEET = 100  # up to this many hosts, reading each at every sweep costs too little to be worth skipping

GIGABYTE = 10**9
S3_GIGABYTE = 0.023  # for a month
# Dollars for each gigabyte that is sent or fetched, by the way that it takes:
DIRECTLY = 0.0003  # only the requests
THROUGH_INTERFACE_ENDPOINT = DIRECTLY + 0.01
THROUGH_NAT = DIRECTLY + 0.045
SLOWEST_GIGABYTES_AN_HOUR = 0.15 * 3600  # what the smallest GPU types are assumed to manage
CHEAPEST_GPU_HOUR = 0.20  # of any type: a host of unknown price costs at least this for each GPU
PAID_EVENTS = frozenset({Event.COPIED, Event.PUT_BACK, Event.COPY_FAILED, Event.COPY_DELETED, Event.RESIZED})


def monthly_cost(hosts: float, endpoints: float = 0) -> dict[str, float]:
    """Dollars by item, with that many always on. docs/performance.md says where the quantities come from."""
    series = hosts * SERIES_A_HOST
    reads = hosts * SWEEPS * (3 if hosts <= SMALL_FLEET else 0.6)
    return {
        "the stack": 3.00 + 0.40 + 1.00 + 11 * SERIES + 11 * ALARM,  # its dashboard, secret, key, metrics and alarms
        "functions": SWEEPS * (5 + 0.004 * hosts + 0.8 * endpoints) * LAMBDA_SECOND,
        "table and logs": 0.003 * (hosts + endpoints) + 0.10,
        "metric reads": reads * METRIC_READ,
        "alarms": (hosts + 3 * endpoints) * ALARM,
        "agent metrics": min(series, 10_000) * SERIES + max(0, series - 10_000) * 0.10 + hosts * 43_200 * API_CALL,
    }


def monthly_cluster_cost(workloads: float, insights_gpus: float = 0, idle_gpus: float = 0) -> dict[str, float]:
    """What `[[cluster]]` adds. `insights_gpus` are those that are read from Container Insights, `idle_gpus` too."""
    return {
        "the stack": ALARM,
        "functions": SWEEPS * (3 + 0.003 * workloads) * LAMBDA_SECOND,
        "table and logs": 0.015 * workloads,
        "metric reads": SWEEPS * (2 * insights_gpus + 3 * idle_gpus) * METRIC_READ,
    }


class EventCosts:
    """What copies and dearer fallback types cost in one period: each event on its day, and storage by the hour."""

    def __init__(self, start: datetime, end: datetime) -> None:
        self._start = start
        self._end = end
        self.dollars = 0.0

    def add_entries(self, entries: Iterable[Entry]) -> None:
        """A deletion counts even if it came after the period."""
        for entry in entries:
            evidence = entry.evidence
            if entry.event is Event.COPY_DELETED:
                self.add_kept(int(evidence["bytes"] or 0), datetime.fromisoformat(str(evidence["made"])), entry.at)
            elif entry.event in PAID_EVENTS and self._start <= entry.at <= self._end:
                self.dollars += float(evidence["dollars"] or 0)

    def add_kept(self, size: int, since: datetime, until: datetime) -> None:
        kept_for = overlap(since, until, self._start, self._end)
        self.dollars += monthly_storage_cost(size) * (kept_for / HOUR) / MONTH_HOURS


def monthly_storage_cost(size: int) -> float:
    return size / GIGABYTE * S3_GIGABYTE


def transfer_cost(size: int, route_price: float) -> float:
    return size / GIGABYTE * route_price


def cost_of_a_copy(size: int, *, route_price: float, hourly: float) -> float:
    """The cost of making a copy while its host runs on, and of keeping it for a month."""
    host_time = size / GIGABYTE / SLOWEST_GIGABYTES_AN_HOUR * hourly
    return host_time + transfer_cost(size, route_price) + monthly_storage_cost(size)


def pause_after_paying(dollars: float, hourly: float | None) -> timedelta:
    """The pause is so long that transfers that keep failing add a tenth at most to the host's price."""
    return HOUR * (10 * dollars / (hourly or CHEAPEST_GPU_HOUR))
