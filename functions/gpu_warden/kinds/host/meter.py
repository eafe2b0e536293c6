"""The hours of every GPU host. EC2 shows a terminated one for about an hour, so sweeps alone see them all."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, Report, describe
from gpu_warden.aws.host_metrics import HostMetrics, with_rollups
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.facts.signals import EC2_PERIOD
from gpu_warden.core.facts.usage_types import SPOT, is_priced, usage_type_of
from gpu_warden.core.money.idle_cards import Readings
from gpu_warden.core.money.uptime import Key, Noted, Uptime
from gpu_warden.core.parsing import Unreadable
from gpu_warden.engine.meter import Listing, Meter, ReadUptimes


class HostMeter(Meter):
    name = "host"

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        # One listing serves all that is read of a period, which is known by its end.
        self.published = lru_cache(maxsize=1)(lambda end: account.service(HostMetrics).published())
        self._listed_ahead: tuple[datetime, list[Host]] | None = None

    def list_ahead(self) -> list[Host]:
        """Lists the GPU hosts for a sweep, which notes their uptimes only after it has done what is urgent."""
        self._listed_ahead = now(), self.account.instances.accelerated()
        return self._listed_ahead[1]

    def listing_after(self, changed: Collection[str]) -> Listing:
        """What `list_ahead` found. Only the hosts whose power we have changed since are read again."""
        assert self._listed_ahead
        at, hosts = self._listed_ahead
        fresh = {host.id: host for host in self.account.instances.by_id(changed)}
        return Listing(at, {host.id: partial(self._uptimes, fresh.get(host.id, host)) for host in hosts})

    def list_current(self, report: Report, only: Collection[str] | None = None) -> dict[str, ReadUptimes]:
        return {host.id: partial(self._uptimes, host) for host in self.account.instances.accelerated(only)}

    def complete(self, noted: Noted, start: datetime, end: datetime, report: Report) -> Iterator[Uptime]:
        from .usage.past import PastHosts  # which a sweep does not need

        try:
            published = self.published(end)
        except FAILURES as error:
            report(self.name, f"The GPU metrics of hosts could not be listed: {describe(error)}")
            published = {}
        return PastHosts(self.account, (start, end), published, report).uptimes(noted)

    def readings(self, uptimes: Sequence[Uptime], start: datetime, end: datetime) -> dict[Key, Readings]:
        from .usage.cards import IdleCards

        cards = IdleCards(self.account, start, end)
        by_host = defaultdict(list)
        for uptime in uptimes:
            by_host[uptime.resource.id].append(uptime)
        sources = with_rollups(self.published(end), by_host)
        queries = (query for host, own in by_host.items() for query in cards.queries(own, sources[host]))
        columns = self.account.metrics.read_columns(queries, start, end, EC2_PERIOD)
        readings: dict[Key, Readings] = {}
        for host, own in by_host.items():
            readings |= cards.readings(own, sources[host], columns)
        return readings

    def _uptimes(self, host: Host) -> list[Uptime]:
        hardware = self.account.instance_types.hardware_of(host.type)
        if not hardware:
            why = self.account.instance_types.failures.get(host.type, "")
            raise Unreadable(host.problem or f"Its hours are not noted yet: {host.type} could not be described. {why}")
        uptime = Uptime(
            resource=host.resource(self.account.prices.of_host(host)),
            usage_type=usage_type_of(host),
            gpus=hardware.gpus,
            start=host.booted,
            created=host.created,
            zone=host.zone,
            operation=host.operation,
        )
        if host.power not in (Power.PENDING, Power.RUNNING):
            # A terminated host may have been stopped long before, and one that shut itself down gives no time.
            is_exact = host.is_down and host.stopped_at is not None
            uptime = uptime.ended(host.stopped_at or now(), or_earlier=not is_exact)
            uptime = replace(uptime, never_seen_running=True)
        return [uptime] if hardware.gpus else []


def forgotten_by_ec2(last: Uptime) -> Host:
    """Describes a terminated host that EC2 no longer lists, from its last uptime."""
    resource = last.resource
    return Host(
        id=resource.id,
        type=resource.type,
        power=Power.GONE,
        booted=last.start,
        tags=resource.tags,
        is_spot=last.usage_type.startswith(SPOT),
        prepaid="" if is_priced(last.usage_type) else "its capacity",
    )


METERS = (HostMeter,)
