"""Auditing one region, and reading hosts' pasts for a backtest. Both only read, and need no stack."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property, partial
from typing import TypeVar

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, ODD_REPLY, chunks, describe, fails_every_call
from gpu_warden.aws.fleets import Fleets
from gpu_warden.aws.metrics import floor
from gpu_warden.core.ec2 import Hardware, Host, Power
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.money.audit import Audit, Disks, Line, line_for
from gpu_warden.core.money.remedies import Market, remedy_for
from gpu_warden.core.money.usage import WEEK, Offer, Usage
from gpu_warden.core.resource import Resource
from gpu_warden.core.signals import Point, Series
from gpu_warden.core.units import DAY, HOUR
from gpu_warden.engine.run import now
from gpu_warden.kinds.endpoint.endpoints import Endpoints
from gpu_warden.kinds.host.metrics import Gpus, HostMetrics
from gpu_warden.kinds.host.rules.backtest import Past
from gpu_warden.kinds.job.rules.pods import Workload
from gpu_warden.kinds.notebook.notebooks import Notebooks

from .usage import UsageReader

READ_ACTIONS = (
    "batch:Describe*",
    "batch:List*",
    "cloudwatch:GetMetricData",
    "cloudwatch:ListMetrics",
    "ec2:Describe*",
    "pricing:GetProducts",
    "sagemaker:Describe*",
    "sagemaker:List*",
    "sagemaker:Search",
    "tag:GetResources",
)
LONG_STOPPED = 30 * DAY
BACKTEST_SPAN = 14 * DAY
Found = TypeVar("Found")
Thing = TypeVar("Thing", Resource, Workload)
Progress = Callable[[int, int], None]  # resources done since the last call, and newly found


@dataclass
class Auditor:
    account: Account
    progress: Progress = lambda done, found: None
    gaps: list[str] = field(default_factory=list)
    account_id: str = ""

    def located(self, thing: Thing) -> Thing:
        return replace(thing, account=self.account_id, region=self.account.clients.region)

    def attempt(self, what: str, read: Callable[[], Found]) -> Found | None:
        """One refused call costs one part of the report, and is named in it."""
        try:
            return read()
        except (*FAILURES, *ODD_REPLY) as error:
            if fails_every_call(error):
                raise
            self.report(what, f"{what} could not be read: {describe(error)}")
            return None

    def report(self, what: str, why: str) -> None:
        self.gaps.append(f"{self.account_id} {self.account.clients.region}: {why}".strip())

    def everything(self) -> Audit:
        hosts = self.attempt("instances", lambda: gpu_hosts(self.account)) or []
        lines = [
            *(self.attempt("the metrics of instances", lambda: self.hosts(hosts)) or []),
            *(self.attempt("endpoints", lambda: list(self._endpoints())) or []),
            *(self.attempt("notebooks", lambda: list(self._notebooks())) or []),
        ]
        return Audit(
            end=self.end,
            lines=lines,
            disks=self.attempt("disks", lambda: list(self._disks(hosts))) or [],
            gaps=self.gaps,
        )

    @cached_property
    def end(self) -> datetime:
        return floor(now(), HOUR)

    def hosts(self, hosts: Sequence[tuple[Host, Hardware]]) -> list[Line]:
        """Those that ran in the last week."""
        ran = [
            pair
            for pair in hosts
            if pair[0].power is Power.RUNNING or (pair[0].stopped_at or pair[0].booted) > self.end - WEEK
        ]
        self.progress(0, len(ran))
        sources = self.account.service(HostMetrics).listed([host.id for host, _ in ran])
        lines = list[Line]()
        for batch in chunks(ran, size=20):
            priced = [(host, hardware, self.account.prices.of_host(host)) for host, hardware in batch]
            lines += map(self._line, self._reader.of_hosts(priced, sources))
        return lines

    def _endpoints(self) -> Iterator[Line]:
        endpoints = self.account.service(Endpoints)
        listed = endpoints.listed()
        self.progress(0, len(listed))
        for name, tags in listed.items():
            endpoint = self.attempt(f"the endpoint {name}", partial(endpoints.describe, name, tags))
            if endpoint and any(fleet.gpus or (fleet.gpus is None and fleet.instances) for fleet in endpoint.fleets):
                yield self._line(self._reader.of_endpoint(endpoint))
            else:
                self.progress(1, 0)

    def _notebooks(self) -> Iterator[Line]:
        for notebook_id, read in self.account.service(Notebooks).running(self.report):
            self.progress(0, 1)
            if notebook := self.attempt(notebook_id, read):
                gpus = self.account.instance_types.gpus_of_ml(notebook.type) or 1
                yield self._line(
                    Usage(resource=notebook.resource(), kind="notebook", region=self.account.clients.region, gpus=gpus)
                )

    def _disks(self, hosts: Sequence[tuple[Host, Hardware]]) -> Iterator[Disks]:
        for host, _ in hosts:
            if host.power is Power.STOPPED and host.stopped_at and host.stopped_at < now() - LONG_STOPPED:
                volumes = self.account.instances.volume_sizes(host)
                cost = total(times(self.account.prices.storage(kind), size) for kind, size in volumes)
                yield Disks(
                    resource=self.located(host.resource(None)),
                    region=self.account.clients.region,
                    stopped_at=host.stopped_at,
                    gigabytes=sum(size for _, size in volumes),
                    cost=cost,
                )

    def _line(self, usage: Usage) -> Line:
        self.progress(1, 0)
        settings = self.account.settings
        usage = replace(usage, resource=self.located(usage.resource))
        return line_for(usage, remedy_for(usage, self._market, settings), self.end, settings.timezone)

    @cached_property
    def _reader(self) -> UsageReader:
        return UsageReader(self.account, self.end)

    @cached_property
    def _market(self) -> Market:
        prices = self.account.prices

        def offers() -> list[Offer]:
            types = self.attempt("the catalogue of types", self.account.instance_types.nvidia_types) or {}
            return [Offer(name, hardware, usd) for name, hardware in types.items() if (usd := prices.on_demand(name))]

        return Market(cache(offers), prices.spot, prices.reserved)


def gpu_hosts(account: Account) -> list[tuple[Host, Hardware]]:
    hosts = account.instances.live()
    known = account.instance_types.hardware({host.type for host in hosts})
    return [(host, known[host.type]) for host in hosts if host.type in known and known[host.type].gpus]


def read_pasts(account: Account) -> Iterator[Past]:
    hosts = gpu_hosts(account)
    end = now()
    start = end - BACKTEST_SPAN
    metrics = account.service(HostMetrics)
    sources = metrics.listed([host.id for host, _ in hosts])
    for host, hardware in hosts:
        gpus = {host.id: Gpus(hardware.gpus, sources[host.id])}
        signal = metrics.gpu(gpus, start, end)[host.id]
        memory = metrics.memory_total(gpus, start, end)[host.id]
        activity = metrics.activity({host.id: host.vcpus or hardware.vcpus}, start, end)[host.id]
        stoppable = not (host.prepaid or account.service(Fleets).manager_of(host))
        series = signal if stoppable and not (activity.failed or memory.failed) else Series(end)
        yield Past(
            name=host.label,
            gpus=hardware.gpus,
            series=series,
            hourly=account.prices.of_host(host),
            activity=activity,
            memory_total=memory.points,
            idle_cards=_idle_cards(account, gpus[host.id], start, end),
        )


def _idle_cards(account: Account, gpus: Gpus, start: datetime, end: datetime) -> list[Point] | None:
    cards = {str(number): card for number, card in enumerate(gpus.one_by_one())}
    idle: Counter[datetime] = Counter()
    for series in account.service(HostMetrics).gpu(cards, start, end).values():
        idle.update({at: int(peak < account.settings.idle.gpu_percent) for at, peak in series.points})
    return [Point(at, idle[at]) for at in sorted(idle)] or None
