"""Random fleets, people and faults against the real handlers. For a long run: `make faults`."""

import sys
from collections import Counter
from dataclasses import replace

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
from gpu_warden.core.formatting import iso
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.engine.run import now
from gpu_warden.simulator.services.base import Refused
from gpu_warden.simulator.services.machine import IDLE, TRAINING, Load
from tests.faults.outcomes import calm_down, check_ending, check_step
from tests.faults.promises import CLUSTER, JOB, Promises
from tests.faults.workloads import ROLES
from tests.faults.world import ACTIONS, HANDLERS, QUEUE, Settings, World
from tests.kinds.endpoint.stories import CHAT
from tests.shared_clients import shared_clients
from tests.stories import DISPOSABLE, HOURS, finish, store

STEPS_A_STORY = 50
UPLOADING = Load(network=200)
ERASED = {"team": "erase"}
HELD = {"team": "hold"}
DATA = 10**9
one_of = st.sampled_from
hosts = st.integers(0, 5)
loads = one_of([IDLE, IDLE, TRAINING, Load(gpu=40), Load(cores=40), Load(gpu=None)])
launches = st.fixed_dictionaries(
    {
        "role": one_of(["dev", "training", "dev", "training", "finished", "finished", "watch", None]),
        "load": loads,
        "instance_type": one_of(["g5.xlarge", "p4d.24xlarge"]),
        "spot": one_of(["", "", "", "persistent", "one-time"]),
        "tags": one_of(
            [
                {},
                {},
                {JOB: "a"},
                {CLUSTER: "b"},
                {HOURS: "daily 12:00-11:00"},
                {"team": "keep"},
                ERASED,
                DISPOSABLE,
                HELD,
            ]
        ),
        "local_bytes": one_of([None, 0, DATA, DATA]),
    }
)
edits = one_of(
    [
        *(("gpu-warden", role) for role in (None, "off", "dev", "training")),
        *(("gpu-warden:idle-after", value) for value in (None, "20m", "soon")),
        ("gpu-warden:finished", None),
        *(("team", team) for team in (None, "keep", "trial", "erase")),
        *(("gpu-warden:local-disk", wish) for wish in (None, "save", "erase")),
    ]
)
nth_calls = st.integers(1, 16)
mishaps = one_of(["untag", "overlap", "snooze", "throttle"])
BREAKAGES = ["hang", "break the save", "break the restore"]
doings = one_of(["leave", "type", "write", "type and write", "run a cell", "copy files off", "connect", *BREAKAGES])
after_a_start = one_of(["leave", "write", "break the restore", "break the restore", "stop", "crash", "pause"])
units = one_of([QUEUE, CHAT])
owners_edits = one_of(["maximum", "both limits", "new table", "off", "inference"])
workloads = one_of([(kind, role) for kind, roles in ROLES.items() for role in (*roles, *roles, "watch", None)])
workload_doings = one_of(
    ["work", "rest", "go blind", "off", "watch", "opt in", "snooze", "ask", "wake", "revert", "lose its record"]
)

# Short scenes lead to the moments where a slip does most harm, and where single random steps seldom land.
SCENES = {
    "at_the_deadline": st.tuples(
        one_of(["dev", "training", "finished"]),
        st.lists(loads, min_size=2, max_size=3, unique=True),
        nth_calls,
        mishaps,
    ),
    "while_snapshots_run": st.tuples(
        one_of(["one-time", "one-time", ""]), one_of(["nothing", "work", "pause", "dry run", "break", "failure"])
    ),
    "in_a_group": st.tuples(
        one_of([{JOB: "c"}, {CLUSTER: "d"}, {JOB: "e", CLUSTER: "f"}]),
        one_of(["training", "finished", "watch", None]),
        loads | st.just(UPLOADING),
        st.booleans(),
    ),
    "with_local_data": st.tuples(
        one_of(["dev", "finished"]), one_of([{}, {}, ERASED, HELD]), st.integers(0, 5), doings
    ),
    "overnight": st.tuples(st.booleans(), after_a_start | st.just("weeks"), st.integers(0, 2)),
    "in_a_burst": st.tuples(st.integers(1, 2)),
    "by_the_clock": st.tuples(nth_calls, mishaps),
    "in_a_cluster": st.tuples(one_of([0, 0, 90]), nth_calls, mishaps),
    "while_parked": st.tuples(one_of(["dev", "inference"]), st.integers(0, 6), workload_doings),
    "at_night": st.tuples(units, owners_edits),
}
totals = Counter()


