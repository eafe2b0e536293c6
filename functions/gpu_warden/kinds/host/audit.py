"""A week of each GPU host, also of those that are stopped or gone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import chain
from math import ceil
from statistics import fmean

from gpu_warden.aws.account import Account, GpuHost, gpu_hosts
from gpu_warden.aws.clients import FAILURES, Report
from gpu_warden.aws.fleets import Fleets
from gpu_warden.aws.metrics import Readings
from gpu_warden.clock import now
from gpu_warden.core.chunks import chunks
from gpu_warden.core.facts.ec2 import Hardware, Host, Power
from gpu_warden.core.facts.signals import Activity, Dimensions, Point
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.money.audit import Audit, Disks
from gpu_warden.core.money.daily import days_between
from gpu_warden.core.money.usage import PERIOD, WEEK, Usage, combined, host_spans
from gpu_warden.core.resource import HOST_PREFIX, Resource
from gpu_warden.core.units import DAY
from gpu_warden.engine.capabilities.survey import AuditPart
from gpu_warden.store.uptimes import Uptimes
from gpu_warden.store.usage import read_usage

from .idle.metrics import MEMORY_USED, UTILIZATION, HostMetrics, with_rollups
from .meter import HostMeter, usage_type_of

LONG_STOPPED = 30 * DAY
HOSTS_AT_ONCE = 5  # a week of one host can be 100,000 points
_STATS = {UTILIZATION: ("Average", "Maximum"), MEMORY_USED: ("Average", "Maximum", "Minimum")}


class HostAudit(AuditPart):
    what = "the metrics of instances"

    @cached_property
    def _hosts(self) -> list[GpuHost]:
        return self.survey.attempt("instances", lambda: gpu_hosts(self.survey.account, with_terminated=True)) or []

    def usage(self) -> Iterator[Usage]:
        return self.usage_of(self._hosts, with_gone=True)

    def usage_of(self, hosts: Sequence[GpuHost], *, with_gone: bool = False) -> Iterator[Usage]:
        """Yields the usage of those hosts that run now, or ran in the week."""
        survey = self.survey
        reader = HostReader(survey.account, survey.end, survey.report)
        candidates = [(host, hardware) for host, hardware in hosts if reader.may_have_run(host)]
        candidates += reader.forgotten_by_ec2(hosts, self._recorded()) if with_gone else []
        survey.progress(0, len(candidates))
        for (host, _), usage in zip(candidates, reader.read(candidates), strict=True):
            survey.progress(1, 0)
            if usage.uptime or host.power is Power.RUNNING:
                yield usage

    def amend(self, audit: Audit) -> Audit:
        return replace(audit, disks=self.survey.attempt("disks", lambda: list(self._disks())) or [])

    def _recorded(self) -> dict[str, Resource]:
        """EC2 forgets a terminated host's type, price and tags, but a stack does not."""
        if not (stack := self.survey.stack):
            return {}
        days = days_between(now() - WEEK, now())
        recorded = (usage for day in days for usage in read_usage(stack.table, day, gaps=[]))
        try:
            resources = chain(
                (replace(usage.resource, hourly=times(usage.list_cost, 1 / usage.hours)) for usage in recorded),
                (uptime.resource for uptime in Uptimes(stack.table, HostMeter.name).read()),
            )
            return {resource.id: resource for resource in resources if resource.id.startswith(HOST_PREFIX)}
        except FAILURES:
            return {}

    def _disks(self) -> Iterator[Disks]:
        account = self.survey.account
        for host, _ in self._hosts:
            if host.power is Power.STOPPED and host.stopped_at and host.stopped_at < now() - LONG_STOPPED:
                volumes = account.instances.volume_sizes(host)
                yield Disks(
                    resource=self.survey.located(host.resource(None)),
                    stopped_at=host.stopped_at,
                    gigabytes=sum(size for _, size in volumes),
                    cost=total(times(account.prices.storage(kind), size) for kind, size in volumes),
                )


