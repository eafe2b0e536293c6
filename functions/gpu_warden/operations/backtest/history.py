"""Replaying the pasts of many hosts from CloudWatch, a few at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, partial
from itertools import groupby, pairwise

from gpu_warden.aws.account import Account
from gpu_warden.aws.fleets import Fleets
from gpu_warden.aws.host_metrics import Gpus, HostMetrics, with_rollups
from gpu_warden.core.chunks import chunks
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.facts.signals import Activity, Dimensions
from gpu_warden.core.money.uptime import Span, Uptime, merged, outside
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY
from gpu_warden.engine.capabilities.survey import Survey
from gpu_warden.kinds.host.meter import HostMeter, forgotten_by_ec2

from .model.obstacles import by_ec2
from .model.past import Past
from .model.replay import Outcome, outcome_of
from .model.stops import Rules
from .obstacles import Obstacles
from .reader import NoPast, PastReader, Wanted

BACKTEST_SPAN = 14 * DAY
HOSTS_AT_ONCE = 5  # two weeks of one host can be 350,000 points

Sources = Mapping[str, tuple[Dimensions, ...]]


@dataclass(frozen=True)
class Candidate:
    """A host to replay."""

    uptimes: Sequence[Uptime]  # oldest first, and all with an end
    vcpus: int | None = None  # as it is now, if its CPU options differ from its type's
    obstacle: str = ""  # why it is never stopped
    activity: Activity | None = None  # of the whole period, if the caller has read it already
    group: str = ""  # the id of the first of the hosts that it works together with
    why_protected: Callable[[], str] = str  # asks EC2, so it is called only once a stop has been found

    @property
    def resource(self) -> Resource:
        return self.uptimes[-1].resource


@dataclass(frozen=True)
class Replayed:
    host: Candidate
    pasts: Sequence[Past] = ()  # one for each type that it had
    why_left_out: str = ""
    held: Callable[[Rules], Sequence[Span]] = lambda rules: ()  # when its group needed it

    def under(self, rules: Rules) -> Outcome:
        """Returns its stops, and the hours and dollars that they would have saved."""
        return outcome_of(self.pasts, self.host.uptimes, rules, self.held(rules))

    def needed(self, rules: Rules) -> list[Span]:
        """Returns the times in which it ran and was not due for a stop."""
        stops = [(stop.start, stop.end) for past in self.pasts for stop in rules.stops(past)]
        return [span for uptime in self.host.uptimes for span in outside(stops, *uptime.span)]


def replay_hosts(
    account: Account,
    hosts: Sequence[Candidate],
    start: datetime,
    end: datetime,
    sources: Sources | None = None,
) -> Iterator[Replayed]:
    """Yields each host in turn, and groups last. Let go of each after `under(rules)`, and memory stays bounded."""
    if sources is None:
        read = [host.resource.id for host in hosts if host.group or not host.obstacle]
        sources = account.service(HostMetrics).listed(read)
    groups = defaultdict(list)
    for host in hosts:
        groups[host.group].append(host)
    yield from _each_alone(account, groups.pop("", []), (start, end), sources)
    for members in groups.values():
        yield from _together(account, members, (start, end), sources)


def _together(account: Account, members: Sequence[Candidate], period: Span, sources: Sources) -> Iterator[Replayed]:
    """No member is stopped until all that run are due. That takes in those that are never stopped themselves."""
    if not all(member.obstacle for member in members):
        alone = list(_each_alone(account, [replace(member, obstacle="") for member in members], period, sources))
    else:
        alone = [Replayed(member) for member in members]
    held = cache(lambda rules: merged(span for member in alone for span in member.needed(rules)))
    for member, replayed in zip(members, alone, strict=True):
        yield Replayed(member, replayed.pasts, member.obstacle or replayed.why_left_out, held)


def _each_alone(account: Account, hosts: Sequence[Candidate], period: Span, sources: Sources) -> Iterator[Replayed]:
    for batch in chunks(hosts, size=HOSTS_AT_ONCE):
        wanted: dict[Span, dict[str, Wanted]] = defaultdict(dict)
        for host in (host for host in batch if not host.obstacle):
            for span, what in _each_type(account, host, sources[host.resource.id], period):
                wanted[span][host.resource.id] = what
        read = [PastReader(account, *span).read(wanted[span]) for span in sorted(wanted)]
        yield from (_replayed(host, read) for host in batch)


def candidates(survey: Survey, start: datetime, end: datetime) -> list[Candidate]:
    """Returns every GPU host that ran in that time, also those that have been terminated since."""
    account = survey.account
    listed = {host.id: host for host in account.instances.accelerated()}
    ran = survey.ran(HostMeter, (start, end))
    hosts = [listed.get(host_id) or forgotten_by_ec2(ran[host_id][-1]) for host_id in sorted(ran)]
    obstacles = Obstacles(survey, gone=[host for host in hosts if host.power is Power.GONE])
    return [
        replace(
            _candidate(host, ran[host.id], obstacles.group_of(host)),
            obstacle=_obstacle(account, host, obstacles),
            why_protected=partial(_why_protected, host, obstacles),
        )
        for host in hosts
    ]


def replay_group(survey: Survey, group: Sequence[Host], start: datetime, end: datetime) -> Iterator[Replayed]:
    """Yields the GPU hosts of one group that ran in that time, whether or not they could be stopped."""
    ran = survey.ran(HostMeter, (start, end), only={host.id for host in group})
    members = [_candidate(host, ran[host.id], group) for host in group if host.id in ran]
    sources = with_rollups(survey.account.service(HostMeter).published(end), ran)
    return replay_hosts(survey.account, members, start, end, sources)


def any_ran(survey: Survey, hosts: Sequence[Host]) -> bool:
    """Whether one of them runs, or ran with GPUs in the audit's week."""
    if any(host.power is Power.RUNNING for host in hosts):
        return True
    return bool(hosts and survey.ran(HostMeter, only={host.id for host in hosts}))


