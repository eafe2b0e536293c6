"""A week of each endpoint."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from statistics import fmean

from gpu_warden.aws.account import Account
from gpu_warden.core.facts.signals import Point
from gpu_warden.core.money.audit import Audit
from gpu_warden.core.money.uptime import Uptime, hours_by
from gpu_warden.core.money.usage import PERIOD, WEEK, Usage, combined, usage_of
from gpu_warden.core.units import HOUR
from gpu_warden.engine.capabilities.survey import AuditPart

from .endpoints import Endpoints, gpu_query, requests_query
from .meter import EndpointMeter
from .rules.facts import GPU_METRICS, PREFIX, Endpoint, UnitType


class EndpointAudit(AuditPart):
    what = "endpoints"
    _deleted: Sequence[str] = ()

    def usage(self) -> Iterator[Usage]:
        survey = self.survey
        ran = survey.ran(EndpointMeter)
        present = survey.timeline(EndpointMeter).present
        known = {resource_id.removeprefix(PREFIX) for resource_id in (*ran, *present)}
        self._deleted = sorted((survey.attempt("deleted endpoints", self._with_readings) or set()) - known)
        readings = survey.readings(EndpointMeter, [uptime for uptimes in ran.values() for uptime in uptimes])
        survey.progress(0, len(known))
        for name in sorted(known):
            uptimes = ran.get(PREFIX + name, [])
            if latest := present.get(PREFIX + name):
                describe = partial(survey.account.service(Endpoints).describe, name, latest.resource.tags)
                if endpoint := survey.attempt(f"the endpoint {name}", describe):
                    yield replace(_read_endpoint(survey.account, endpoint, uptimes, survey.end), readings=readings)
            else:
                yield replace(usage_of(uptimes[-1].resource, "endpoint", uptimes), is_gone=True, readings=readings)
            survey.progress(1, 0)

    def amend(self, audit: Audit) -> Audit:
        return replace(audit, deleted_endpoints=self._deleted)

    def _with_readings(self) -> set[str]:
        """The endpoints that had GPU readings in the last two weeks."""
        found = self.survey.account.metrics.series({"EndpointName": None}, GPU_METRICS, "GPUUtilization")
        return {dict(series.dimensions)["EndpointName"] for series in found}


def _read_endpoint(account: Account, endpoint: Endpoint, uptimes: Sequence[Uptime], end: datetime) -> Usage:
    queries = {fleet: gpu_query(endpoint.name, fleet.variant, "Average") for fleet in endpoint.fleets if fleet.gpus}
    series = account.metrics.read_series(queries, end - WEEK, end, PERIOD)
    shares = ([Point(at, load / (fleet.gpus or 1)) for at, load in series[fleet].points] for fleet in series)
    return replace(
        usage_of(endpoint.resource(), "endpoint", uptimes).known_since(endpoint.created, end),
        mean=combined(shares, fmean),
        peak_memory_mb=_peak_memory_mb(account, endpoint, end),
        requests=_read_requests(account, endpoint, end),
        removable=_removable(endpoint, uptimes),
    )


def _removable(endpoint: Endpoint, uptimes: Sequence[Uptime]) -> list[Point] | None:
    """What the instances cost that could have gone in each period."""
    units = (unit for unit in endpoint.units if unit.kind is not UnitType.SHADOW)
    stay = {unit.fleet.variant: 0 if unit.can_reach_zero else 1 for unit in units}
    dollars: dict[datetime, float] = defaultdict(float)
    for uptime in (uptime for uptime in uptimes if uptime.part in stay):
        if uptime.resource.hourly is None:
            return None
        spare = max(0, 1 - stay[uptime.part] / uptime.instances)
        for at, hours in hours_by(uptime.span, PERIOD):
            dollars[at] += spare * uptime.resource.hourly * hours
    return [Point(*item) for item in sorted(dollars.items())]


def _peak_memory_mb(account: Account, endpoint: Endpoint, end: datetime) -> float | None:
    fleets = (fleet for fleet in endpoint.fleets if fleet.gpu_memory_mb)
    queries = {fleet: gpu_query(endpoint.name, fleet.variant, "Maximum", "GPUMemoryUtilization") for fleet in fleets}
    peaks = account.metrics.read_series(queries, end - WEEK, end, HOUR)
    fullest = ((fleet, percent) for fleet, series in peaks.items() for _, percent in series.points)
    held = (percent / 100 / (fleet.gpus or 1) * fleet.gpu_memory_mb for fleet, percent in fullest)
    return max(held, default=None)


def _read_requests(account: Account, endpoint: Endpoint, end: datetime) -> list[Point] | None:
    """With no request at all, only as much is known as of the variant with the fewest readings."""
    read = account.metrics.read(map(requests_query, endpoint.units), end - WEEK, end, HOUR).values()
    counts = [list(points) for points in read if points is not None]
    if not counts or len(counts) < len(read):
        return None
    requests = combined(counts, sum)
    return requests if any(point.value for point in requests) else min(counts, key=len) or None


AUDITS = (EndpointAudit,)