class HostReader:
    def __init__(self, account: Account, end: datetime, report: Report) -> None:
        self._account = account
        self._metrics = account.service(HostMetrics)
        self._start = end - WEEK
        self._end = end
        self._report = report
        self._published = self._metrics.published()
        self._recalled: Mapping[str, Resource] = {}
        self._resized: dict[str, Host] = {}  # to a type without GPUs

    def may_have_run(self, host: Host) -> bool:
        return not (host.is_down and host.stopped_at and host.stopped_at < self._start)

    def forgotten_by_ec2(self, listed: Sequence[GpuHost], recorded: Mapping[str, Resource]) -> list[GpuHost]:
        """GPU metrics outlast a host. Its type is then known only from a dimension, or from the usage record."""
        self._recalled = recorded
        ids = {*self._published, *self._recalled} - {host.id for host, _ in listed}
        self._resized = {host.id: host for host in self._account.instances.by_id(ids)}
        gone = []
        for host_id in sorted(ids):
            dimensions = [dict(source) for source in self._published.get(host_id, ())]
            known = self._recalled.get(host_id) or Resource(host_id)
            name = known.type or next((labels["InstanceType"] for labels in dimensions if "InstanceType" in labels), "")
            cards = len({labels.get("index") for labels in dimensions} - {None})
            hardware = self._account.instance_types.hardware_of(name) or Hardware(gpus=cards or 1, vcpus=1)
            gone.append((Host(id=host_id, type=name, power=Power.GONE, booted=self._end, tags=known.tags), hardware))
        return gone

    def read(self, hosts: Sequence[GpuHost]) -> Iterator[Usage]:
        sources = with_rollups(self._published, (host.id for host, _ in hosts))
        for batch in chunks(hosts, size=HOSTS_AT_ONCE):
            queries = [
                self._metrics.gpu_query(name, source, stat)
                for host, _ in batch
                for source in sources[host.id]
                for name, stats in _STATS.items()
                for stat in stats
            ]
            readings = self._account.metrics.read(queries, self._start, self._end, PERIOD)
            vcpus = {host.id: host.vcpus or hardware.vcpus for host, hardware in batch}
            activity = self._metrics.activity(vcpus, self._start, self._end)
            for host, hardware in batch:
                usage = self._with_gpus(self._usage(host, hardware, activity[host.id]), sources[host.id], readings)
                signs_of_life = activity[host.id].cpu
                if resized := self._resized.get(host.id):
                    before = (point for point in signs_of_life if resized.is_down or point.at < resized.booted)
                    signs_of_life = usage.peak or list(before)
                yield usage.during(host_spans(host, signs_of_life, self._end), self._end)

    def _usage(self, host: Host, hardware: Hardware, activity: Activity) -> Usage:
        if activity.failed:
            self._report(host.id, f"The metrics of {host.id} could not be read, so it may have run for longer.")
        return Usage(
            resource=host.resource(self._price(host)),
            kind="host",
            gpus=hardware.gpus,
            usage_type=usage_type_of(host),
            hardware=hardware,
            activity=activity,
            obstacle="" if host.power is Power.GONE else self._account.service(Fleets).manager_of(host),
            prepaid=host.prepaid,
            is_spot=host.is_spot,
            is_gone=host.power is Power.GONE,
        )

    def _price(self, host: Host) -> float | None:
        recalled = self._recalled.get(host.id)
        is_forgotten = not host.zone
        if host.power is Power.GONE and recalled and (recalled.hourly or is_forgotten):  # it may have been on Spot
            return recalled.hourly
        return self._account.prices.of_host(host) if host.type else None

    def _with_gpus(self, usage: Usage, sources: Sequence[Dimensions], readings: Readings) -> Usage:
        def read(name: str, source: Dimensions, stat: str) -> list[Point]:
            return readings[self._metrics.gpu_query(name, source, stat)] or []

        cards = [source for source in sources if "index" in dict(source) and read(UTILIZATION, source, "Maximum")]

        def series(name: str, stat: str, combine: Callable[[list[float]], float]) -> list[Point]:
            return combined((read(name, source, stat) for source in cards or sources), combine)

        memory = series(MEMORY_USED, "Maximum", max)
        limit = self._account.settings.idle.gpu_percent
        fullest = max((value for _, value in memory), default=None)
        used = None
        if len({dict(card)["index"] for card in cards}) >= usage.gpus:
            busy = (card for card in cards if any(value >= limit for _, value in read(UTILIZATION, card, "Maximum")))
            used = len({dict(card)["index"] for card in busy})
        elif not cards and fullest and all(value < fullest / 20 for _, value in series(MEMORY_USED, "Minimum", min)):
            # A rollup has no series for each card, but a card that never works never holds memory either.
            means = dict(series(MEMORY_USED, "Average", fmean))
            used = max(ceil(means.get(at, top) * usage.gpus / top - 0.1) for at, top in memory if top > fullest / 2)
        mean = series(UTILIZATION, "Average", fmean)
        peak = series(UTILIZATION, "Maximum", max)
        return replace(usage, mean=mean, peak=peak, peak_memory_mb=fullest, gpus_used=used)


AUDITS = (HostAudit,)
