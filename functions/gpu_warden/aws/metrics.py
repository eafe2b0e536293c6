"""Reading CloudWatch series in bulk. A series that could not be read in full is None, never empty."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from math import isfinite
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gpu_warden.core.chunks import chunks
from gpu_warden.core.facts.signals import Dimensions, Point, Series
from gpu_warden.log import log

from .clients import FAILURES, ODD_REPLY, Clients, Pace, describe

if TYPE_CHECKING:
    from types_boto3_cloudwatch.type_defs import MetricStatTypeDef


class Query(NamedTuple):
    namespace: str
    name: str
    dimensions: Dimensions
    stat: str


Readings = dict[Query, list[Point] | None]
Name = TypeVar("Name")


def floor(moment: datetime, period: timedelta) -> datetime:
    return moment - (moment - datetime(2000, 1, 1, tzinfo=UTC)) % period


def metric_stat(query: Query, period_seconds: int) -> MetricStatTypeDef:
    # No unit: the agent publishes none, and a query that names one matches nothing.
    dimensions: Any = [{"Name": name, "Value": value} for name, value in query.dimensions]
    metric: Any = {"Namespace": query.namespace, "MetricName": query.name, "Dimensions": dimensions}
    return {"Metric": metric, "Period": period_seconds, "Stat": query.stat}


def dimensions_of(listed: Iterable[Any]) -> Dimensions:
    return tuple(sorted((dimension["Name"], dimension["Value"]) for dimension in listed))


def most_detailed(series: Sequence[Query]) -> list[Query]:
    """For a metric whose samples appear under several sets of dimensions: the series with the largest set."""
    most = max(len(query.dimensions) for query in series)
    return [query for query in series if len(query.dimensions) == most]


class Metrics:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._listing = Pace(per_second=25, burst=25)

    def read(self, queries: Iterable[Query], start: datetime, end: datetime, period: timedelta) -> Readings:
        """Points are oldest first."""
        if start >= end:
            return {query: [] for query in queries}
        readings: Readings = {}
        for batch in chunks(list(dict.fromkeys(queries)), size=500):
            try:
                readings |= self._read_batch(batch, start, end, period)
            except FAILURES as error:
                log.warning("Could not read %d series: %s", len(batch), describe(error))
                readings |= dict.fromkeys(batch)
        return readings

    def read_series(
        self, queries: Mapping[Name, Query], start: datetime, end: datetime, period: timedelta
    ) -> dict[Name, Series]:
        readings = self.read(queries.values(), start, end, period)
        return {
            name: Series(since=start, points=readings[query] or (), failed=readings[query] is None)
            for name, query in queries.items()
        }

    def series(self, having: dict[str, str | None], namespace: str = "", name: str = "") -> list[Query]:
        """The series of the last two weeks that have at least these dimensions. New ones take 15 minutes to show."""
        request: dict[str, Any] = {
            "Dimensions": [{"Name": key, **({"Value": value} if value else {})} for key, value in having.items()],
            **({"Namespace": namespace} if namespace else {}),
            **({"MetricName": name} if name else {}),
        }
        found = set()
        self._listing.wait()
        for page in self._clients.cloudwatch.get_paginator("list_metrics").paginate(**request):
            for metric in page["Metrics"]:
                dimensions = dimensions_of(metric.get("Dimensions", []))
                found.add(Query(metric["Namespace"], metric["MetricName"], dimensions, stat=""))
            self._listing.wait()
        return sorted(found)

    def _read_batch(self, batch: Sequence[Query], start: datetime, end: datetime, period: timedelta) -> Readings:
        seconds = int(period.total_seconds())
        queries = {f"q{number}": query for number, query in enumerate(batch)}
        points: dict[str, list[Point]] = {key: [] for key in queries}
        status: dict[str, str] = {}
        moments: dict[float, datetime] = {}  # shared between series: it halves the memory of a large sweep
        pages = self._clients.cloudwatch.get_paginator("get_metric_data").paginate(
            MetricDataQueries=[{"Id": key, "MetricStat": metric_stat(queries[key], seconds)} for key in queries],
            StartTime=start,
            EndTime=end,
            ScanBy="TimestampAscending",
        )
        for result in (result for page in pages for result in page["MetricDataResults"]):
            key = result.get("Id", "")
            try:
                points[key] += _points(result, moments)
                if status.get(key) in (None, "Complete", "PartialData"):
                    status[key] = result["StatusCode"]
            except ODD_REPLY:
                status[key] = "Unreadable"
        return {query: sorted(points[key]) if status.get(key) == "Complete" else None for key, query in queries.items()}


def _points(result: Mapping[str, Any], moments: dict[float, datetime]) -> Iterator[Point]:
    if not isfinite(sum(result["Values"])):  # NaN is below no threshold and above none, so it would read as quiet
        raise ValueError("A value is not a number.")
    for at, value in zip(result["Timestamps"], result["Values"], strict=True):
        if (epoch := at.timestamp()) not in moments:
            moments[epoch] = datetime.fromtimestamp(epoch, UTC)
        yield Point(moments[epoch], value)
