"""A week of readings for the audit."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from math import ceil
from statistics import fmean

from gpu_warden.aws.account import Account
from gpu_warden.aws.fleets import Fleets
from gpu_warden.aws.metrics import Query, Readings
from gpu_warden.core.ec2 import Hardware, Host
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.money.usage import PERIOD, WEEK, Usage
from gpu_warden.core.signals import Dimensions, Point
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.kinds.endpoint.rules.facts import Endpoint, Unit, UnitType
from gpu_warden.kinds.host.metrics import MEMORY_USED, UTILIZATION, HostMetrics

_STATS = {UTILIZATION: ("Average", "Maximum"), MEMORY_USED: ("Average", "Maximum", "Minimum")}


class UsageReader:
    def __init__(self, account: Account, end: datetime) -> None:
        self._metrics = account.metrics
        self._hosts = account.service(HostMetrics)
        self._fleets = account.service(Fleets)
        self._region = account.clients.region
        self._settings = account.settings
        self._start = end - WEEK
        self._end = end

    def of_hosts(
        self, hosts: Sequence[tuple[Host, Hardware, float | None]], sources: dict[str, tuple[Dimensions, ...]]
    ) -> list[Usage]:
        queries = [
            self._query(name, source, stat)
            for host, _, _ in hosts
            for source in sources[host.id]
            for name, stats in _STATS.items()
            for stat in stats
        ]
        readings = self._metrics.read(queries, self._start, self._end, PERIOD)
        activity = self._hosts.activity(
            {host.id: host.vcpus or kit.vcpus for host, kit, _ in hosts}, self._start, self._end
        )
        found = []
        for host, hardware, hourly in hosts:
            usage = Usage(
                resource=host.resource(hourly),
                kind="host",
                region=self._region,
                gpus=hardware.gpus,
                hardware=hardware,
                activity=activity[host.id],
            )
            usage = replace(usage, obstacle=self._fleets.manager_of(host), prepaid=host.prepaid, is_spot=host.is_spot)
            found.append(
                self._with_gpus(
                    replace(usage, uptime=self._uptime(host, activity[host.id].cpu)), sources[host.id], readings
                )
            )
        return found

    def of_endpoint(self, endpoint: Endpoint) -> Usage:
        def query(name: str, variant: str, stat: str) -> Query:
            return Query(
                namespace="/aws/sagemaker/Endpoints",
                name=name,
                dimensions=(("EndpointName", endpoint.name), ("VariantName", variant)),
                stat=stat,
            )

        fleets = [fleet for fleet in endpoint.fleets if fleet.gpus]
        load = self._metrics.read(
            (query("GPUUtilization", f.variant, "Average") for f in fleets), self._start, self._end, PERIOD
        )
        shares = (
            [
                Point(at, value / (f.gpus or 1))
                for at, value in load[query("GPUUtilization", f.variant, "Average")] or ()
            ]
            for f in fleets
        )
        held = {f: query("GPUMemoryUtilization", f.variant, "Maximum") for f in fleets if f.gpu_memory_mb}
        hourly = self._metrics.read([*map(_requests, endpoint.units), *held.values()], self._start, self._end, HOUR)
        counts = [hourly[_requests(unit)] for unit in endpoint.units]
        memory = [
            value / 100 / (f.gpus or 1) * f.gpu_memory_mb for f, one in held.items() for _, value in hourly[one] or ()
        ]
        zero = {unit.fleet: unit.can_reach_zero for unit in endpoint.units if unit.kind is not UnitType.SHADOW}
        return Usage(
            resource=endpoint.resource(),
            kind="endpoint",
            region=self._region,
            gpus=sum(fleet.instances * (fleet.gpus or 0) for fleet in fleets),
            mean=_combined(shares, fmean),
            peak_memory_mb=max(memory, default=None),
            requests=_combined(counts, sum) if any(counts) and None not in counts else None,
            removable_hourly=total(
                times(fleet.hourly, max(0, fleet.instances - (not all_go))) for fleet, all_go in zero.items()
            ),
        )

    def _query(self, name: str, source: Dimensions, stat: str) -> Query:
        return Query(namespace=self._settings.metrics.namespace, name=name, dimensions=source, stat=stat)

    def _uptime(self, host: Host, cpu: Sequence[Point]) -> float:
        """From the first time that it was seen up. A host with no CPU series at all is taken to be always on."""
        if not cpu or host.booted <= self._start:
            return 1
        return min(1, len(cpu) * PERIOD / max(PERIOD, self._end - 10 * MINUTE - cpu[0].at))

    def _with_gpus(self, usage: Usage, sources: Sequence[Dimensions], readings: Readings) -> Usage:
        cards = [
            source
            for source in sources
            if "index" in dict(source) and readings[self._query(UTILIZATION, source, "Maximum")]
        ]

        def series(name: str, stat: str, combine: Callable[[list[float]], float]) -> list[Point]:
            return _combined((readings[self._query(name, source, stat)] for source in cards or sources), combine)

        memory = series(MEMORY_USED, "Maximum", max)
        limit = self._settings.idle.gpu_percent
        fullest = max((value for _, value in memory), default=None)
        used = None
        if len({dict(card)["index"] for card in cards}) >= usage.gpus:
            peaks = {card: readings[self._query(UTILIZATION, card, "Maximum")] or () for card in cards}
            used = len(
                {dict(card)["index"] for card, points in peaks.items() if any(value >= limit for _, value in points)}
            )
        elif not cards and fullest and all(value < fullest / 20 for _, value in series(MEMORY_USED, "Minimum", min)):
            # A rollup has no series for each card, but a card that never works never holds memory either.
            means = dict(series(MEMORY_USED, "Average", fmean))
            used = max(ceil(means.get(at, top) * usage.gpus / top - 0.1) for at, top in memory if top > fullest / 2)
        mean = series(UTILIZATION, "Average", fmean)
        peak = series(UTILIZATION, "Maximum", max)
        return replace(usage, mean=mean, peak=peak, peak_memory_mb=fullest, gpus_used=used)


def _requests(unit: Unit) -> Query:
    if unit.kind is UnitType.COMPONENT:
        return Query(
            namespace="AWS/SageMaker",
            name="Invocations",
            dimensions=(("InferenceComponentName", unit.name),),
            stat="Sum",
        )
    if unit.kind is UnitType.ASYNC:  # it has no Invocations
        name = "ModelLatency"
        stat = "SampleCount"
    else:
        name = "Invocations"
        stat = "Sum"
    return Query(
        namespace="AWS/SageMaker",
        name=name,
        dimensions=(("EndpointName", unit.endpoint), ("VariantName", unit.name)),
        stat=stat,
    )


def _combined(series: Iterable[Sequence[Point] | None], combine: Callable[[list[float]], float]) -> list[Point]:
    values = defaultdict(list)
    for at, value in (point for points in series for point in points or ()):
        values[at].append(value)
    return [Point(at, combine(values[at])) for at in sorted(values)]
