"""Reading a week of hosts' metrics for the audit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from gpu_warden.aws.account import GpuHost
from gpu_warden.aws.clients import FAILURES
from gpu_warden.aws.fleets import Fleets
from gpu_warden.aws.host_metrics import MEMORY_USED, UTILIZATION, HostMetrics, with_rollups
from gpu_warden.aws.metrics import Column, Query, merged_columns
from gpu_warden.core.chunks import chunks
from gpu_warden.core.facts.ec2 import Hardware, Host, Power
from gpu_warden.core.facts.signals import Activity, Dimensions, Point
from gpu_warden.core.money.uptime import Uptime
from gpu_warden.core.money.usage import PERIOD, WEEK, Usage, usage_of
from gpu_warden.core.units import HOUR
from gpu_warden.engine.capabilities.survey import Survey

from .meter import HostMeter
from .usage.cards import Columns, IdleCards, UsedCards, card_of, highest

HOSTS_AT_ONCE = 10  # a week of one host can be 60,000 values
GPU_POWER = "GPUPowerUtilization"  # EC2's own, on some types
RAM_USED = {"mem_used": False, "mem_used_percent": True}  # the agent's metrics, and whether each is a percentage


class HostReader:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._account = survey.account
        self._metrics = survey.account.service(HostMetrics)
        self._end = survey.end
        self._start = survey.end - WEEK
        self._cards = IdleCards(survey.account, self._start, self._end)
        self._moments = [self._start + number * PERIOD for number in range(WEEK // PERIOD)]

    def read(self, hosts: Sequence[GpuHost], ran: Mapping[str, Sequence[Uptime]]) -> Iterator[Usage]:
        published = self._published()
        sources = with_rollups(published or {}, (host.id for host, _ in hosts))
        for batch in chunks(hosts, size=HOSTS_AT_ONCE):
            vcpus = {host.id: host.vcpus or hardware.vcpus for host, hardware in batch}
            activity = self._metrics.activity(vcpus, self._start, self._end)
            usages = [
                replace(self._usage(host, hardware, ran.get(host.id, []), activity[host.id]), sources=sources[host.id])
                for host, hardware in batch
            ]
            if published is None:
                yield from map(_unreadable, usages)
            else:
                yield from self._with_power(self._with_memory(self._with_use(usages)))

    def _published(self) -> Mapping[str, set[Dimensions]] | None:
        """Hours and cost need no GPU metrics, so a failure here does not lose them. The timeline has named it."""
        try:
            return self._account.service(HostMeter).published(self._end)
        except FAILURES:
            return None

    def _usage(self, host: Host, hardware: Hardware, uptimes: Sequence[Uptime], activity: Activity) -> Usage:
        if activity.failed:
            self._survey.report(host.id, f"The CPU, network or disk use of {host.id} could not be read.")
        usage = usage_of(host.resource(None), "host", uptimes)
        is_gone = host.power is Power.GONE
        if not (is_gone or (uptimes and uptimes[-1].resource.type == host.type)):
            usage = replace(usage, resource=host.resource(self._account.prices.of_host(host)))
        return replace(
            usage.known_since(host.created, self._end),
            gpus=hardware.gpus,
            is_switched=True,
            host=host,
            hardware=replace(hardware, vcpus=host.vcpus or hardware.vcpus),
            activity=activity,
            obstacle="" if is_gone else self._account.service(Fleets).manager_of(host),
            prepaid=host.prepaid,
            age=self._end - (host.created or host.booted),
            is_running=host.power is Power.RUNNING,
            is_spot=host.is_spot,
            is_gone=is_gone,
        )

    def _with_use(self, usages: Sequence[Usage]) -> list[Usage]:
        queries = [query for usage in usages for query in self._use_queries(usage)]
        columns = self._account.metrics.read_columns(queries, self._start, self._end, PERIOD)
        return [self._measured(usage, columns) for usage in usages]

    def _use_queries(self, usage: Usage) -> Iterator[Query]:
        yield from self._cards.queries(usage.uptimes, usage.sources)
        for source in usage.sources:
            yield from (self._metrics.gpu_query(UTILIZATION, source, stat) for stat in ("Average", "Maximum"))
        yield from self._used_cards(usage).queries()

    def _used_cards(self, usage: Usage) -> UsedCards:
        return UsedCards(self._account, usage.sources, usage.gpus, self._account.settings.idle.gpu_percent)

    def _measured(self, usage: Usage, columns: Columns) -> Usage:
        def read(name: str, stat: str, sources: Iterable[Dimensions]) -> list[Column]:
            return [
                column for source in sources if (column := columns.get(self._metrics.gpu_query(name, source, stat)))
            ]

        if any(columns[query] is None for query in self._use_queries(usage)):
            self._survey.report(usage.resource.id, f"The GPU use of {usage.resource.id} could not be read.")
            return _unreadable(usage)
        cards = [source for source in usage.sources if card_of(source) and read(UTILIZATION, "Maximum", [source])]
        sources = cards or usage.sources
        used = self._used_cards(usage).count(columns)
        mean = self._points(merged_columns(read(UTILIZATION, "Average", sources), fmean))
        peak = self._points(merged_columns(read(UTILIZATION, "Maximum", sources), max))
        readings = self._cards.readings(usage.uptimes, usage.sources, columns)
        return replace(usage, mean=mean, peak=peak, gpus_used=used, readings=readings)

    def _with_memory(self, usages: Sequence[Usage]) -> list[Usage]:
        """Only the week's peaks matter, so hours are fine enough."""
        measured = [usage for usage in usages if usage.peak]
        on_cards = {
            usage.resource.id: [self._metrics.gpu_query(MEMORY_USED, source, "Maximum") for source in usage.sources]
            for usage in measured
        }
        in_ram = {usage.resource.id: self._ram_series.get(usage.resource.id, []) for usage in measured}
        queries = (query for wanted in (*on_cards.values(), *in_ram.values()) for query in wanted)
        columns = self._account.metrics.read_columns(queries, self._start, self._end, HOUR)
        return [
            replace(
                usage,
                peak_memory_mb=highest(columns[query] or [] for query in on_cards.get(usage.resource.id, ())),
                peak_ram_mb=_peak_ram_mb(usage, {query: columns[query] for query in in_ram.get(usage.resource.id, ())}),
            )
            for usage in usages
        ]

    def _with_power(self, usages: Sequence[Usage]) -> Iterator[Usage]:
        lacking = [usage.resource.id for usage in usages if usage.has_unmeasured_hours and not usage.is_gone]
        listed = self._power_series if lacking else {}
        queries = (query for host in lacking for query in (listed or {}).get(host, ()))
        columns = self._account.metrics.read_columns(queries, self._start, self._end, PERIOD)
        for usage in usages:
            host = usage.resource.id
            own = [columns[query] for query in (listed or {}).get(host, ()) if query in columns]
            if None in own:
                self._survey.report(host, f"The GPU power of {host} could not be read.")
            if None in own or (listed is None and host in lacking):
                yield _unreadable(usage)
            else:
                yield replace(usage, power=self._points(merged_columns([column for column in own if column], max)))

    @cached_property
    def _power_series(self) -> Mapping[str, list[Query]] | None:
        """A host has one series for itself, and one for each card."""
        return self._survey.attempt("the list of GPU power metrics", lambda: self._by_host("AWS/EC2", [GPU_POWER]))

    @cached_property
    def _ram_series(self) -> Mapping[str, list[Query]]:
        namespace = self._account.settings.metrics.namespace
        return self._survey.attempt("the list of RAM metrics", lambda: self._by_host(namespace, RAM_USED)) or {}

    def _by_host(self, namespace: str, names: Iterable[str]) -> dict[str, list[Query]]:
        found = defaultdict(list)
        for name in names:
            for series in self._account.metrics.series({"InstanceId": None}, namespace, name):
                found[dict(series.dimensions)["InstanceId"]].append(series._replace(stat="Maximum"))
        return found

    def _points(self, column: Column) -> list[Point]:
        return [Point(at, value) for at, value in zip(self._moments, column, strict=False) if value is not None]


def _unreadable(usage: Usage) -> Usage:
    """What could not be read may have shown work, so nothing is guessed from the rest."""
    return replace(usage, activity=usage.activity and replace(usage.activity, failed=True))


def _peak_ram_mb(usage: Usage, columns: Columns) -> float | None:
    """It is unknown unless the readings cover most of the host's hours."""
    whole = usage.hardware.memory_mb if usage.hardware else 0
    peaks = (
        (highest([column]) or 0) * (whole / 100 if RAM_USED[query.name] else 2**-20)
        for query, column in columns.items()
        if column and len(column) - column.count(None) >= usage.hours / 2
    )
    return max(peaks, default=None)
