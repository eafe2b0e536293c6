"""Short scenes lead to the moments where a slip does most harm, and where single random steps seldom land."""

from dataclasses import replace
from itertools import count

from hypothesis import strategies as st

from gpu_warden.clock import now
from gpu_warden.core.tags import FALLBACK_TYPES
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.simulator.services.hosts.machine import IDLE, Load
from tests.faults.choices import (
    DATA,
    ERASED,
    HELD,
    UPLOADING,
    after_a_start,
    doings,
    group_doings,
    loads,
    mishaps,
    nth_calls,
    one_of,
    owners_edits,
    plain_doings,
    shortages,
    units,
    volumes,
    while_borrowed,
    workload_doings,
)
from tests.faults.promises import CLUSTER, JOB
from tests.faults.shortages import ACCEPTED
from tests.faults.workloads import ROLES
from tests.stories import HOURS, finish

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
    "in_a_shortage": st.tuples(shortages, st.booleans(), st.integers(1, 12), while_borrowed),
    "in_a_burst": st.tuples(st.integers(1, 2)),
    "by_the_clock": st.tuples(nth_calls, mishaps),
    "in_a_cluster": st.tuples(one_of([0, 0, 90]), nth_calls, mishaps),
    "with_namesakes": st.tuples(volumes, workload_doings),
    "while_parked": st.tuples(one_of(["dev", "inference"]), st.integers(0, 6), workload_doings),
    "at_night": st.tuples(units, owners_edits),
    "before_a_deletion": st.tuples(plain_doings, nth_calls, mishaps),
    "while_deleted": st.tuples(st.booleans(), st.integers(0, 4), plain_doings, st.integers(1, 6)),
    "left_for_the_night": st.tuples(),
    "a_groups_night": st.tuples(st.integers(1, 6), group_doings),
    "weeks_later": st.tuples(one_of([14, 1])),
}


def any_of(names=SCENES):
    return st.one_of(st.tuples(st.just(name), SCENES[name]) for name in names)


def at_the_deadline(fleet, role, turns, calls, what):
    for _ in turns:
        fleet.world.launch(role, IDLE)
    fleet.world.sweep()
    for number, load in enumerate(turns):
        fleet.work(number, load)
    fleet.interfere("sweep", calls, what)


def while_snapshots_run(fleet, spot, what):
    world = fleet.world
    host = world.launch("finished", IDLE, spot=spot)
    fleet.aws.ec2.snapshots_fail = what == "failure"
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


def in_a_group(fleet, tags, role, load, is_protected):
    fleet.world.launch("finished", IDLE, tags=tags)
    fleet.world.launch(role, load, tags=tags, termination_protected=is_protected)
    fleet.world.sweep(times=2, apart=10)


def with_local_data(fleet, role, tags, sweeps, what):
    """Something happens inside it before, during or after its copy and its warning."""
    host = fleet.world.launch(role, IDLE, tags=tags, local_bytes=DATA)
    fleet.world.sweep(times=sweeps, handlers=["sweep"])
    fleet.world.wait(1)
    fleet.world.inside(host, what)
    fleet.world.sweep(times=8 - sweeps, handlers=["sweep"])


def overnight(fleet, has_hours, what, sweeps):
    """It is copied and stopped, and then started: by us for its hours, or by its owner."""
    world = fleet.world
    opening = (now() + 2 * HOUR).replace(second=0, microsecond=0)
    tags = {HOURS: f"daily {opening:%H:%M}-{opening + 8 * HOUR:%H:%M}"} if has_hours else {}
    host = world.launch("dev", IDLE, tags=tags, local_bytes=DATA)
    world.sweep(times=4, apart=15, handlers=["sweep"])
    world.sweep(apart=62, handlers=["sweep"])
    if not has_hours:
        world.switch(host, "running")
    while_its_files_come_back(fleet, host, what, sweeps)


def while_its_files_come_back(fleet, host, what, sweeps):
    world = fleet.world
    world.inside(host, what if what == "break the restore" else "leave")
    world.sweep(times=sweeps, handlers=["sweep"])
    if what == "write":
        world.inside(host, what)
    elif what == "stop":
        world.switch(host, "stopped")
        world.switch(host, "running")
    elif what == "crash":
        fleet.aws.calls.crash_after_writes = 2 + sweeps
    elif what == "pause":
        world.pause(True)
    elif what == "weeks":
        send_all_news(fleet)
        world.wait(15 * 1440)
    world.sweep(times=2, apart=10, handlers=["sweep"])
    world.pause(world.paused and what != "pause")


def in_a_shortage(fleet, short_of, is_at_once, writes, what):
    """The run that should start it dies after so many writes. Then its owner does something."""
    world = fleet.world
    opening = (now() + 2 * HOUR).replace(second=0, microsecond=0)
    tags = {HOURS: f"daily {opening:%H:%M}-{opening + 8 * HOUR:%H:%M}", FALLBACK_TYPES: ACCEPTED}
    host = world.launch("dev", IDLE, tags=tags)
    world.sweep(times=4, apart=15, handlers=["sweep"])
    world.shortages.begin(short_of, is_at_once)
    world.wait(52)
    fleet.crash("sweep", writes)
    world.sweep(times=4, handlers=["sweep"])
    if what in ("stop", "resize by hand"):
        world.switch(host, "stopped")
    if what.startswith("resize"):
        world.shortages.resize(host, by_hand=what == "resize by hand")
    elif what == "pause":
        world.pause(True)
    elif what == "opt out":
        del host.tags["gpu-warden"]
    world.sweep(times=2, handlers=["sweep"])