def scenes(names=SCENES):
    return st.one_of(st.tuples(st.just(name), SCENES[name]) for name in names)


class Fleet(RuleBasedStateMachine):
    openings = SCENES

    @initialize(
        opening=st.runner().flatmap(lambda self: scenes(self.openings)),
        fleet=st.lists(launches, min_size=1, max_size=4),
    )
    def begin(self, opening, fleet):
        self.world = World()
        self.aws = self.world.aws
        self.promises = Promises(self.world)
        self.logged = set()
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
        self.while_its_files_come_back(host, what, sweeps)

    @precondition(lambda self: len(self.world.hosts) < 10)
    @rule(what=after_a_start, sweeps=st.integers(0, 2))
    def morning(self, what, sweeps):
        self.overnight(True, what, sweeps)

    @rule(number=hosts, what=doings)
    def inside(self, number, what):
        self.world.inside(self.world.host(number), what)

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

    @precondition(lambda self: len(self.world.workloads.all) < 6)
    @rule(workload=workloads, percent=one_of([0, 0, 90, None]))
    def launch_workload(self, workload, percent):
        self.world.workloads.launch(*workload, percent)

    @precondition(lambda self: self.world.workloads.all)
    @rule(number=hosts, what=workload_doings)
    def to_a_workload(self, number, what):
        known = self.world.workloads.all
        self.world.workloads.do(known[-1 - number % len(known)], what)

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
            for one in (*self.world.hosts, *self.world.clocked):
                if what == "snooze":
                    self.world.snooze(one.id)
                elif what == "untag" and one in self.world.hosts:
                    one.tags.pop("gpu-warden", None)
            for one in self.world.workloads.all if what in ("snooze", "untag") else ():
                self.world.workloads.do(one, "snooze" if what == "snooze" else "off")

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

    @precondition(lambda self: not self.world.damaged)
    @rule(number=hosts)
    def damage_record(self, number):
        host = self.world.host(number)
        self.world.damaged.add(host.id)
        with self.world.without_faults():
            store(self.aws, "host", host.id, "damaged")

    # Scenes

    @precondition(lambda self: self.world.size < 12)  # or every step gets slow
    @rule(scene=scenes())
    def play(self, scene):
        name, arguments = scene
        getattr(self, name)(*arguments)

    def at_the_deadline(self, role, turns, calls, what):
        for _ in turns:
            self.world.launch(role, IDLE)
        self.world.sweep()
        for number, load in enumerate(turns):
            self.work(number, load)
        self.interfere("sweep", calls, what)

    def while_snapshots_run(self, spot, what):
        world = self.world
        host = world.launch("finished", IDLE, spot=spot)
        self.aws.ec2.snapshots_fail = what == "failure"
        world.sweep(times=3 if spot else 4)
        if what == "work":
            host.work(Load(gpu=90), now() + MINUTE)
            host.work(IDLE, now() + 3 * MINUTE)
            world.wait(4)
            finish(host)
        elif what == "pause":
            world.pause(True)
            world.sweep()
            world.pause(False)
        elif what == "dry run":
            world.deploy(replace(world.settings, dry_run=True))
            world.deploy(replace(world.settings, dry_run=False))
        elif what == "break":
            world.wait(1500)
        world.sweep(times=2, apart=10)

    def in_a_group(self, tags, role, load, is_protected):
        self.world.launch("finished", IDLE, tags=tags)
        self.world.launch(role, load, tags=tags, termination_protected=is_protected)
        self.world.sweep(times=2, apart=10)

    def with_local_data(self, role, tags, sweeps, what):
        """Something happens inside it before, during or after its copy and its warning."""
        host = self.world.launch(role, IDLE, tags=tags, local_bytes=DATA)
        self.world.sweep(times=sweeps, handlers=["sweep"])
        self.world.wait(1)
        self.world.inside(host, what)
        self.world.sweep(times=8 - sweeps, handlers=["sweep"])

    def overnight(self, has_hours, what, sweeps):
        """It is copied and stopped, and then started: by us for its hours, or by its owner."""
        world = self.world
        opening = (now() + 2 * HOUR).replace(second=0, microsecond=0)
        tags = {HOURS: f"daily {opening:%H:%M}-{opening + 8 * HOUR:%H:%M}"} if has_hours else {}
        host = world.launch("dev", IDLE, tags=tags, local_bytes=DATA)
        world.sweep(times=4, apart=15, handlers=["sweep"])
        world.sweep(apart=62, handlers=["sweep"])
        if not has_hours:
            world.switch(host, "running")
        self.while_its_files_come_back(host, what, sweeps)

    def while_its_files_come_back(self, host, what, sweeps):
        world = self.world
        world.inside(host, what if what == "break the restore" else "leave")
        world.sweep(times=sweeps, handlers=["sweep"])
        if what == "write":
            world.inside(host, what)
        elif what == "stop":
            world.switch(host, "stopped")
            world.switch(host, "running")
        elif what == "crash":
            self.aws.calls.crash_after_writes = 2 + sweeps
        elif what == "pause":
            world.pause(True)
        elif what == "weeks":
            self.aws.slack.status = 200  # news that is not sent in a week is dropped on purpose
            with world.without_faults():
                world.sweep(times=2, apart=20)
            world.wait(15 * 1440)
        world.sweep(times=2, apart=10, handlers=["sweep"])
        world.pause(world.paused and what != "pause")

    def in_a_burst(self, cap):
        self.world.deploy(replace(self.world.settings, cap=cap))
        due = [self.world.launch("dev", IDLE) for _ in range(3)]
        self.world.launch_clocked("job", is_opted_in=True)
        self.world.sweep()
        self.world.wait(10)
        for host in due:
            self.world.react(host)
        self.world.sweep(apart=0)

    def by_the_clock(self, calls, what):
        for kind in ("notebook", "app", "job"):
            self.world.launch_clocked(kind, is_opted_in=True)
        self.world.launch_clocked("notebook", is_opted_in=False)
        self.world.sweep()
        self.interfere("endpoints", calls, what)
        self.interfere("jobs", calls, what)
        self.world.restart_notebooks()

    def in_a_cluster(self, percent, calls, what):
        launched = [self.world.workloads.launch(kind, roles[-1], 0) for kind, roles in ROLES.items()]
        self.world.sweep(handlers=["clusters"])
        for one in launched:
            one.running.work(percent, since=now() + MINUTE)
        self.interfere("clusters", calls + 8, what)  # the first calls only list

    def while_parked(self, role, looks, what):
        one = self.world.workloads.launch("Deployment", role, 0)
        self.world.sweep(times=3 + looks, handlers=["clusters"])
        self.world.workloads.do(one, what)
        self.world.sweep(times=3, apart=10, handlers=["clusters"])

    def at_night(self, unit, edit):
        self.world.sweep(times=2, apart=25)
        self.edit_endpoint(unit, edit)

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
                totals.update(one.document for one in self.aws.run_command.invocations)
                ended = (one for one in self.aws.run_command.invocations if one.document == RESTORE_DOCUMENT)
                totals.update(f"restores: {one.status}" for one in ended)
                totals.update("started by hand" for host in self.world.hosts for _ in host.times("running", "someone"))
                totals.update(call.operation for call in self.aws.calls.writes if call.operation in ACTIONS)
        finally:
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


def explore(stories, number=0, openings=SCENES):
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
