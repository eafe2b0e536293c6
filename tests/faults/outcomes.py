"""The promises that bear on the whole account: after every step, and once the faults have ended."""

import json
from dataclasses import replace

from gpu_warden.clock import now
from gpu_warden.core.history import Event
from gpu_warden.core.units import MINUTE
from gpu_warden.operations.savings import savings_between
from gpu_warden.operations.status.overview import status
from gpu_warden.simulator.services.base import minute_of
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING
from tests.faults.files import wish_of
from tests.faults.promises import CLUSTER, JOB, role_of
from tests.kinds.endpoint.stories import delete_stack
from tests.stories import HOURS, history, posted, said


def check_step(world, promises, logged):
    """Adds this step's log messages to `logged`."""
    aws = world.aws
    assert not promises.broken, promises.broken
    for unit, served in world.endpoints.items():
        low, high = aws.scaling.limits(unit) or (served.units[unit].desired,) * 2
        reopens = any(action["ScalableTargetAction"]["MinCapacity"] for action in aws.scaling.actions[unit].values())
        assert low or reopens or (high and aws.scaling.can_wake(unit)), f"promise 11: nothing can wake {unit}"
    world.workloads.check_step()
    world.groups.check_step()
    world.plain.check_step()
    world.shortages.note_opt_outs()
    world.files.check_none_is_lost()
    for record in map(json.loads, aws.logs.getvalue().splitlines()):
        logged.add(record["message"])
        failure = record.get("exception", "RequestLimitExceeded")
        assert "RequestLimitExceeded" in failure, f"promise 9: a fault spread: {record}"
    aws.logs.truncate(0)
    aws.logs.seek(0)


def calm_down(world):
    """From here on there are no faults and no events, and sweeps are half an hour apart."""
    aws = world.aws
    del aws.calls.before[:-1]
    aws.calls.crash_after_writes = None
    aws.slack.status = 200
    aws.ec2.snapshots_fail = False
    aws.sagemaker.creations_fail = False
    world.pause(False)
    for host in world.hosts:
        host.work(IDLE, now() + MINUTE)
        world.inside(host, "leave")
        host.tags.pop(HOURS, None)  # or it might rightly be started again
    for workload in world.workloads.all:
        world.workloads.do(workload, "rest")
    world.deploy(replace(world.settings, cap=50, dry_run=False))
    world.sweep(times=5, apart=30)
    if any(host.inside and host.state == "running" and role_of(host) for host in world.hosts):
        world.wait(1440)  # a copy or a restore that has failed often is tried only once a day
        world.sweep(times=8, apart=30, handlers=["sweep"])


def check_ending(world, promises, logged):
    _sweeps_were_enough(world, promises)
    world.workloads.check_looks_were_enough()
    world.groups.check_looks_were_enough()
    world.plain.check_looks_were_enough()
    world.shortages.check_each_has_its_own_type()
    _everything_has_a_reason(world, logged)
    _savings_were_unbilled(world)
    _every_file_comes_back(world)
    world.plain.check_each_can_be_started()
    assert not promises.broken, promises.broken
    _it_leaves_cleanly(world)


def _sweeps_were_enough(world, promises):
    def can_stop(host):
        if wish_of(host) != "erase" and (not host.inside or (wish_of(host) == "hold" and host.inside.local_bytes)):
            return False
        if posted(world.aws, host.id, "reverted"):  # it was started right after three stops
            return False
        return role_of(host) and host.id not in world.damaged and host.tags.get("team") != "trial"

    for host in world.hosts:
        is_free = all(map(can_stop, [host, *promises.peers(host, JOB)])) and CLUSTER not in host.tags
        is_free = is_free and not any(CLUSTER in peer.tags for peer in promises.peers(host, JOB))
        if is_free and host.spot != "one-time" and not host.termination_protected:
            assert host.state != "running", f"promises 8 and 9: {host.id} was never stopped"
    for resource in world.clocked:
        if resource.id.startswith("job/") and resource.tags["gpu-warden"] == "training":
            assert not resource.is_running, f"promises 8 and 9: {resource.id} was never stopped"


def _everything_has_a_reason(world, logged):
    aws = world.aws
    assert all(decision.reason for decision in status(aws.as_a_person())), "promise 7: a decision has no reason"
    for entry in history(aws, ""):
        assert entry.reason, f"promise 7: {entry} has no reason"
        if entry.event in (Event.STOPPED, Event.TERMINATED) and entry.resource.id not in {*world.damaged, *world.lost}:
            assert entry.reason in said(aws, entry.resource.id), f"promise 7: Slack never heard {entry}"
            assert any(entry.reason in message for message in logged), f"promise 7: the log lacks {entry}"


def _savings_were_unbilled(world):
    aws = world.aws
    running_since = {resource.id: resource.started for resource in world.clocked if resource.is_running}
    savings = savings_between(aws.deployment, aws.start, now())
    world.workloads.check_savings(savings)
    world.groups.check_savings(savings)
    world.plain.check_savings(savings)
    for credit in savings.credits:
        billed = f"promise 10: {credit} was billed"
        assert credit.end <= running_since.get(credit.resource.id, now()), billed
        host = aws.ec2.machines.get(credit.resource.id)
        if host and host.id not in world.damaged:
            assert host.load(minute_of(credit.start) + 1) is None or host.times("running", "someone"), billed
            assert credit.end < now() or host.state != "running", billed


def _every_file_comes_back(world):
    alive = (host for host in world.hosts if host.state != "terminated" and host.id not in world.damaged)
    waiting = [host for host in alive if world.files.not_on_disk(host)]
    was_left_running = any(host.state == "running" and not role_of(host) for host in waiting)
    for host in waiting:
        host.tags["gpu-warden"] = "dev"
        world.switch(host, "running")
    if was_left_running:  # a day for a try that hangs to be given up, and a day for the longest pause after it
        for host in waiting:
            host.work(TRAINING, now())  # or it would rightly be stopped again meanwhile
        world.sweep(times=2, apart=1440, handlers=["sweep"])
    world.sweep(times=3 if waiting else 0, apart=10, handlers=["sweep"])
    for host in waiting:
        assert not world.files.not_on_disk(host), f"promise 6: the files of {host.id} never came back"


def _it_leaves_cleanly(world):
    aws = world.aws
    opted_in = {f"gpu-warden-idle-{host.id}" for host in world.hosts if role_of(host) or host.id in world.damaged}
    assert {name for name in aws.cloudwatch.alarms if "-idle-" in name} <= opted_in, "promise 11: an alarm was left"
    states = [host.state for host in world.hosts]
    snapshots = set(aws.ec2.snapshots)
    assert delete_stack(aws)["Status"] == "SUCCESS", "promise 11: something is left at zero"
    world.wait(30)
    world.workloads.check_nothing_is_left_at_zero()
    world.groups.check_nothing_is_left_at_zero()
    world.plain.check_nothing_is_left_deleted()
    assert [host.state for host in world.hosts] == states, "promise 11: leaving changed a host"
    assert set(aws.ec2.snapshots) == snapshots, "promise 11: leaving deleted a snapshot"
    assert not aws.cloudwatch.alarms, "promise 11: an alarm was left"
    for unit, served in world.endpoints.items():
        assert not (aws.scaling.policies[unit] or aws.scaling.actions[unit]), f"promise 11: {unit} is still ours"
        low, _ = aws.scaling.limits(unit) or (served.instances, None)
        assert low in world.owners_minimums[unit], f"promise 11: {unit} is left with our minimum of {low}"
        assert served.instances >= low, f"promise 11: {unit} is left short"
