"""Random fleets, people and faults against the real handlers. For a long run: `make faults`."""

import json
import sys
from collections import Counter
from contextlib import suppress
from itertools import count

from botocore.exceptions import ClientError
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from gpu_warden.core.formatting import iso
from gpu_warden.core.policy import Control
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.engine.run import now
from gpu_warden.operations import requests
from gpu_warden.operations.savings import savings_between
from gpu_warden.simulator.account import SimulatedAccount
from gpu_warden.simulator.services.base import Refused, minute_of
from gpu_warden.simulator.services.machine import IDLE, TRAINING, Load
from gpu_warden.store.control import write_control
from tests.conftest import TUESDAY
from tests.faults.promises import Promises
from tests.stories import HOURS, finish, history

UNIT, ORIGINAL = "endpoint/chat/variant/main", (3, 5)
STEPS_A_STORY = 50
hosts = st.integers(0, 5)
loads = st.sampled_from([IDLE, IDLE, TRAINING, Load(gpu=40), Load(cores=40), Load(gpu=None)])
launches = st.tuples(
    st.sampled_from(["dev", "training", "dev", "training", "finished", "finished", "watch", None]),
    st.sampled_from(["g5.xlarge", "p4d.24xlarge"]),
    st.sampled_from(["", "", "", "persistent", "one-time"]),
    st.sampled_from([{}, {}, {"gpu-warden:job": "a"}, {HOURS: "daily 12:00-11:00"}]),
    loads,
)
edits = st.sampled_from(
    [
        *(("gpu-warden", role) for role in (None, "off", "dev", "training")),
        *(("gpu-warden:idle-after", value) for value in (None, "20m", "soon")),
        ("gpu-warden:finished", None),
    ]
)
nth_calls, mishaps = st.integers(1, 16), st.sampled_from(["untag", "sweep", "snooze", "throttle"])
deadlines = st.tuples(
    st.sampled_from(["dev", "training", "finished"]),
    st.lists(loads, min_size=2, max_size=3, unique=True),
    nth_calls,
    mishaps,
)
totals = Counter()


