"""How long a copy is kept, and what that costs."""

import pytest

from gpu_warden.clock import now
from gpu_warden.operations.savings import savings_between
from gpu_warden.simulator.services.hosts.machine import IDLE, Inside
from tests.kinds.host.copies.stories import DATA, DAY, start, stored, sweep_on
from tests.stories import (
    HOURS,
    events,
    finish,
    pause,
    posted,
    react,
    said,
    starts,
    told,
)


def test_keep_saved_counts_from_the_restore_and_a_pause_deletes_nothing(aws, host):
    sweep_on(aws, 30)
    start(host)
    aws.run(30 * DAY + 30)
    sweep_on(aws, 44)
    assert len(stored(aws)) == 1
    pause(aws)
    sweep_on(aws, 45)
    assert len(stored(aws)) == 1
    pause(aws, False)
    sweep_on(aws, 46)
    assert aws.s3.objects == {}
    assert aws.records("host").get(host.id).state.copies == ()


def test_an_event_deletes_a_copy_no_sooner_than_a_sweep_would(aws, host):
    start(host)
    aws.run(60)
    aws.schedules.clear()
    aws.wait(14 * DAY)
    react(aws, host)
    assert len(stored(aws)) == 1
    aws.wait(15 * DAY)
    react(aws, host)
    assert aws.s3.objects == {}


def test_a_refused_deletion_is_a_finding_and_is_tried_again(aws, host):
    start(host)
    aws.run(60)
    aws.calls.refuse("DeleteObject", "AccessDenied")
    sweep_on(aws, 15)
    aws.calls.before.clear()
    sweep_on(aws, 16)
    assert len(told(aws, host.id, "could not be deleted")) == 1
    assert aws.s3.objects == {}


@pytest.mark.starts("2027-01-12T19:00Z")
def test_an_unchanged_disk_is_copied_once_and_its_restores_are_no_use_of_the_host(aws):
    inside = Inside(local_bytes=DATA, restore_minutes=25)
    host = aws.host(busy_until=-100, tags={HOURS: "daily 08:00-20:00"}, inside=inside)
    aws.run(60)
    for day in range(4):
        aws.wait(day * DAY + 775)
        aws.run(day * DAY + 960)
    assert len(starts(aws, host)) == 3  # then it is left off
    sweep_on(aws, 60)
    assert len(stored(aws)) == 1
    start(host)
    aws.run(60 * DAY + 45)
    assert host.inside.local_bytes == DATA


def test_the_copy_of_a_host_that_somebody_else_terminated_stays_until_a_person_deletes_it(aws, host):
    host.become("terminated", now())
    aws.run(50)
    sweep_on(aws, 90)
    assert told(aws, host.id, f"aws s3 rm {stored(aws)[0]}") == told(aws, host.id, "$0.92 a month") == [40]
    aws.s3.objects.clear()
    sweep_on(aws, 91)
    assert aws.records("host").get(host.id) is None


def test_a_copy_that_waits_again_outlasts_its_host_too(aws, host):
    start(host)
    aws.run(60)
    host.become("stopped", now())
    aws.run(70)
    host.become("terminated", now())
    aws.run(80)
    sweep_on(aws, 15)
    assert (len(stored(aws)), told(aws, host.id, "left a copy behind")) == (1, [70])


def test_copies_that_do_not_come_back_count_against_the_limit_of_the_next(aws):
    host = aws.host(busy_until=-100, inside=Inside(local_bytes=600 * 10**9, restore_error="it needs 600 GB"))
    aws.run(40)
    start(host, IDLE)
    host.inside.local_bytes = 601 * 10**9
    aws.run(200)
    assert (len(stored(aws)), host.state) == (1, "running")
    assert "beside 600 GB that is not back yet" in said(aws, host.id)
    assert "costs $13.80 a month" in said(aws, host.id)


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_terminated_hosts_copy_lasts_as_long_as_its_snapshots(aws, terminated, is_kept):
    for snapshot in aws.ec2.snapshots.values() if is_kept else ():
        snapshot.tags.clear()
    sweep_on(aws, 14)
    assert len(stored(aws)) == 1
    sweep_on(aws, 15)
    sweep_on(aws, 16)
    assert len(stored(aws)) == is_kept
    assert (aws.records("host").get(terminated.id) is not None) == is_kept


def test_the_copy_of_a_failed_job_outlasts_even_its_snapshots(aws):
    host = aws.host("training", inside=Inside(local_bytes=DATA))
    finish(host, "failed")
    aws.run(90)
    for day in range(1, 5):
        aws.wait(day * DAY)
        aws.run(day * DAY + 90)
    assert host.state == "terminated"
    aws.ec2.snapshots.clear()
    aws.run(4 * DAY + 120)
    for day in (20, 21, 400, 401):
        sweep_on(aws, day)
    assert len(stored(aws)) == len(posted(aws, host.id, "copy-left")) == 1


def test_a_later_success_does_not_expire_a_copy_that_never_came_back(aws):
    host = aws.host("training", inside=Inside(local_bytes=DATA, restore_error="no local disk is mounted"))
    finish(host, "failed")
    aws.run(60)
    start(host)
    host.work(IDLE, aws.at(200))
    aws.run(200)
    finish(host)
    aws.run(300)
    for day in (15, 16, 17):
        sweep_on(aws, day)
    assert (host.state, aws.ec2.snapshots) == ("terminated", {})
    assert len(stored(aws)) == len(posted(aws, host.id, "copy-left")) == 1


def test_savings_subtracts_each_transfer_and_every_hour_of_storage(aws):
    def own_cost(first_day, last_day):
        return savings_between(aws.deployment, aws.at(first_day * DAY), aws.at(last_day * DAY)).own_cost

    def of_copies(first_day, last_day):
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr("gpu_warden.operations.savings._running_cost", lambda *_: 0)
            return own_cost(first_day, last_day)

    aws.ec2.has_s3_endpoint = False
    host = aws.host(busy_until=-100, inside=Inside(local_bytes=200 * 10**9))
    aws.run(40)
    sweep_on(aws, 2)
    a_day = 200 * 0.023 * 24 / 730
    assert of_copies(0, 1) == pytest.approx(200 * 0.0453 + a_day * 1420 / DAY, abs=0.001)
    assert of_copies(1, 2) == pytest.approx(a_day)
    start(host)
    aws.run(2 * DAY + 30)
    sweep_on(aws, 17)
    sweep_on(aws, 19)
    assert "copy-deleted" in events(aws, host.id)
    assert of_copies(1, 2) == pytest.approx(a_day)
    assert of_copies(2, 3) == pytest.approx(200 * 0.0453 + a_day)
    assert of_copies(18, 19) == 0
    assert own_cost(0, 19) > of_copies(0, 19) == pytest.approx(400 * 0.0453 + 17 * a_day, abs=0.01)
