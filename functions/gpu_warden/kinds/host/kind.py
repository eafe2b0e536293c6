"""Looking at hosts: decide, fetch the readings that the rules ask for, and decide again. It changes nothing."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from gpu_warden.core.ec2 import Host, Power
from gpu_warden.core.money.own_cost import SMALL_FLEET
from gpu_warden.core.record import Record
from gpu_warden.core.tags import HOST_ROLES, JOB, job_of, read_policy
from gpu_warden.core.units import MINUTE
from gpu_warden.engine.claim import load
from gpu_warden.engine.deployment import Warden
from gpu_warden.engine.run import Run, log, now
from gpu_warden.store.control import read_control

from .readings import fetch
from .rules.decision import Decision
from .rules.lifecycle import decide, restrained, together
from .rules.observation import Missing, Need, Sight
from .rules.state import HostState

LONGEST_SKIP = 26 * MINUTE  # so that sweeps five minutes apart read it at least every half hour


@dataclass
class Survey:
    decisions: list[Decision] = field(default_factory=list)
    records: dict[str, Record[HostState]] = field(default_factory=dict)
    unjudged: set[str] = field(default_factory=set)  # claimed by another run, stored in a newer format, or failed


def survey(run: Run, only: Collection[str] | None = None, *, acting: bool = True) -> Survey:
    """Every host that has our tags or a record, or just those named and the other hosts of their jobs."""
    warden = run.warden
    hosts = {host.id: host for host in _hosts(warden, only)}
    records, busy = load(run, warden.hosts, None if only is None else {*only, *hosts}, acting=acting)
    hosts |= _remembered(warden, records, hosts)
    sights = _sights(warden, [host for host in hosts.values() if host.id not in busy], records)
    settled = _still_settled(warden, sights) if acting and only is None and len(sights) > SMALL_FLEET else {}
    decided = _decide(run, [sight for sight in sights if sight.host.id not in settled])
    if only is None:
        warden.settled = settled | {key: _lean(one) for key, one in decided.items() if one.settled_until}
    decided |= settled
    unjudged = hosts.keys() - decided.keys()
    unseen_jobs = (job_of(hosts[key].tags) for key in unjudged if hosts[key].power in (Power.RUNNING, Power.PENDING))
    return Survey(list(map(restrained, together(decided.values(), unseen_jobs))), records, unjudged | busy)


def _hosts(warden: Warden, only: Collection[str] | None) -> list[Host]:
    if only is None:
        return warden.instances.tagged()
    hosts = warden.instances.by_id(only)
    jobs = {job_of(host.tags) for host in hosts} - {""}
    return hosts + [host for host in warden.instances.with_tag(JOB) if job_of(host.tags) in jobs] if jobs else hosts


def _remembered(warden: Warden, records: Mapping[str, Record[HostState]], listed: Collection[str]) -> dict[str, Host]:
    """Hosts with a record that the listing lacks, having lost their tags or gone; and those that we terminated."""
    ended = {key for key, record in records.items() if record.state.termination and record.state.termination.confirmed}
    absent = records.keys() - listed - ended
    found = {host.id: host for host in warden.instances.by_id(absent) if host.power is not Power.GONE}
    subjects = (records[key].subject for key in (absent | ended) - found.keys())
    return found | {one.id: Host(one.id, one.type, Power.GONE, now(), one.tags) for one in subjects}


def _sights(warden: Warden, hosts: list[Host], records: Mapping[str, Record[HostState]]) -> list[Sight]:
    settings, paused, moment = warden.settings, read_control(warden.table).paused, now()
    policies = {host.id: read_policy(host.tags, HOST_ROLES, settings.timezone, moment) for host in hosts}
    hardware = warden.instances.hardware({host.type for host in hosts if policies[host.id].role})
    sights = []
    for host in hosts:
        policy, record = policies[host.id], records.get(host.id) or warden.hosts.new(host.subject(None))
        priced = host.power is not Power.GONE and (policy.role or policy.problem)
        hourly = warden.prices.of_host(host) if priced else record.subject.hourly
        facts = host, hardware.get(host.type), hourly, policy
        sights.append(Sight(*facts, record.state, settings, moment, record.snooze_until, paused))
    return sights


def _still_settled(warden: Warden, sights: list[Sight]) -> dict[str, Decision]:
    """Earlier decisions that no new reading could have overturned yet."""
    settled = {}
    for sight in sights:
        old = warden.settled.get(sight.host.id)
        if not old or not old.settled_until or sight.now >= min(old.settled_until, old.now + LONGEST_SKIP):
            continue
        then = old.sight
        same = (then.host, then.stored_snooze, then.paused) == (sight.host, sight.stored_snooze, sight.paused)
        if same and sight.state in (old.state, then.state):
            settled[sight.host.id] = old
    return settled


def _lean(decision: Decision) -> Decision:
    """Without its readings, and without what must happen only once."""
    recent = decision.sight.recent_gpu
    newest = recent and replace(recent, minutes=recent.minutes[-1:])
    sight = replace(decision.sight, recent_gpu=newest, gpu=None, activity=None, memory_traffic=None)
    once = decision.news or decision.entries
    return replace(decision, sight=sight, settled_until=None if once else decision.settled_until)


def _decide(run: Run, sights: list[Sight]) -> dict[str, Decision]:
    decided: dict[str, Decision] = {}
    wanting: dict[Need, list[Sight]] = defaultdict(list)
    reading_ends = run.share(0.5)
    while True:
        for sight in sights:
            with run.isolated(sight.host.id):
                try:
                    decided[sight.host.id] = decision = decide(sight)
                    log.info(decision.reason, extra={"resource": sight.host.id, "verdict": decision.verdict})
                except Missing as missing:
                    wanting[missing.need].append(sight)
        if not wanting:
            return decided
        need = min(wanting, key=list(Need).index)  # in that order, hosts at different stages still share calls
        sights = fetch(run, need, wanting.pop(need), reading_ends)
