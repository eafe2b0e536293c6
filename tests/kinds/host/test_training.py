import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import HOUR, iso
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from gpu_warden.simulator.switchboard import Crash
from gpu_warden.store.checkpoints import INSTALLED, write_checkpoint
from tests.stories import events, finish, posted, said, stops, terminations, told, warnings

DAY = 1440


def run_for_days(aws, until):
    aws.schedules["sweep"] = 30
    aws.run(until)


def test_a_finished_run_is_warned_stopped_snapshotted_and_only_then_terminated(aws):
    host = aws.host("training", volumes={"/dev/xvda": True, "/dev/sdf": True, "/dev/sdg": False})
    finish(host)
    aws.run(40)
    assert (warnings(aws, host), stops(aws, host), terminations(aws, host)) == ([0], [10], [25])
    assert events(aws, host.id) == ["warned", "stopped", "snapshotted", "terminated"]
    assert {snapshot.volume for snapshot in aws.ec2.snapshots.values()} == set(
        map(host.volume_id, ["/dev/xvda", "/dev/sdf"])
    )
    assert f"gpu-warden restore {host.id}" in said(aws, host.id)


def test_a_marker_needs_no_gpu_metrics(aws):
    host = aws.host("training", layout="none")
    finish(host)
    aws.run(40)
    assert terminations(aws, host) == [25]


def test_an_upload_after_the_marker_delays_the_stop(aws):
    host = aws.host("training", then=Load(network=40))
    host.work(IDLE, aws.at(40))
    finish(host)
    aws.run(70)
    assert (warnings(aws, host), stops(aws, host)) == ([0, 50], [60])  # the first warning ran out meanwhile


def test_gpu_work_after_the_marker_voids_it(aws):
    host = aws.host("training")
    finish(host)
    host.work(TRAINING, aws.at(4))
    host.work(IDLE, aws.at(30))
    aws.run(200)
    assert (stops(aws, host), terminations(aws, host)) == ([60], [])


def test_a_marker_copied_from_before_the_boot_is_void(aws):
    host = aws.host("training", busy_until=999, tags={"gpu-warden:finished": f"succeeded {iso(now() - 9 * HOUR)}"})
    aws.run(60)
    assert (host.changes, aws.slack.posts) == ([], [])


@pytest.mark.parametrize("marker", ["failed", None])
def test_a_failed_or_abandoned_run_is_kept_for_four_days_with_a_day_of_notice(aws, marker):
    host = aws.host("training")
    if marker:
        finish(host, marker)
    aws.run(35)
    run_for_days(aws, 5 * DAY)
    (stop,), (notice,), (end,) = (
        stops(aws, host),
        posted(aws, host.id, "termination-notice", ahead=24 * 60),
        terminations(aws, host),
    )
    assert 3 * DAY <= notice - stop <= 3 * DAY + 30
    assert DAY <= end - notice <= DAY + 60


def test_a_late_notice_puts_the_termination_off(aws):
    host = aws.host("training")
    aws.run(35)
    aws.slack.status = 500
    run_for_days(aws, 5 * DAY)
    aws.slack.status = 200
    run_for_days(aws, 7 * DAY)
    assert terminations(aws, host) == [6 * DAY + 30]


def test_a_host_whose_gpus_never_worked_is_stopped_but_never_terminated(aws):
    host = aws.host("training", busy=IDLE)
    aws.run(15)
    run_for_days(aws, 6 * DAY)
    assert (stops(aws, host), terminations(aws, host)) == ([10], [])


def test_a_host_that_someone_else_stopped_is_left_alone(aws):
    host = aws.host("training")
    finish(host)
    aws.run(3)
    host.become("stopped", now())
    run_for_days(aws, 6 * DAY)
    assert (host.state, aws.ec2.snapshots) == ("stopped", {})


