"""Completing what checks saw of hosts, with their readings and with Spot's price history."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, Report, describe
from gpu_warden.aws.host_metrics import UTILIZATION, HostMetrics, with_rollups
from gpu_warden.core.chunks import chunks
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.facts.signals import EC2_PERIOD, Dimensions, Point
from gpu_warden.core.facts.usage_types import DEDICATED, ON_DEMAND, SPOT, is_priced
from gpu_warden.core.money.uptime import Noted, Span, Uptime, outside
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR, floor

from .rules import Evidence, ran_during

HOSTS_AT_ONCE = 50


class PastHosts:
    """It reads one period."""

    def __init__(
        self, account: Account, period: Span, published: Mapping[str, set[Dimensions]], report: Report
    ) -> None:
        self._account = account
        self._metrics = account.service(HostMetrics)
        self._start, self._end = period
        self._published = published
        self._report = report
        self._spot_prices = cache(self._read_spot_prices)

    def uptimes(self, noted: Noted) -> Iterator[Uptime]:
        """GPU metrics outlast a host, so they also show hosts that came and went with no check."""
        by_host: dict[str, list[Uptime]] = defaultdict(list)
        for uptime in noted.uptimes:
            by_host[uptime.resource.id].append(uptime)
        hosts = sorted(host for host in {*by_host, *self._published} if noted.only is None or host in noted.only)
        doubted = (host for host in hosts if not self._is_sure(by_host.get(host, []), noted.unwatched))
        unsure = {host: by_host.pop(host, []) for host in doubted}
        found = [uptime for uptimes in by_host.values() for uptime in uptimes]
        without_gpus = self._without_gpus_now(unsure)
        for batch in chunks(list(unsure), size=HOSTS_AT_ONCE):
            found += self._boots({host: unsure[host] for host in batch}, noted.unwatched, without_gpus)
        for uptime in found:
            if uptime.time_within(self._start, self._end):
                yield from self._priced(uptime.within(self._start, self._end))

    def _is_sure(self, noted: Sequence[Uptime], unwatched: Sequence[Span]) -> bool:
        """Whether it was up throughout, or down since before. In a break, it can be started and terminated unseen."""
        if noted and noted[-1].end and noted[-1].end <= self._start and not unwatched:
            return True
        exact = (uptime for uptime in noted if not (uptime.may_end_earlier or uptime.never_seen_running))
        return not outside(((uptime.start, uptime.end or self._end) for uptime in exact), self._start, self._end)

    def _without_gpus_now(self, hosts: Mapping[str, Sequence[Uptime]]) -> dict[str, Host]:
        """A host that is no longer listed was terminated, or changed to a type without GPUs."""
        unlisted = [host for host, noted in hosts.items() if not noted or noted[-1].end]
        found = self._account.instances.by_id(unlisted)
        hardware = self._account.instance_types.hardware({host.type for host in found})
        return {host.id: host for host in found if host.type in hardware and not hardware[host.type].gpus}

    def _boots(
        self, hosts: Mapping[str, Sequence[Uptime]], unwatched: Sequence[Span], without_gpus: Mapping[str, Host]
    ) -> Iterator[Uptime]:
        alive = self._metrics.cpu_samples(hosts, floor(self._start, EC2_PERIOD), self._end, EC2_PERIOD)
        sources = with_rollups(self._published, hosts)
        query = {
            source: self._metrics.gpu_query(UTILIZATION, source, "SampleCount")
            for each in sources.values()
            for source in each
        }
        samples = self._account.metrics.read(query.values(), floor(self._start, HOUR), self._end, HOUR)
        for host, noted in hosts.items():
            if alive[host].failed or any(samples[query[source]] is None for source in sources[host]):
                self._report(host, f"The readings of {host} could not be read, so its hours may be wrong.")
            if alive[host].failed:
                yield from (uptime for uptime in noted if not (uptime.never_seen_running and uptime.may_end_earlier))
                continue
            evidence = Evidence(
                noted=noted,
                ran=_with_gpus(ran_during(alive[host].points), noted, without_gpus.get(host)),
                gpu_samples={source: dict(samples[query[source]] or ()) for source in sources[host]},
                unwatched=unwatched,
                has_no_gpus_now=host in without_gpus,
                had_agent=host in self._published,
            )
            stranger = Uptime(resource=Resource(host), usage_type=ON_DEMAND, gpus=1, start=self._start)
            yield from evidence.boots(self._start, self._end, stranger)

    def _priced(self, uptime: Uptime) -> list[Uptime]:
        if not is_priced(uptime.usage_type):
            return [uptime.at_price(None)]
        instance_type = uptime.resource.type
        if uptime.resource.hourly is None and (hardware := self._account.instance_types.hardware_of(instance_type)):
            uptime = replace(uptime, gpus=hardware.gpus)
        if uptime.usage_type.startswith(SPOT) and instance_type and uptime.zone:
            history = self._spot_prices(instance_type, uptime.zone, uptime.operation)
            return uptime.at_prices(history) if history else [replace(uptime, is_provisional=history is None)]
        if uptime.resource.hourly is None and instance_type and not uptime.usage_type.startswith(SPOT):
            is_dedicated = uptime.usage_type.startswith(DEDICATED)
            return [uptime.at_price(self._account.prices.on_demand(instance_type, uptime.operation, is_dedicated))]
        return [uptime]

    def _read_spot_prices(self, instance_type: str, zone: str, operation: str) -> list[Point] | None:
        try:
            return self._account.prices.spot_history(instance_type, self._start, self._end, zone, operation)
        except FAILURES as error:
            self._report(SPOT, f"The past Spot prices of {instance_type} could not be read: {describe(error)}")
            return None


def _with_gpus(ran: list[Span], noted: Sequence[Uptime], resized: Host | None) -> list[Span]:
    """Leaves out the latest boot of a host that has no GPUs now, unless it was resized only after that boot."""
    if not resized or (noted[-1].start >= resized.booted if noted else resized.is_down):
        return ran
    return [(start, min(end, resized.booted)) for start, end in ran if start < resized.booted]
