from dataclasses import replace

import pytest

from gpu_warden.aws.host_metrics import Gpus, HostMetrics
from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Hardware, Host, Power, Protection
from gpu_warden.core.facts.signals import EC2_PERIOD, Activity, Series, activity_signals
from gpu_warden.core.money.uptime import Uptime
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import IDLE_AFTER, ROLE, Role
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.kinds.host.decide.lifecycle import decide
from gpu_warden.kinds.host.model.answers import Answer, Load
from gpu_warden.kinds.host.model.observation import RECENT, HostObservation
from gpu_warden.kinds.host.model.state import HostState
from gpu_warden.operations.backtest.history import Candidate, replay_hosts
from gpu_warden.operations.backtest.model.stops import Rules
from gpu_warden.simulator.services.catalog import MODELS
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING
from gpu_warden.simulator.services.hosts.machine import Load as Work

from .random_hosts import untidy_host

SETTINGS = Settings()


def uptime(aws, host, start=-1440, end=0, hourly=6, instance_type=None):
    resource = Resource(host.id, type=instance_type or host.type, hourly=hourly)
    gpus = MODELS[resource.type].gpus
    return Uptime(resource=resource, usage_type="", gpus=gpus, start=aws.at(start), end=aws.at(end))


def replayed(aws, *candidates):
    return list(replay_hosts(aws.deployment, candidates, aws.at(-1440), aws.at(0)))


