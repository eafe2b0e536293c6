"""A warning, a notice or a snapshot licenses an action only while it is recent and nothing has happened since."""

import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.stories import finish, minutes, pause, posted, react, stops, terminations, told, warnings

DAY = 1440


def snapshots(aws):
    return minutes(aws, sorted({snapshot.began for snapshot in aws.ec2.snapshots.values()}))


def interrupt(aws, host, what, until):
    if what == "GPU work":
        host.work(TRAINING, now())
        host.work(IDLE, now() + 2 * MINUTE)
        aws.wait(14)
    if what in ("GPU work", "new marker"):
        finish(host)
    elif what == "upload":
        host.work(Load(network=50), now())
        host.work(IDLE, now() + 10 * MINUTE)
    elif what == "short pause":
        pause(aws)
        pause(aws, paused=False)
    elif what == "break":
        aws.wait(until)
    elif what == "pause":
        pause(aws)
        aws.run(until)
        pause(aws, paused=False)
    elif what == "dry run":
        aws.deploy("dry_run = true")
        aws.run(until)
        aws.deploy("")
    elif what == "outage":
        aws.host(layout="none")  # its finding shows that Slack is down
        aws.slack.status = 503
        aws.run(until)
        aws.slack.status = 200


@pytest.mark.parametrize(
    "what", ["GPU work", "upload", "new marker", "short pause", "pause", "dry run", "outage", "break"]
)
def test_a_running_spot_host_needs_a_new_warning_and_new_snapshots_after(aws, what):
    host = aws.host("training", spot="one-time")
    finish(host)
    aws.run(11)
    assert (warnings(aws, host), snapshots(aws)) == ([0], [10])
    interrupt(aws, host, what, until=25 if what != "break" else 50)
    aws.run(120)
    (end,) = terminations(aws, host)
    assert 11 < warnings(aws, host)[-1] < snapshots(aws)[-2] < snapshots(aws)[-1] == end


def test_a_slow_snapshot_of_a_running_host_that_stays_quiet_is_still_good(aws):
    aws.ec2.snapshot_time = 3 * HOUR
    host = aws.host("training", spot="one-time")
    finish(host)
    aws.run(200)
    assert (warnings(aws, host), snapshots(aws), terminations(aws, host)) == ([0], [10, 190], [190])


@pytest.mark.parametrize("trouble", ["snapshots fail", "denied"])
def test_a_running_spot_host_that_cannot_be_terminated_is_warned_once_a_day(aws, trouble):
    host = aws.host("training", spot="one-time")
    finish(host)
    if trouble == "denied":
        aws.calls.refuse("TerminateInstances", "UnauthorizedOperation")
    else:
        aws.ec2.snapshots_fail = True
    aws.schedules["sweep"] = 10
    aws.run(DAY)
    assert (warnings(aws, host), len(told(aws, host.id))) == ([0], 2)
    aws.ec2.snapshots_fail = False
    aws.calls.before.clear()
    aws.run(DAY + 150)
    assert DAY <= warnings(aws, host)[1] < snapshots(aws)[-2] < snapshots(aws)[-1] == terminations(aws, host)[0]


@pytest.mark.parametrize("what", ["short pause", "dry run", "break"])
def test_a_stopped_host_whose_job_succeeded_gets_a_short_new_notice_after(aws, what):
    host = aws.host("training")
    finish(host)
    aws.run(16)
    interrupt(aws, host, what, until=2 * DAY if what == "break" else 60)
    aws.run((now() - aws.start) // MINUTE + 30)
    (notice,) = told(aws, host.id, "will be terminated in 10m")
    assert terminations(aws, host) == [notice + 10]


@pytest.mark.parametrize("what", ["later date", "earlier date", "short pause", "break"])
def test_a_days_notice_is_given_again_after(aws, what):
    host = aws.host("training")
    aws.run(35)
    aws.schedules["sweep"] = 120
    aws.run(3 * DAY + 300)
    aws.deploy(
        {"later date": 'training.keep_stopped = "6d"', "earlier date": 'training.keep_stopped = "1d"'}.get(what, "")
    )
    interrupt(aws, host, what, until=6 * DAY)
    aws.run(8 * DAY)
    _, second = posted(aws, host.id, "termination-notice", ahead=24 * 60)
    assert DAY <= terminations(aws, host)[0] - second <= DAY + 240


def test_a_volume_that_was_attached_again_is_snapshotted_again(aws):
    host = aws.host("training")
    finish(host)
    aws.run(22)
    mappings = host.describe()["BlockDeviceMappings"]
    mappings[1]["Ebs"]["AttachTime"] = now()
    host.more["BlockDeviceMappings"] = mappings
    aws.run(60)
    assert (snapshots(aws), terminations(aws, host)) == ([15, 25], [35])


def test_a_delivered_warning_stands_if_slack_fails_afterwards(aws):
    host = aws.host()
    aws.run(55)
    interrupt(aws, host, "outage", until=70)
    aws.run(75)
    assert (stops(aws, host), posted(aws, host.id, "stopped")) == ([60], [70])


def test_a_gap_in_the_readings_does_not_hide_writes_after_the_snapshot(aws):
    aws.schedules["sweep"] = 30
    host = aws.host("training", spot="one-time")
    finish(host)
    host.work(Load(disk=300), aws.at(32))
    host.work(Load(cores=None), aws.at(35))
    host.work(IDLE, aws.at(45))
    aws.run(150)
    assert (snapshots(aws), terminations(aws, host)) == ([30, 90, 120], [120])


def test_a_lasting_refusal_of_any_kind_brings_no_endless_warnings(aws):
    host = aws.host("training", spot="one-time")
    finish(host)
    aws.calls.refuse("CreateSnapshots", "SnapshotLimitExceeded")
    aws.run(200)
    assert warnings(aws, host) == [0]


def test_a_late_description_of_a_terminated_host_does_not_lose_what_restore_needs(aws):
    host = aws.host("training")
    finish(host)
    aws.run(26)
    host.state = "stopped"
    react(aws, host)
    assert aws.records("host").get(host.id).state.was_terminated
    assert aws.calls.count("TerminateInstances") == 1
