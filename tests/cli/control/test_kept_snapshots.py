from datetime import timedelta

import pytest

from gpu_warden.clock import now
from gpu_warden.operations.savings import own_hourly_on
from gpu_warden.simulator.services.base import Refused
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.stories import events, finish, lose_record, once_before, terminations

DAY = 1440


def succeeded(aws, **more):
    host = aws.host("training", **more)
    finish(host)
    aws.run(30)
    assert host.state == "terminated"
    return host


def left_on_day(aws, day):
    aws.wait(day * DAY + 120)
    aws.invoke("sweep")
    return set(aws.ec2.snapshots)


def digest(aws):
    aws.invoke("digest")
    return aws.slack.posts[-1].text


def test_the_digest_prices_kept_snapshots_and_one_command_deletes_them(aws, cli):
    aws.deploy('training.keep_stopped = "1h"')
    failed, done = aws.host("training", tags={"Name": "crashed"}), aws.host("training")
    finish(failed, "failed")
    finish(done)
    aws.run(40)
    aws.wait(1440)
    aws.run(1500)
    aws.invoke("digest")
    text = aws.slack.posts[-1].text
    assert "about $50.00 a month" in text
    assert (f"delete-snapshots {failed.id}" in text, f"delete-snapshots {done.id}" in text) == (True, False)
    assert cli("delete-snapshots", "crashed", stdin="n\n").refused("Nothing was deleted")
    assert len(aws.ec2.snapshots) == 4
    assert "Deleted snap-" in cli("delete-snapshots", "crashed", "--yes").out
    assert {snapshot.volume for snapshot in aws.ec2.snapshots.values()} == set(map(done.volume_id, done.volumes))
    assert events(aws, failed.id)[-1] == "snapshot-deleted"
    assert cli("delete-snapshots", failed.id, "--yes").refused("keeps no snapshots")


def test_the_snapshots_of_a_pending_termination_are_not_deleted(aws, cli):
    host = aws.host("training")
    finish(host)
    aws.run(22)
    assert cli("delete-snapshots", host.id, "--yes").refused("about to be terminated")
    assert len(aws.ec2.snapshots) == 2


def test_the_digest_gives_a_total_however_many_hosts_it_can_list(aws):
    aws.deploy("max_actions_per_sweep = 50")
    for _ in range(12):
        finish(aws.host("training"))
    aws.run(30)
    for host in aws.ec2.machines.values():
        lose_record(aws, "host", host.id)
    assert "12 hosts in all: about $600.00 a month" in digest(aws)


def test_a_later_success_does_not_expire_the_snapshots_of_a_failed_run(aws):
    aws.deploy('training.keep_stopped = "1h"')
    host = aws.host("training")
    finish(host, "failed")
    aws.run(40)
    aws.wait(minute := DAY)
    while not aws.ec2.snapshots:
        aws.run(minute := minute + 5)
    first = set(aws.ec2.snapshots)
    aws.run(minute + 1)
    host.become("running", now())
    host.work(TRAINING, now())
    host.work(IDLE, aws.at(minute + 40))
    aws.run(minute + 40)
    finish(host)
    aws.run(minute + 100)
    assert (host.state, len(aws.ec2.snapshots)) == ("terminated", 4)
    assert left_on_day(aws, 16) == first
    assert f"delete-snapshots {host.id}" in digest(aws)


def test_a_marker_does_not_speak_for_work_that_followed_it(aws):
    host = aws.host("training")
    finish(host)
    host.work(Load(gpu=0, cores=4), aws.at(3))
    host.work(IDLE, aws.at(100))
    aws.run(200)
    assert (host.state, len(left_on_day(aws, 15))) == ("terminated", 2)


@pytest.mark.parametrize("spot", ["", "one-time"])
@pytest.mark.parametrize(("cores", "expire"), [(4, False), (None, False), (0, True)])
def test_nor_does_it_after_a_long_pause(aws, spot, cores, expire):
    host = aws.host("training", spot=spot)
    finish(host)
    host.work(Load(gpu=0, cores=cores), aws.at(3))
    host.work(IDLE, aws.at(100))
    aws.wait(400)
    aws.run(480)
    assert (host.state, left_on_day(aws, 15) == set()) == ("terminated", expire)


def test_a_marker_older_than_the_readings_lets_nothing_expire(aws):
    host = aws.host("training")
    finish(host)
    aws.wait(70 * DAY)
    aws.run(70 * DAY + 60)
    assert (host.state, len(left_on_day(aws, 85))) == ("terminated", 2)


@pytest.mark.parametrize("code", ["UnauthorizedOperation", "RequestLimitExceeded"])
def test_a_refused_termination_piles_no_snapshots_up(aws, code):
    host = aws.host("training", spot="one-time")
    finish(host)
    aws.calls.refuse("TerminateInstances", code)
    aws.run(300)
    assert (host.state, len(aws.ec2.snapshots)) == ("running", 4)
    aws.calls.before.pop()
    aws.run(360)
    assert (host.state, len(aws.ec2.snapshots)) == ("terminated", 8)


