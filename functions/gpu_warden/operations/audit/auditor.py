"""Joining the parts of one region's audit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property, partial
from typing import TypeVar

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, describe, fails_every_call
from gpu_warden.aws.metrics import floor
from gpu_warden.core.ec2 import Power
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.money.audit import Audit, Disks, Held, Line, line_for, without_covered
from gpu_warden.core.money.commitments import Bills
from gpu_warden.core.money.remedies import remedy_for
from gpu_warden.core.money.remedy import Market
from gpu_warden.core.money.usage import WEEK, Offer, Usage
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY, HOUR
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.meter import Meter
from gpu_warden.engine.run import now
from gpu_warden.kinds.endpoint.endpoints import Endpoints
from gpu_warden.kinds.hyperpod.meter import HyperPodMeter
from gpu_warden.kinds.job.rules.pods import Workload
from gpu_warden.kinds.notebook.meter import NotebookMeter
from gpu_warden.operations.bills import fetch_bills
from gpu_warden.operations.showback import hosts_recorded

from ..gpu_hosts import GpuHost, gpu_hosts
from .endpoints import deleted_endpoints, read_endpoint
from .hosts import HostReader
from .reservations import read_reservations
from .sagemaker import read_processing_jobs, usage_of_uptimes
from .workloads import read_workloads

READ_ACTIONS = (
    "batch:Describe*",
    "batch:List*",
    "ce:Get*",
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
Found = TypeVar("Found")
Thing = TypeVar("Thing", Resource, Workload)
Progress = Callable[[int, int], None]  # resources done since the last call, and newly found


@dataclass
class Auditor:
    account: Account
    progress: Progress = lambda done, found: None
    gaps: list[str] = field(default_factory=list)
    account_id: str = ""
    stack: Deployment | None = None  # if there is one, it knows of Kubernetes, and of hosts that are gone
    _deleted: list[str] = field(default_factory=list)  # endpoints

    def located(self, thing: Thing) -> Thing:
        return replace(thing, account=self.account_id, region=self.account.clients.region)

    def attempt(self, what: str, read: Callable[[], Found]) -> Found | None:
        """One failure costs one part of the report, and is named in it."""
        try:
            return read()
        except Exception as error:
            if fails_every_call(error):
                raise
            self.report(what, f"{what} could not be read: {describe(error)}")
            return None

    def report(self, what: str, why: str) -> None:
        self.gaps.append(f"{self.account_id} {self.account.clients.region}: {why}".strip())

    def everything(self) -> Audit:
        account = self.account
        hosts = self.attempt("instances", lambda: gpu_hosts(account, with_terminated=True)) or []
        parts: dict[str, Callable[[], Iterable[Usage]]] = {
            "the metrics of instances": lambda: self._hosts(hosts, with_gone=True),
            "endpoints": self._endpoints,
            "notebooks": lambda: self._metered("notebook", account.service(NotebookMeter)),
            "HyperPod clusters": lambda: self._metered("hyperpod", account.service(HyperPodMeter)),
            "Processing jobs": lambda: read_processing_jobs(account, self.end, self.report),
            "Capacity Reservations": lambda: read_reservations(account, self.account_id, self.end),
        }
        lines = [line for what, read in parts.items() for line in self.attempt(what, partial(self._lines, read)) or []]
        bills = None
        if account.settings.digest.cost_explorer:
            bills = self.attempt("commitments", lambda: fetch_bills(account.clients, self.account_id))
        return Audit(
            end=self.end,
            lines=without_covered(lines, bills),
            disks=self.attempt("disks", lambda: list(self._disks(hosts))) or [],
            gaps=self.gaps,
            deleted_endpoints=self._deleted,
            knows_commitments=bills is not None,
            workloads=self.attempt("Kubernetes workloads", self._workloads) or [],
        )

    def only_hosts(self, hosts: Sequence[GpuHost], bills: Bills | None) -> Audit:
        return Audit(self.end, without_covered(self._lines(lambda: self._hosts(hosts, with_gone=False)), bills))

    @cached_property
    def end(self) -> datetime:
        return floor(now(), HOUR)

    def _hosts(self, hosts: Sequence[GpuHost], *, with_gone: bool) -> Iterator[Usage]:
        """Those that run now, or ran in the week."""
        reader = HostReader(self.account, self.end, self.report)
        candidates = [(host, hardware) for host, hardware in hosts if reader.may_have_run(host)]
        candidates += reader.forgotten_by_ec2(hosts, self._recorded_hosts()) if with_gone else []
        self.progress(0, len(candidates))
        for (host, _), usage in zip(candidates, reader.read(candidates), strict=True):
            self.progress(1, 0)
            if usage.uptime or host.power is Power.RUNNING:
                yield usage

    def _recorded_hosts(self) -> dict[str, Resource]:
        try:
            return hosts_recorded(self.stack, now() - WEEK, now()) if self.stack else {}
        except FAILURES:
            return {}

    def _endpoints(self) -> Iterator[Usage]:
        endpoints = self.account.service(Endpoints)
        listed = endpoints.listed()
        self._deleted += self.attempt("deleted endpoints", lambda: deleted_endpoints(self.account, listed)) or []
        self.progress(0, len(listed))
        for name, tags in listed.items():
            endpoint = self.attempt(f"the endpoint {name}", partial(endpoints.describe, name, tags))
            if endpoint and any(fleet.may_have_gpus for fleet in endpoint.fleets):
                yield read_endpoint(self.account, endpoint, self.end)
            self.progress(1, 0)

    def _metered(self, kind: str, meter: Meter) -> Iterator[Usage]:
        for resource_id, read in meter.look(self.report).items():
            if uptimes := self.attempt(resource_id, read):
                yield usage_of_uptimes(kind, uptimes, self.end)

    def _workloads(self) -> list[Held]:
        if not (self.stack and self.stack.settings.cluster):
            return []
        return [replace(one, resource=self.located(one.resource)) for one in read_workloads(self.stack, self.gaps)]

    def _disks(self, hosts: Sequence[GpuHost]) -> Iterator[Disks]:
        for host, _ in hosts:
            if host.power is Power.STOPPED and host.stopped_at and host.stopped_at < now() - LONG_STOPPED:
                volumes = self.account.instances.volume_sizes(host)
                cost = total(times(self.account.prices.storage(kind), size) for kind, size in volumes)
                yield Disks(
                    resource=self.located(host.resource(None)),
                    stopped_at=host.stopped_at,
                    gigabytes=sum(size for _, size in volumes),
                    cost=cost,
                )

    def _lines(self, read: Callable[[], Iterable[Usage]]) -> list[Line]:
        settings = self.account.settings
        located = (replace(usage, resource=self.located(usage.resource)) for usage in read())
        return [line_for(one, remedy_for(one, self._market, settings), self.end, settings.timezone) for one in located]

    @cached_property
    def _market(self) -> Market:
        prices = self.account.prices

        def offers() -> list[Offer]:
            types = self.attempt("the catalogue of types", self.account.instance_types.nvidia_types) or {}
            return [Offer(name, hardware, usd) for name, hardware in types.items() if (usd := prices.on_demand(name))]

        return Market(cache(offers), prices.spot, prices.reserved)
