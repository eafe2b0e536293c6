"""The hours of every GPU host. EC2 shows a terminated one for about an hour, so sweeps alone see them all."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Report
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import CAPACITY_BLOCK, Host, Power
from gpu_warden.core.facts.signals import EC2_PERIOD
from gpu_warden.core.money.uptime import Key, Readings, Uptime
from gpu_warden.core.parsing import Unreadable
from gpu_warden.engine.meter import Listing, Meter, ReadUptimes

from .idle.metrics import Gpus, HostMetrics, with_rollups


class HostMeter(Meter):
    name = "host"

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        # One listing serves all the batches of a day.
        self._published_for = lru_cache(maxsize=1)(lambda end: account.service(HostMetrics).published())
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

    def readings(self, uptimes: Sequence[Uptime], start: datetime, end: datetime) -> dict[Key, Readings]:
        """Reads card by card where the agent publishes that. A rollup shows only whether all of them were idle."""
        metrics = self.account.service(HostMetrics)
        counts = {uptime.resource.id: uptime.gpus for uptime in uptimes}
        sources = with_rollups(self._published_for(end), counts)
        hosts = {host: Gpus(count, sources[host]) for host, count in counts.items()}
        shares = {host: gpus.one_by_one() or [gpus] for host, gpus in hosts.items()}
        numbered = {f"{host} {n}": share for host in shares for n, share in enumerate(shares[host])}
        peaks = metrics.gpu(numbered, start, end, period=EC2_PERIOD)
        alive = metrics.alive({uptime.resource.id for uptime in uptimes if uptime.may_end_earlier}, start, end)
        return {
            (host, ""): Readings(gpus=[peaks[f"{host} {n}"] for n in range(len(shares[host]))], alive=alive.get(host))
            for host in hosts
        }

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
        )
        if host.power not in (Power.PENDING, Power.RUNNING):
            # A terminated host may have been stopped long before, and one that shut itself down gives no time.
            is_exact = host.is_down and host.stopped_at is not None
            uptime = uptime.ended(host.stopped_at or now(), or_earlier=not is_exact)
            uptime = replace(uptime, never_seen_running=True)
        return [uptime] if hardware.gpus else []


def usage_type_of(host: Host) -> str:
    if host.prepaid == CAPACITY_BLOCK:  # its hours are billed at nothing, since the block was paid up front
        return f"CapacityBlock:{host.type}"
    if host.is_spot:
        return f"SpotUsage:{host.type}"
    return f"DedicatedUsage:{host.type}" if host.dedicated else f"BoxUsage:{host.type}"


METERS = (HostMeter,)