def _candidate(host: Host, uptimes: Sequence[Uptime], group: Sequence[Host]) -> Candidate:
    vcpus = host.vcpus if host.type == uptimes[-1].resource.type else None
    return Candidate(uptimes, vcpus, group=group[0].id if group else "")


def _obstacle(account: Account, host: Host, obstacles: Obstacles) -> str:
    if manager := account.service(Fleets).manager_of(host):
        return f"never stopped, as part of {manager}"
    return _never_stopped(f"{host.prepaid} is billed either way" if host.prepaid else obstacles.by_tags(host))


def _why_protected(host: Host, obstacles: Obstacles) -> str:
    return _never_stopped(by_ec2(obstacles.protection(host)))


def _never_stopped(why: str) -> str:
    return why and f"never stopped, since {why}"


def _each_type(
    account: Account, host: Candidate, sources: tuple[Dimensions, ...], period: Span
) -> Iterator[tuple[Span, Wanted]]:
    """Cuts the period wherever the host was resized, since its readings then describe other cards and CPUs."""
    firsts = [next(alike) for _, alike in groupby(host.uptimes, lambda uptime: (uptime.resource.type, uptime.gpus))]
    edges = [period[0], *(uptime.start for uptime in firsts[1:]), period[1]]
    for uptime, span in zip(firsts, pairwise(edges), strict=True):
        if hardware := uptime.resource.type and account.instance_types.hardware_of(uptime.resource.type):
            vcpus = (host.vcpus if uptime is firsts[-1] else None) or hardware.vcpus
            yield span, Wanted(Gpus(uptime.gpus, sources), vcpus, host.activity if len(firsts) == 1 else None)


def _replayed(host: Candidate, read: Iterable[Mapping[str, Past | NoPast]]) -> Replayed:
    if host.obstacle:
        return Replayed(host, why_left_out=host.obstacle)
    found = [pasts[host.resource.id] for pasts in read if host.resource.id in pasts]
    if not found:  # without its number of vCPUs, its CPU use means nothing
        return Replayed(host, why_left_out=NoPast.NO_TYPE)
    if NoPast.UNREADABLE in found:
        return Replayed(host, why_left_out=NoPast.UNREADABLE)
    pasts = [past for past in found if isinstance(past, Past)]
    return Replayed(host, pasts, why_left_out="" if pasts else NoPast.NO_METRICS)