class PlainRun:
    """It walks through every minute, on the readings as a sweep reads them, and remembers no answer."""

    def __init__(self, aws, host):
        metrics = aws.deployment.service(HostMetrics)
        model = MODELS[host.type]
        period = aws.at(-1440), aws.at(0)
        gpus = {host.id: Gpus(model.gpus, metrics.listed([host.id])[host.id])}
        self.gpu = metrics.gpu(gpus, *period)[host.id]
        self.memory = metrics.memory_total(gpus, *period)[host.id]
        self.activity = metrics.activity({host.id: model.vcpus}, *period)[host.id]

    def stops(self, minutes):
        policy = resolve_policy({ROLE: "dev", IDLE_AFTER: f"{minutes}m"}, SETTINGS, now=self.gpu.since)
        found = ((self._stop(policy, start, end), end) for start, end in self._spells())
        return [(stop, end) for stop, end in found if stop]

    def _spells(self):
        vetoes = [point.at for signal in activity_signals(self.activity, SETTINGS.idle) for point in signal.work()]
        vetoed = {at + minute * MINUTE for at in vetoes for minute in range(5)}
        start = last = None
        for at, peak in self.gpu.points:
            is_working = peak >= 5 or at in vetoed
            follows_gap = start and at - last > 6 * MINUTE
            if start and (follows_gap or is_working):
                yield start, last + MINUTE if follows_gap else at
                start = None
            if not is_working and at not in self.gpu.partial:
                start, last = start or at, at
        if start:
            yield start, last + MINUTE

    def _stop(self, policy, start, end):
        state = HostState()
        next_look = start + EC2_PERIOD
        for now in (start + minute * MINUTE for minute in range((end - start) // MINUTE)):
            if now >= next_look:
                decision = decide(self._observation(policy, state, start, now))
                if decision.action is Action.STOP:
                    return now
                if decision.action is Action.WARN:
                    decision = decision.delivered(now, posted=None)
                state = decision.state
                next_look = decision.settled_until or decision.deadline or now + EC2_PERIOD
        return None

    def _observation(self, policy, state, booted, now):
        host = Host(id="host", type="", power=Power.RUNNING, booted=booted)
        bare = HostObservation(
            resource=Resource("host"),
            policy=policy,
            state=state,
            now=now,
            host=host,
            hardware=Hardware(gpus=1, vcpus=1),
        )
        since = max(now - bare.lookback, booted - EC2_PERIOD)

        def seen(points, since=since):
            return [point for point in points if since <= point.at < now]

        return replace(
            bare,
            recent_gpu=Series(now - RECENT, seen(self.gpu.points, now - RECENT), self.gpu.partial),
            gpu=Series(since, seen(self.gpu.points), self.gpu.partial),
            memory_traffic=Series(since),
            memory_used=Series(since),
            memory_total=Series(since, seen(self.memory.points)),
            activity=Activity(since, seen(self.activity.cpu), seen(self.activity.network), seen(self.activity.disk)),
            protection=Protection(),
            answer=Answer(at=now, load=Load(0, 0, 0), local_bytes=0),
        )


def test_the_stops_are_those_of_a_plain_run_of_the_rules(aws):
    hosts = [untidy_host(aws, seed, minutes=1400) for seed in range(8)]
    each_rules = {minutes: Rules(SETTINGS, minutes * MINUTE) for minutes in (15, 30, 60)}
    fast = {}
    plain = {}
    for host, past in zip(hosts, replayed(aws, *(Candidate([uptime(aws, host)]) for host in hosts)), strict=True):
        run = PlainRun(aws, host)
        for minutes, rules in each_rules.items():
            fast[host.id, minutes] = [(stop.start, stop.end) for stop in past.under(rules).stops]
            plain[host.id, minutes] = run.stops(minutes)
    assert fast == plain
    assert sum(map(len, plain.values())) > 200


@pytest.mark.parametrize("role", [Role.DEV, Role.TRAINING])
def test_an_outcome_has_its_stops_and_prices_each_hour_as_it_was_then(aws, role):
    host = aws.host(None, age=DAY, busy_until=-600)
    host.work(TRAINING, aws.at(-520))
    host.work(IDLE, aws.at(-240))
    (past,) = replayed(aws, Candidate([uptime(aws, host, end=-120, hourly=6), uptime(aws, host, -120, hourly=12)]))
    outcome = past.under(Rules(SETTINGS, HOUR, role))
    assert outcome.stops == [(aws.at(-540), aws.at(-520), True), (aws.at(-180), aws.at(0), False)]
    assert outcome.tally.recovered_gpu_hours == pytest.approx(200 / 60)
    assert outcome.tally.regretted == 1
    assert outcome.tally.dollars == pytest.approx(2 + 6 + 24)


def test_a_resized_host_is_judged_by_the_cpus_that_it_had(aws):
    host = aws.host(None, age=DAY, busy_until=-1440, then=Work(cores=0.2))  # 5%, which would be 2.4 of 48 vCPUs
    large = uptime(aws, host, end=-300, instance_type="g5.12xlarge")
    (past,) = replayed(aws, Candidate([replace(large, gpus=1), uptime(aws, host, -300)]))
    assert past.under(Rules(SETTINGS, HOUR)).tally.recovered_gpu_hours == 4


def test_activity_that_the_caller_has_read_is_not_read_again(aws):
    host = aws.host(None, age=DAY, busy_until=-600, then=Work(cores=3))
    host.work(IDLE, aws.at(-240))
    activity = aws.deployment.service(HostMetrics).activity({host.id: 4}, aws.at(-1440), aws.at(0))[host.id]
    aws.calls.refuse("GetMetricData", "AccessDenied", naming="AWS/EC2")
    (past,) = replayed(aws, Candidate([uptime(aws, host)], activity=activity))
    assert past.under(Rules(SETTINGS, HOUR)).tally.recovered_gpu_hours == 3


def test_a_host_that_always_works_costs_one_series(aws):
    host = aws.host(None, "p4d.24xlarge", age=DAY, busy_until=60)
    replayed(aws, Candidate([uptime(aws, host)]))
    assert aws.cloudwatch.points_read == 1440


@pytest.mark.parametrize("metric", ["utilization_gpu", "SampleCount", "NetworkIn", "memory_used"])
def test_a_host_with_a_reading_that_failed_is_left_out(aws, metric):
    host = aws.host(None, "g5.12xlarge", age=DAY, busy_until=-600)
    aws.calls.refuse("GetMetricData", "InternalServiceError", naming=metric)
    (past,) = replayed(aws, Candidate([uptime(aws, host)]))
    assert past.why_left_out == "metrics could not be read"
    assert past.under(Rules(SETTINGS, HOUR)).stops == []