def send_all_news(fleet):
    """Before a long wait: news that is not sent in a week is dropped on purpose."""
    fleet.aws.slack.status = 200
    with fleet.world.without_faults():
        fleet.world.sweep(times=2, apart=20)


def weeks_later(fleet, keep_days):
    """A job succeeds and one fails. Both hosts are terminated, and then `keep_snapshots` may be lowered."""
    world = fleet.world
    world.launch("finished", IDLE)
    finish(world.launch("training", IDLE), "failed")
    world.sweep(times=4, apart=10, handlers=["sweep"])
    world.wait(1440)
    world.sweep(times=3, apart=10, handlers=["sweep"])
    world.deploy(replace(world.settings, keep_snapshots_days=keep_days))
    send_all_news(fleet)
    world.wait(12 * 1440)
    world.sweep(times=4, apart=1440, handlers=["sweep"])


def in_a_burst(fleet, cap):
    fleet.world.deploy(replace(fleet.world.settings, cap=cap))
    due = [fleet.world.launch("dev", IDLE) for _ in range(3)]
    fleet.world.launch_clocked("job", is_opted_in=True)
    fleet.world.sweep()
    fleet.world.wait(10)
    for host in due:
        fleet.world.react(host)
    fleet.world.sweep(apart=0)


def by_the_clock(fleet, calls, what):
    for kind in ("notebook", "app", "job"):
        fleet.world.launch_clocked(kind, is_opted_in=True)
    fleet.world.launch_clocked("notebook", is_opted_in=False)
    fleet.world.sweep()
    fleet.interfere("endpoints", calls, what)
    fleet.interfere("jobs", calls, what)
    fleet.world.restart_notebooks()


def in_a_cluster(fleet, percent, calls, what):
    launched = [fleet.world.workloads.launch(kind, roles[-1], 0) for kind, roles in ROLES.items()]
    fleet.world.sweep(handlers=["clusters"])
    for workload in launched:
        workload.running.work(percent, since=now() + MINUTE)
    fleet.interfere("clusters", calls + 8, what)  # the first calls only list


def with_namesakes(fleet, volumes, what):
    """Both clusters have the same workloads, and only those in one have anything that should keep them up."""
    workloads = fleet.world.workloads
    for kind, roles in ROLES.items():
        workloads.launch(kind, roles[-1], 0, "network", "staging")
        workloads.do(workloads.launch(kind, roles[-1], 0, volumes, "research"), what)
    fleet.world.sweep(times=5, handlers=["clusters"])


def while_parked(fleet, role, looks, what):
    workload = fleet.world.workloads.launch("Deployment", role, 0)
    fleet.world.sweep(times=3 + looks, handlers=["clusters"])
    fleet.world.workloads.do(workload, what)
    fleet.world.sweep(times=3, apart=10, handlers=["clusters"])


def at_night(fleet, unit, edit):
    fleet.world.sweep(times=2, apart=25)
    fleet.edit_endpoint(unit, edit)


def before_a_deletion(fleet, doing, calls, what):
    """Something happens after its warning, and something else in the run that would delete it."""
    world = fleet.world
    plain = world.plain.launch()
    world.sweep(times=3, handlers=["endpoints"])
    world.plain.do(plain, doing)
    fleet.interfere("endpoints", calls + 9, what)  # the first calls only list


def while_deleted(fleet, has_hours, looks, what, writes):
    """It is deleted, and made again for its hours or on request. On its way back, something happens and a run dies."""
    world = fleet.world
    plain = world.plain.launch(has_hours=has_hours)
    world.sweep(times=4, apart=10, handlers=["endpoints"])
    if has_hours:
        world.wait(25)
    else:
        world.plain.do(plain, "ask")
    world.sweep(times=looks, handlers=["endpoints"])
    world.plain.do(plain, what)
    fleet.crash("endpoints", writes)
    world.sweep(times=3, apart=10, handlers=["endpoints"])


def left_for_the_night(fleet):
    """Its hours open only after the story's end, so the stack's deletion must bring it back."""
    fleet.world.plain.launch(has_hours=True, opens_in=10 * HOUR)


def there_and_back(fleet, has_hours, nth):
    """A run dies after the nth write about one endpoint, counted from its opt-in until it is whole again."""
    world = fleet.world
    plain = world.plain.launch(has_hours=has_hours)
    writes = count(1)

    def crash(call):
        if call.writes and plain.name in str(call.request) and next(writes) == nth:
            fleet.aws.calls.crash_after_writes = 1
            plain.has_met_a_crash = True

    fleet.aws.calls.before.insert(0, crash)
    for look in range(19 if has_hours else 13):
        world.sweep(handlers=["endpoints"])
        fleet.the_promises_hold()
        if look == 6 and not has_hours:
            world.plain.do(plain, "ask")
    fleet.aws.calls.before.remove(crash)


def a_groups_night(fleet, looks, what):
    pool = fleet.world.groups.launch("inference")
    fleet.world.sweep(times=looks, handlers=["sweep"])
    fleet.world.groups.do(pool, what)
    fleet.world.sweep(times=3, apart=10, handlers=["sweep"])