class Fleet(RuleBasedStateMachine):
    @initialize(fleet=st.lists(launches, min_size=1, max_size=4), opening=deadlines, snapshots_fail=st.booleans())
    def begin(self, fleet, opening, snapshots_fail):
        self.aws = SimulatedAccount(TUESDAY, 'training.keep_stopped = "1h"', memory_table=True).__enter__()
        self.promises, self.hosts = Promises(self.aws), []
        self.aws.calls.before.append(self.promises)
        self.served = self.aws.endpoint(shape="async", count=3, tags={HOURS: "daily 12:00-11:00"})
        target = {"ResourceId": UNIT, "ScalableDimension": "sagemaker:variant:DesiredInstanceCount"}
        self.aws.scaling.register_scalable_target(target | {"MinCapacity": ORIGINAL[0], "MaxCapacity": ORIGINAL[1]})
        self.outages(200, snapshots_fail)
        self.at_the_deadline(opening)
        self.sweep(2, 10)
        for launch in fleet:
            self.launch(launch)

    def host(self, number):
        return self.hosts[-1 - number % len(self.hosts)]

    def invoke(self, handler, event=None):
        with suppress(ClientError):  # a throttled listing fails a whole run, and the next carries on
            self.aws.invoke(handler, event)

    def before_call(self, calls, happen):
        """Just before one of the next calls, unless that is an action itself, which nothing could take back."""
        numbers = count(1)

        def hook(call):
            decided = "Spot" in call.operation or (call.operation.endswith("Instances") and call.writes)
            if call.caller and next(numbers) >= calls and not decided and hook in self.aws.calls.before:
                self.aws.calls.before.remove(hook)
                happen()

        self.aws.calls.before.insert(0, hook)

    def as_a_person(self, act):
        """Faults are aimed at the functions, not at this."""
        calls = self.aws.calls
        kept = calls.before, calls.crash_after_writes
        calls.before, calls.crash_after_writes = [], None
        with suppress(requests.Refused):
            act()
        calls.before, calls.crash_after_writes = kept

    @rule(launch=launches)
    def launch(self, launch):
        role, kind, spot, tags, load = launch
        host = self.aws.host("training" if role == "finished" else role, kind, tags=tags, spot=spot, busy_until=-99_999)
        host.work(TRAINING, now() - 3 * HOUR)
        host.work(load, now() - 55 * MINUTE)
        self.hosts.append(host)
        if role == "finished":
            finish(host)

    @rule(sweeps=st.integers(1, 4), apart=st.sampled_from([5, 5, 5, 10, 30]))
    def sweep(self, sweeps, apart):
        for _ in range(sweeps):
            self.aws.wait((now() - self.aws.start) / MINUTE + apart)
            self.invoke("sweep")

    @rule(number=hosts, minutes=st.sampled_from([0, 1, 9, 10, 45, 1500]), times=st.integers(1, 2))
    def event(self, number, minutes, times):
        self.aws.wait((now() - self.aws.start) / MINUTE + minutes)
        for _ in range(times):
            self.invoke("react", {"source": "aws.ec2", "detail": {"instance-id": self.host(number).id}})
        self.invoke("sweep")

    @rule(number=hosts, load=loads)
    def work(self, number, load):
        self.host(number).work(load, now() + MINUTE)

    @rule(number=hosts, edit=edits)
    def tag(self, number, edit):
        tags, (key, value) = self.host(number).tags, edit
        tags.update({key: value}) if value else tags.pop(key, None)

    @rule(number=hosts, how=st.sampled_from(["succeeded", "failed"]))
    def mark(self, number, how):
        finish(self.host(number), how)

    @rule(number=hosts, states=st.sampled_from([["running"], ["stopped"], ["stopped", "running"]]))
    def power(self, number, states):
        host = self.host(number)
        for state in states:
            if host.state not in ("terminated", state) and host.spot != "one-time":
                self.aws.wait((now() - self.aws.start) / MINUTE + 1)
                host.become(state, now())

    @rule(number=hosts, by_tag=st.booleans())
    def snooze(self, number, by_tag):
        host, until = self.host(number), now() + 40 * MINUTE

        def store():
            self.promises.snoozes[host.id] = requests.snooze(self.aws.deployment, Resource(host.id), until, "A test")

        host.tags.update({"gpu-warden:snooze-until": iso(until)}) if by_tag else self.as_a_person(store)

    @rule(paused=st.sampled_from([False, False, True]))
    def pause(self, paused):
        self.promises.paused = paused
        self.as_a_person(lambda: write_control(self.aws.deployment.table, Control(paused)))

    @rule(calls=nth_calls, what=mishaps)
    def interfere(self, calls, what):
        def throttle():
            raise Refused("RequestLimitExceeded", status=503)

        def everyone(act):
            return lambda: [act(number) for number in range(len(self.hosts))]

        happen = {
            "sweep": lambda: self.invoke("sweep"),
            "untag": everyone(lambda number: self.tag(number, ("gpu-warden", None))),
            "snooze": everyone(lambda number: self.snooze(number, by_tag=False)),
        }
        self.before_call(calls, happen.get(what, throttle))
        self.sweep(1, 10)

    @precondition(lambda self: len(self.hosts) < 8)  # or fleets grow until every step is slow
    @rule(deadline=deadlines)
    def at_the_deadline(self, deadline):
        """Between a warning and its stop, where a slip does most harm and other rules seldom land."""
        role, turns, calls, what = deadline
        for _ in turns:
            self.launch((role, "g5.xlarge", "", {}, IDLE))
        self.sweep(1, 5)
        for number, load in enumerate(turns):
            self.work(number, load)
        self.interfere(calls, what)

    @rule(writes=st.integers(1, 10))
    def crash(self, writes):
        self.aws.calls.crash_after_writes = writes
        self.sweep(1, 10)

    @rule(slack=st.sampled_from([200, 200, 503]), snapshots_fail=st.sampled_from([False, False, True]))
    def outages(self, slack, snapshots_fail):
        self.aws.slack.status, self.aws.ec2.snapshots_fail = slack, snapshots_fail

    @rule(role=st.sampled_from(["inference", "inference", "off"]))
    def endpoints(self, role):
        self.served.tags["gpu-warden"] = role
        self.invoke("endpoints")

    @invariant()
    def counted(self):
        totals["steps"] += 1

    @invariant()
    def the_promises_hold(self):
        assert not self.promises.broken, self.promises.broken
        assert (self.aws.scaling.limits(UNIT) or (1, 1))[0] or self.aws.scaling.can_wake(UNIT)
        records = map(json.loads, self.aws.logs.getvalue().splitlines())
        bugs = [one for one in records if "exception" in one and "RequestLimitExceeded" not in one["exception"]]
        assert not bugs, bugs
        self.aws.logs.truncate(0)
        self.aws.logs.seek(0)

    def teardown(self):
        if not hasattr(self, "aws"):
            return
        try:
            if not sys.exc_info()[0]:
                self.calm_down()
                self.check_the_ending()
        finally:
            self.aws.__exit__()

    def calm_down(self):
        self.aws.calls.before[:], self.aws.calls.crash_after_writes = [self.promises], None
        self.outages(200, snapshots_fail=False)
        self.pause(False)
        for host in self.hosts:
            host.work(IDLE, now() + MINUTE)
            host.tags.pop(HOURS, None)  # or it might rightly be started again
        self.sweep(12, 10)
        self.endpoints("off")

    def check_the_ending(self):
        self.the_promises_hold()
        running = [host for host in self.hosts if host.state == "running"]
        held = {host.tags.get("gpu-warden:job") for host in running if not self.promises.role(host)} - {None}
        due = [host for host in running if self.promises.role(host) and host.spot != "one-time"]
        assert [host.id for host in due if host.tags.get("gpu-warden:job") not in held] == []
        assert self.aws.scaling.limits(UNIT) == ORIGINAL
        opted_in = {
            f"gpu-warden-idle-{one.id}" for one in self.hosts if self.promises.role(one) and one.state != "terminated"
        }
        assert self.aws.cloudwatch.alarms.keys() <= opted_in
        assert all(entry.reason for entry in history(self.aws, ""))
        for credit in savings_between(self.aws.deployment, self.aws.start, now()).credits:
            if host := self.aws.ec2.machines.get(credit.resource.id):
                assert host.load(minute_of(credit.start) + 1) is None or host.times("running", "someone")
                assert credit.end < now() or host.state != "running"
        totals.update(state for host in self.hosts for _, state, by in host.changes if by == "api")


def explore(stories, number=0, steps=STEPS_A_STORY):
    options = settings(
        max_examples=stories,
        stateful_step_count=steps,
        derandomize=False,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(number)(type("Seeded", (Fleet,), {})), settings=options)


if __name__ == "__main__":
    for number in count(int(sys.argv[2]) if sys.argv[2:] else 1):
        explore(50, number)
        print(f"seed {number}: {dict(totals)}", flush=True)
        if totals["steps"] >= int(sys.argv[1]):
            break