@pytest.mark.parametrize("what", ["restart", "snooze", "role"])
def test_a_pending_termination_is_called_off_for_good_by(aws, what):
    host = aws.host("training")
    finish(host)
    aws.run(17)
    before = dict(host.tags)
    if what == "restart":
        host.become("running", now())
        host.become("stopped", now())
    else:
        host.tags |= {"gpu-warden": "dev"} if what == "role" else {"gpu-warden:snooze-until": iso(aws.at(19))}
    aws.run(22)
    host.tags = before
    run_for_days(aws, 6 * DAY)
    assert host.state == "stopped"
    assert "cancelled" in events(aws, host.id)


@pytest.mark.parametrize(("result", "minute"), [("succeeded", 11), ("succeeded", 22), ("failed", 11), ("failed", 60)])
def test_a_change_of_type_calls_a_pending_termination_off(aws, result, minute):
    aws.deploy('training.keep_stopped = "1h"')
    host = aws.host("training")
    finish(host, result)
    aws.run(minute)
    host.type = "m5.large"
    aws.run(minute + 10)
    assert "Its instance type was changed." in said(aws, host.id)
    aws.wait(DAY)
    aws.run(DAY + 90)
    assert host.state == "stopped"


def test_a_failed_snapshot_terminates_nothing_and_is_tried_again(aws):
    aws.ec2.snapshots_fail = True
    host = aws.host("training")
    finish(host)
    aws.run(200)
    assert (terminations(aws, host), aws.calls.count("CreateSnapshots")) == ([], 3)
    assert len(told(aws, host.id, "could not be snapshotted")) == 1
    aws.ec2.snapshots_fail = False
    run_for_days(aws, 2 * DAY)
    assert host.state == "terminated"


def test_our_snapshots_expire_and_a_copy_of_one_does_not(aws):
    aws.deploy('[training]\nkeep_snapshots = "1d"')
    finish(aws.host("training"))
    aws.run(30)
    copy, ours = aws.ec2.snapshots.values()
    copy.description = "my own copy"
    run_for_days(aws, DAY + 15)
    assert ours.id in aws.ec2.snapshots
    run_for_days(aws, DAY + 60)
    assert list(aws.ec2.snapshots) == [copy.id]


@pytest.mark.parametrize("has_failed", [True, False])
def test_the_snapshots_of_a_host_that_nobody_called_finished_stay_and_so_does_its_record(aws, has_failed):
    aws.deploy('training = { keep_stopped = "1h", keep_snapshots = "1h" }')
    host = aws.host("training")
    if has_failed:
        finish(host, "failed")
    aws.run(90)
    run_for_days(aws, DAY + 240)
    assert len(told(aws, host.id, "stay until somebody deletes them")) == 2
    aws.wait(400 * DAY)
    aws.invoke("sweep")
    assert len(aws.ec2.snapshots) == 2
    assert aws.records("host").get(host.id).state.was_terminated
    aws.ec2.snapshots.clear()
    aws.run(400 * DAY + 60)
    assert aws.records("host").get(host.id) is None


def test_a_shorter_keep_snapshots_does_not_bring_the_promised_date_forward(aws):
    finish(aws.host("training"))
    aws.run(30)
    aws.deploy('training.keep_snapshots = "1h"')
    for minute, left in ((3 * DAY, 2), (14 * DAY + 20, 2), (14 * DAY + 30, 0)):
        aws.wait(minute)
        aws.invoke("sweep")
        assert len(aws.ec2.snapshots) == left


def test_hosts_of_one_job_go_together(aws):
    early, late = (aws.host("training", busy_until=end, tags={"gpu-warden:job": "llm"}) for end in (0, 60))
    finish(early)
    aws.run(100)
    assert warnings(aws, early) == warnings(aws, late) == [80]
    assert stops(aws, early) == stops(aws, late) == [90]


def test_a_blind_member_holds_its_whole_job(aws):
    seen, _ = (aws.host("training", layout=layout, tags={"gpu-warden:job": "llm"}) for layout in ("rollup", "none"))
    aws.run(100)
    assert seen.changes == []


