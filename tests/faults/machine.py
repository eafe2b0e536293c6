"""Random fleets, people and faults against the real handlers. For a long run: `make faults`."""

import sys
from collections import Counter
from unittest.mock import patch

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

from gpu_warden.aws.names import RESTORE_DOCUMENT
from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE, iso
from gpu_warden.engine import claim
from gpu_warden.simulator.services.base import Refused
from tests.faults import scenes
from tests.faults.choices import (
    after_a_start,
    clusters,
    doings,
    edits,
    group_doings,
    hosts,
    launches,
    loads,
    mishaps,
    nth_calls,
    one_of,
    owners_edits,
    plain_doings,
    shortages,
    units,
    volumes,
    workload_doings,
    workloads,
)
from tests.faults.outcomes import calm_down, check_ending, check_step
from tests.faults.promises import Promises
from tests.faults.world import ACTIONS, HANDLERS, Settings, World
from tests.shared_clients import shared_clients
from tests.stories import finish, store

STEPS_A_STORY = 50
COUNTED = {*ACTIONS, "DeleteSnapshot", "TransactWriteItems"}
totals = Counter()


class Fleet(RuleBasedStateMachine):
    openings = scenes.SCENES

    @initialize(
        opening=st.runner().flatmap(lambda self: scenes.any_of(self.openings)),
        fleet=st.lists(launches, min_size=1, max_size=4),
    )
    def begin(self, opening, fleet):
        self.world = World()
        self.aws = self.world.aws
        self.promises = Promises(self.world)
        self.logged = set()
        # Stories have few hosts, so in some of them any write of a host's record is a transaction.
        self.crowd = patch.object(claim, "SMALLEST_TRANSACTION", 1 if len(fleet) % 2 else claim.SMALLEST_TRANSACTION)
        self.crowd.start()
        self.aws.calls.before.append(self.promises)
        self.play(opening)
        self.world.sweep(times=2, apart=10)
        for launch in fleet:
            self.launch(launch)

    # What people do

    @rule(launch=launches)
    def launch(self, launch):
        self.world.launch(**launch)

    @rule(number=hosts, load=loads)
    def work(self, number, load):
        self.world.host(number).work(load, now() + MINUTE)

    @rule(number=hosts, edit=edits)
    def tag(self, number, edit):
        tags = self.world.host(number).tags
        key, value = edit
        if value:
            tags[key] = value
        else:
            tags.pop(key, None)

    @rule(number=hosts, how=one_of(["succeeded", "failed"]))
    def mark(self, number, how):
        finish(self.world.host(number), how)

    @rule(number=hosts, states=one_of([["running"], ["stopped"], ["stopped", "running"]]))
    def power(self, number, states):
        for state in states:
            self.world.switch(self.world.host(number), state)

    @precondition(lambda self: any(host.state == "stopped" for host in self.world.hosts))
    @rule(number=hosts, what=after_a_start, sweeps=st.integers(0, 2))
    def start(self, number, what, sweeps):
        stopped = [host for host in self.world.hosts if host.state == "stopped"]
        host = stopped[number % len(stopped)]
        self.world.switch(host, "running")
        scenes.while_its_files_come_back(self, host, what, sweeps)

    @precondition(lambda self: len(self.world.hosts) < 10)
    @rule(what=after_a_start, sweeps=st.integers(0, 2))
    def morning(self, what, sweeps):
        scenes.overnight(self, True, what, sweeps)

    @rule(number=hosts, what=doings)
    def inside(self, number, what):
        self.world.inside(self.world.host(number), what)

    @rule(number=hosts, by_hand=st.booleans())
    def resize(self, number, by_hand):
        self.world.shortages.resize(self.world.host(number), by_hand)

    @rule()
    def restart_notebooks(self):
        self.world.restart_notebooks()

    @rule(number=hosts, by_tag=st.booleans())
    def snooze(self, number, by_tag):
        host = self.world.host(number)
        if by_tag:
            host.tags["gpu-warden:snooze-until"] = iso(now() + 40 * MINUTE)
        else:
            self.world.snooze(host.id)

    @rule(paused=one_of([False, False, True]))
    def pause(self, paused):
        self.world.pause(paused)

    @rule(cap=one_of([1, 2, 50]), dry_run=one_of([False, False, True]), hours=one_of([1, 1, 30]))
    def deploy(self, cap, dry_run, hours):
        self.world.deploy(Settings(cap=cap, dry_run=dry_run, keep_stopped_hours=hours))

    @rule(unit=units, edit=owners_edits)
    def edit_endpoint(self, unit, edit):
        self.world.owner_edits(unit, edit)
        self.world.invoke("endpoints")

    @precondition(lambda self: len(self.world.plain.all) < 2)
    @rule(role=one_of(["dev", "dev", "watch"]), has_hours=st.booleans())
    def launch_plain_endpoint(self, role, has_hours):
        self.world.plain.launch(role, has_hours)

    @precondition(lambda self: self.world.plain.all)
    @rule(number=hosts, what=plain_doings)
    def to_a_plain_endpoint(self, number, what):
        known = self.world.plain.all
        self.world.plain.do(known[-1 - number % len(known)], what)

    @precondition(lambda self: len(self.world.workloads.all) < 6)
    @rule(workload=workloads, percent=one_of([0, 0, 90, None]), volumes=volumes, cluster=clusters)
    def launch_workload(self, workload, percent, volumes, cluster):
        self.world.workloads.launch(*workload, percent, volumes, cluster)

    @precondition(lambda self: self.world.workloads.all)
    @rule(number=hosts, what=workload_doings)
    def to_a_workload(self, number, what):
        known = self.world.workloads.all
        self.world.workloads.do(known[-1 - number % len(known)], what)

    @precondition(lambda self: self.world.groups.all)
    @rule(number=hosts, what=group_doings)
    def to_a_group(self, number, what):
        known = self.world.groups.all
        self.world.groups.do(known[-1 - number % len(known)], what)

    # What AWS does

    @rule(times=st.integers(1, 4), apart=one_of([5, 5, 5, 10, 30]))
    def sweep(self, times, apart):
        self.world.sweep(times, apart)

    @rule(number=hosts, minutes=one_of([0, 1, 9, 10, 45, 1500]), times=st.integers(1, 2))
    def event(self, number, minutes, times):
        """Late, doubled, and about a change that never happened."""
        self.world.wait(minutes)
        for _ in range(times):
            self.world.react(self.world.host(number))
        self.world.invoke("sweep")

    @rule(handler=one_of(HANDLERS), calls=nth_calls, what=mishaps)
    def interfere(self, handler, calls, what):
        def happen():
            if what == "throttle":
                raise Refused("RequestLimitExceeded", status=503)
            if what == "overlap":
                self.world.invoke(handler)
            for resource in (*self.world.hosts, *self.world.clocked):
                if what == "snooze":
                    self.world.snooze(resource.id)
                elif what == "untag" and resource in self.world.hosts:
                    resource.tags.pop("gpu-warden", None)
            for workload in self.world.workloads.all if what in ("snooze", "untag") else ():
                self.world.workloads.do(workload, "snooze" if what == "snooze" else "off")
            for plain in self.world.plain.all if what in ("snooze", "untag") else ():
                self.world.plain.do(plain, "snooze" if what == "snooze" else "off")

        self.world.before_call(calls, happen)
        self.world.sweep(apart=10, handlers=[handler])

    @rule(handler=one_of(HANDLERS), writes=st.integers(1, 10))
    def crash(self, handler, writes):
        self.aws.calls.crash_after_writes = writes
        self.world.sweep(apart=10, handlers=[handler])

    @rule(slack=one_of([200, 200, 503]), snapshots_fail=one_of([False, False, True]))
    def outages(self, slack, snapshots_fail):
        self.aws.slack.status = slack
        self.aws.ec2.snapshots_fail = snapshots_fail

    @rule(short_of=shortages, is_at_once=st.booleans())
    def shortage(self, short_of, is_at_once):
        self.world.shortages.begin(short_of, is_at_once)

    @precondition(lambda self: not self.world.damaged)
    @rule(number=hosts)
    def damage_record(self, number):
        host = self.world.host(number)
        self.world.damaged.add(host.id)
        with self.world.without_faults():
            store(self.aws, "host", host.id, "damaged")

    # Scenes

    @precondition(lambda self: self.world.size < 12)  # or every step gets slow
    @rule(scene=scenes.any_of())
    def play(self, scene):
        name, arguments = scene
        getattr(scenes, name)(self, *arguments)

    @invariant()
    def the_promises_hold(self):
        totals["steps"] += 1
        check_step(self.world, self.promises, self.logged)

    def teardown(self):
        if not hasattr(self, "aws"):
            return
        try:
            if not sys.exc_info()[0]:
                calm_down(self.world)
                check_step(self.world, self.promises, self.logged)
                check_ending(self.world, self.promises, self.logged)
                totals.update(command.document for command in self.aws.run_command.invocations)
                ended = (
                    command for command in self.aws.run_command.invocations if command.document == RESTORE_DOCUMENT
                )
                totals.update(f"restores: {command.status}" for command in ended)
                totals.update("started by hand" for host in self.world.hosts for _ in host.times("running", "someone"))
                totals.update(call.operation for call in self.aws.calls.writes if call.operation in COUNTED)
        finally:
            self.crowd.stop()
            self.aws.__exit__()


def play_alone(scene, *arguments):
    """The shortest story: one scene, and its ending."""
    fleet = Fleet()
    with shared_clients():
        try:
            fleet.begin(opening=(scene, arguments), fleet=[])
            fleet.the_promises_hold()
        finally:
            fleet.teardown()
    return fleet


def explore(stories, number=0, openings=scenes.SCENES):
    options = settings(
        max_examples=stories,
        stateful_step_count=STEPS_A_STORY,
        derandomize=False,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    with shared_clients():
        run_state_machine_as_test(seed(number)(type("Seeded", (Fleet,), {"openings": openings})), settings=options)
