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
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run, log, now
from gpu_warden.store.control import read_control

from .readings import fetch
from .rules.decision import HostDecision
from .rules.lifecycle import apply_dry_run, decide, hold_for_group
from .rules.observation import HostObservation, Missing, Need
from .rules.state import HostState

LONGEST_SKIP = 26 * MINUTE  # so that sweeps five minutes apart read it at least every half hour


@dataclass
class Survey:
    decisions: list[HostDecision] = field(default_factory=list)
    records: dict[str, Record[HostState]] = field(default_factory=dict)
    unjudged: set[str] = field(default_factory=set)  # claimed by another run, stored in a newer format, or failed


def survey(run: Run, only: Collection[str] | None = None, *, acting: bool = True) -> Survey:
    """Every host that has our tags or a record, or just those named and the other hosts of their jobs."""
    deployment = run.deployment
    hosts = {host.id: host for host in _hosts(deployment, only)}
    records, busy = load(run, deployment.hosts, None if only is None else {*only, *hosts}, acting=acting)
    hosts |= _remembered(deployment, records, hosts)
    observations = _sights(deployment, [host for host in hosts.values() if host.id not in busy], records)
    settled = (
        _still_settled(deployment, observations) if acting and only is None and len(observations) > SMALL_FLEET else {}
    )
    decided = _decide(run, [observation for observation in observations if observation.host.id not in settled])
    if only is None:
        deployment.settled = settled | {key: _lean(one) for key, one in decided.items() if one.settled_until}
    decided |= settled
    unjudged = hosts.keys() - decided.keys()
    unseen_jobs = (job_of(hosts[key].tags) for key in unjudged if hosts[key].power in (Power.RUNNING, Power.PENDING))
    return Survey(list(map(apply_dry_run, hold_for_group(decided.values(), unseen_jobs))), records, unjudged | busy)


def _hosts(deployment: Deployment, only: Collection[str] | None) -> list[Host]:
    if only is None:
        return deployment.instances.tagged()
    hosts = deployment.instances.by_id(only)
    jobs = {job_of(host.tags) for host in hosts} - {""}
    return hosts + [host for host in deployment.instances.with_tag(JOB) if job_of(host.tags) in jobs] if jobs else hosts


def _remembered(
    deployment: Deployment, records: Mapping[str, Record[HostState]], listed: Collection[str]
) -> dict[str, Host]:
    """Hosts with a record that the listing lacks, having lost their tags or gone; and those that we terminated."""
    ended = {key for key, record in records.items() if record.state.termination and record.state.termination.confirmed}
    absent = records.keys() - listed - ended
    found = {host.id: host for host in deployment.instances.by_id(absent) if host.power is not Power.GONE}
    resources = (records[key].resource for key in (absent | ended) - found.keys())
    return found | {one.id: Host(one.id, one.type, Power.GONE, now(), one.tags) for one in resources}


def _sights(
    deployment: Deployment, hosts: list[Host], records: Mapping[str, Record[HostState]]
) -> list[HostObservation]:
    settings, paused, moment = deployment.settings, read_control(deployment.table).paused, now()
    policies = {host.id: read_policy(host.tags, HOST_ROLES, settings.timezone, moment) for host in hosts}
    hardware = deployment.instances.hardware({host.type for host in hosts if policies[host.id].role})
    observations = []
    for host in hosts:
        policy, record = policies[host.id], records.get(host.id) or deployment.hosts.new(host.resource(None))
        priced = host.power is not Power.GONE and (policy.role or policy.problem)
        hourly = deployment.prices.of_host(host) if priced else record.resource.hourly
        facts = host, hardware.get(host.type), hourly, policy
        observations.append(HostObservation(*facts, record.state, settings, moment, record.snooze_until, paused))
    return observations


def _still_settled(deployment: Deployment, observations: list[HostObservation]) -> dict[str, HostDecision]:
    """Earlier decisions that no new reading could have overturned yet."""
    settled = {}
    for observation in observations:
        old = deployment.settled.get(observation.host.id)
        if not old or not old.settled_until or observation.now >= min(old.settled_until, old.now + LONGEST_SKIP):
            continue
        then = old.observation
        same = (then.host, then.stored_snooze, then.paused) == (
            observation.host,
            observation.stored_snooze,
            observation.paused,
        )
        if same and observation.state in (old.state, then.state):
            settled[observation.host.id] = old
    return settled


def _lean(decision: HostDecision) -> HostDecision:
    """Without its readings, and without what must happen only once."""
    recent = decision.observation.recent_gpu
    newest = recent and replace(recent, points=recent.points[-1:])
    observation = replace(decision.observation, recent_gpu=newest, gpu=None, activity=None, memory_traffic=None)
    once = decision.news or decision.entries
    return replace(decision, observation=observation, settled_until=None if once else decision.settled_until)


def _decide(run: Run, observations: list[HostObservation]) -> dict[str, HostDecision]:
    decided: dict[str, HostDecision] = {}
    wanting: dict[Need, list[HostObservation]] = defaultdict(list)
    reading_ends = run.share(0.5)
    while True:
        for observation in observations:
            with run.isolated(observation.host.id):
                try:
                    decided[observation.host.id] = decision = decide(observation)
                    log.info(decision.reason, extra={"resource": observation.host.id, "verdict": decision.verdict})
                except Missing as missing:
                    wanting[missing.need].append(observation)
        if not wanting:
            return decided
        need = min(wanting, key=list(Need).index)  # in that order, hosts at different stages still share calls
        observations = fetch(run, need, wanting.pop(need), reading_ends)