def test_one_time_spot_is_snapshotted_running_and_only_after_success(aws):
    done, failed = aws.host("training", spot="one-time"), aws.host("training", spot="one-time")
    finish(done)
    finish(failed, "failed")
    aws.run(60)
    assert (terminations(aws, done), failed.changes) == ([30], [])
    assert aws.calls.count("StopInstances") == 0


def test_a_persistent_spot_request_is_cancelled_last_and_launches_no_replacement(aws):
    host = aws.host("training", spot="persistent")
    finish(host)
    aws.run(40)
    operations = [call.operation for call in aws.calls.writes if call.service == "ec2"]
    assert operations == ["StopInstances", "CreateSnapshots", "CancelSpotInstanceRequests", "TerminateInstances"]
    assert (terminations(aws, host), len(aws.ec2.machines)) == ([25], 1)


def test_termination_protection_is_never_lifted(aws):
    host = aws.host("training", termination_protected=True)
    finish(host)
    aws.run(60)
    assert host.changes == []
    assert "termination protection" in said(aws, host.id)


@pytest.mark.parametrize("writes", range(1, 22))
def test_a_crash_after_any_write_still_ends_in_one_safe_termination(aws, writes):
    host = aws.host("training")
    finish(host)
    aws.calls.crash_after_writes = writes
    aws.run(70)
    (stop,), (end,) = host.times("stopped"), host.times("terminated")
    assert (
        len([snapshot for snapshot in aws.ec2.snapshots.values() if stop <= snapshot.began and snapshot.ends <= end])
        == 2
    )
    assert events(aws, host.id).count("terminated") == 1


@pytest.mark.parametrize("load", [Load(network=0.6), Load(disk=2.5)])
def test_an_upload_delays_the_stop_even_if_the_newest_period_has_only_begun(aws, load):
    host = aws.host("training", then=load)
    aws.cloudwatch.series = {key: series._replace(step=1, lag=1) for key, series in aws.cloudwatch.series.items()}
    finish(host)
    for minute in range(1, 40, 5):
        aws.wait(minute)
        aws.invoke("sweep")
    assert (len(warnings(aws, host)), stops(aws, host)) == (1, [])


def test_a_new_stack_never_deletes_an_earlier_ones_snapshots(aws):
    finish(aws.host("training"))
    aws.run(60)
    aws.wait(20 * 1440)
    write_checkpoint(aws.deployment.table, INSTALLED, now())
    aws.invoke("sweep")
    assert len(aws.ec2.snapshots) == 2


@pytest.mark.parametrize("volumes", [{}, {"/dev/sdf": True}], ids=["none", "data only"])
@pytest.mark.parametrize("spot", ["", "one-time"])
def test_a_host_with_no_root_volume_is_not_terminated_and_that_is_said_once(aws, spot, volumes):
    host = aws.host("training", spot=spot, volumes=volumes)
    finish(host)
    aws.run(130)
    assert (terminations(aws, host), aws.calls.count("CreateSnapshots")) == ([], 0)
    assert len(told(aws, host.id, "no root volume")) == 1


def test_a_new_job_voids_the_last_ones_marker_and_counts_as_work(aws):
    host = aws.host("training")
    finish(host)
    aws.run(4)
    finish(host, "running")
    aws.run(60)
    assert (warnings(aws, host), stops(aws, host), terminations(aws, host)) == ([0, 25], [35], [])


def test_a_change_of_type_is_seen_after_a_sweep_that_died_at_the_stop(aws):
    host = aws.host("training")
    finish(host)

    def die(call):
        if host.state == "stopped":
            aws.calls.before.remove(die)
            raise Crash

    aws.calls.before.append(die)
    aws.run(12)
    assert not aws.records("host").get(host.id).state.stop.confirmed
    host.type = "m5.large"
    aws.run(120)
    assert host.state == "stopped"
