"""Reading hosts' pasts from CloudWatch for a backtest."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from gpu_warden.aws.account import Account, gpu_hosts
from gpu_warden.aws.fleets import Fleets
from gpu_warden.clock import now
from gpu_warden.core.facts.signals import Point, Series
from gpu_warden.core.units import DAY
from gpu_warden.kinds.host.idle.metrics import Gpus, HostMetrics

from .model.replay import HostHistory

BACKTEST_SPAN = 14 * DAY


def read_pasts(account: Account) -> Iterator[HostHistory]:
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
        yield HostHistory(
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