def test_nor_does_one_that_only_its_dry_run_passes(aws):
    def fail(call):
        if call.operation == "TerminateInstances" and not call.request.get("DryRun"):
            raise Refused("Unavailable", status=503)

    finish(aws.host("training", spot="one-time"))
    aws.calls.before.append(fail)
    aws.run(360)
    assert len(aws.ec2.snapshots) == 8


def test_one_refused_last_snapshot_costs_one_sweep(aws):
    def fail():
        raise Refused("ConcurrentSnapshotLimitExceeded")

    host = aws.host("training", spot="one-time")
    finish(host)
    aws.run(25)
    once_before(aws, "CreateSnapshots", fail)
    aws.run(60)
    assert terminations(aws, host) == [35]


def test_a_host_whose_termination_got_no_answer_is_not_restored_beside_itself(aws, cli):
    host = aws.host("training", spot="one-time")
    finish(host)

    def fail():
        raise Refused("InternalError", status=500)

    once_before(aws, "TerminateInstances", fail)
    for minute in range(25, 60):
        if not aws.calls.count("TerminateInstances"):
            aws.run(minute)
    assert aws.records("host").get(host.id).state.termination
    assert cli("restore", host.id).refused("it is running")


def test_two_snapshots_of_a_volume_cost_as_much_as_one(aws):
    host = aws.host("training", spot="one-time")
    finish(host)
    aws.run(60)
    lose_record(aws, "host", host.id)
    aws.wait(3 * DAY)
    assert len(aws.ec2.snapshots) == 4
    assert "$50.00 a month" in digest(aws)
    with_them = own_hourly_on(aws.deployment, aws.at(2 * DAY).date())
    aws.ec2.snapshots.clear()
    assert (with_them - own_hourly_on(aws.deployment, aws.at(2 * DAY).date())) * 730 == pytest.approx(50)


def test_nothing_expires_while_the_last_snapshot_is_pending(aws):
    finish(aws.host("training", spot="one-time"))
    aws.run(25)
    aws.ec2.snapshot_time = timedelta(days=99)
    aws.run(60)
    assert len(left_on_day(aws, 18)) == 4


def test_one_untagged_snapshot_keeps_the_whole_host(aws, cli):
    host = succeeded(aws)
    del next(iter(aws.ec2.snapshots.values())).tags["gpu-warden:snapshot-of"]
    assert len(left_on_day(aws, 16)) == 2
    assert f"delete-snapshots {host.id}" in digest(aws)
    assert cli("delete-snapshots", host.id, "--yes").refused("removed our tag")
    assert cli("restore", host.id).status == 0


def test_a_restore_that_fails_during_the_expiring_sweep_keeps_them(aws, cli):
    host = succeeded(aws)
    aws.ec2.sold_out = True
    once_before(aws, "DescribeSnapshots", lambda: cli("restore", host.id))
    assert (len(left_on_day(aws, 14)), len(left_on_day(aws, 29))) == (2, 0)


@pytest.mark.parametrize("call", ["DescribeInstances", "DescribeSnapshots", "RegisterImage"])
def test_a_restore_starts_the_time_again_whichever_call_fails(aws, cli, call):
    host = succeeded(aws)
    aws.wait(13 * DAY)
    for refused in (call, "RunInstances"):
        aws.calls.refuse(refused, "UnauthorizedOperation")
    assert cli("restore", host.id).status == 1
    del aws.calls.before[-2:]
    assert len(left_on_day(aws, 15)) == 2


def test_without_its_record_restore_names_the_snapshots(aws, cli):
    host = succeeded(aws)
    lose_record(aws, "host", host.id)
    assert cli("restore", host.id).refused(", ".join(aws.ec2.snapshots))


@pytest.mark.parametrize("fails", [False, True])
def test_one_time_spot_is_restored_from_the_moment_of_its_termination(aws, cli, fails):
    host = aws.host("training", spot="one-time")
    finish(host)
    aws.run(25)
    first = list(aws.ec2.snapshots)
    aws.run(35)
    last = [snapshot_id for snapshot_id in aws.ec2.snapshots if snapshot_id not in first]
    assert (host.state, len(last)) == ("terminated", 2)
    assert cli("restore", host.id).refused("not complete yet")
    aws.ec2.snapshots[last[1]].fails = fails
    aws.run(50)
    assert ("may lack" in cli("restore", host.id).err) is fails
    mappings = aws.ec2.launches[0]["Image"]["BlockDeviceMappings"]
    assert [mapping["Ebs"]["SnapshotId"] for mapping in mappings] == (first if fails else last)
    assert left_on_day(aws, 15) == set()
