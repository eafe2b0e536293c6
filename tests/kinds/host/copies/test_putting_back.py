"""When a copy is put back, and what people hear of it."""

import json

import pytest

from gpu_warden.aws.names import RESTORE_DOCUMENT
from gpu_warden.clock import now
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import iso
from gpu_warden.on_host.names import Fault
from gpu_warden.operations.control.restore import restore
from gpu_warden.operations.status.overview import explain
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Copy, Inside
from tests.kinds.host.copies.stories import DATA, DAY, start, stored, sweep_on, tries
from tests.stories import (
    DISPOSABLE,
    finish,
    lose_record,
    pause,
    posted,
    react,
    said,
    stops,
    store,
    told,
)

NOT_BACK = "does not have its files back"


def test_the_files_come_back_after_a_start_by_hand_and_slack_hears_once(aws, host):
    host.inside.kept_both = "The saved one is /nvme/a.saved."
    start(host)
    aws.run(90)
    assert host.inside.local_bytes == DATA
    assert tries(aws, host) == [45]
    assert told(aws, host.id)[2:] == told(aws, host.id, "/nvme/a.saved") == [55]
    assert told(aws, host.id, "are back, as copied at Tue 12 Jan 10:20 UTC. The saved one") == [55]


def test_the_event_of_a_start_is_followed_up_until_they_are_back(aws, host):
    aws.schedules.clear()
    start(host)
    react(aws, host)
    aws.run(90)
    assert tries(aws, host) == [41]
    assert told(aws, host.id, "has its files back") == [49]
    assert aws.wakeups.pending == {}


@pytest.mark.parametrize("hindrance", ["pause", "dry run", "snooze", "unreadable tag"])
def test_they_come_back_also_while_nothing_else_is_done(aws, host, hindrance):
    pause(aws, hindrance == "pause")
    aws.deploy("dry_run = true" if hindrance == "dry run" else "")
    host.tags |= {"gpu-warden:snooze-until": "2027-03-01"} if hindrance == "snooze" else {}
    host.tags |= {"gpu-warden:idle-after": "soon"} if hindrance == "unreadable tag" else {}
    start(host)
    aws.run(60)
    assert host.inside.local_bytes == DATA


def test_they_come_back_if_its_owner_stopped_it_during_the_warning(aws):
    host = aws.host(busy_until=-100, inside=Inside(local_bytes=DATA))
    aws.run(22)  # the copy is whole, and we have not read that yet
    host.become("stopped", now())
    aws.run(40)
    start(host)
    aws.run(60)
    assert host.inside.local_bytes == DATA


@pytest.mark.parametrize("hindrance", ["watch", "off", "check off", "no agent"])
def test_where_no_command_can_be_run_its_owner_is_told_and_the_copy_stays(aws, host, hindrance):
    host.tags["gpu-warden"] = hindrance if hindrance in ("watch", "off") else "dev"
    aws.deploy("host_check.enabled = false" if hindrance == "check off" else "")
    host.inside.ping = "ConnectionLost" if hindrance == "no agent" else "Online"
    start(host)
    aws.run(70)
    sweep_on(aws, 60)
    assert tries(aws, host) == []
    assert len(told(aws, host.id, NOT_BACK)) == 1
    assert stored(aws)[0] in said(aws, host.id)


def test_a_failed_restore_is_one_finding_and_is_tried_again_until_it_works(aws, host):
    host.inside.restore_error = "no local disk is mounted at /nvme"
    start(host)
    aws.run(130)
    host.inside.restore_error = ""
    aws.run(240)
    assert tries(aws, host) == [45, 55, 70, 95, 140]
    assert posted(aws, host.id, "not-back") == told(aws, host.id, "no local disk is mounted") == [50]
    assert host.inside.local_bytes == DATA
    assert aws.records("host").get(host.id).findings == ()


def test_a_restore_that_hangs_is_reported_and_tried_again_after_13_hours(aws, host):
    host.inside.hangs = True
    start(host)
    aws.run(50)
    host.inside.hangs = False
    aws.wait(800)
    aws.run(900)
    assert tries(aws, host) == [45, 835]
    assert told(aws, host.id, "never ended") == [830]
    assert host.inside.local_bytes == DATA


def test_a_refused_command_is_a_failed_try_and_holds_no_stop_up(aws, host):
    aws.calls.refuse("SendCommand", "AccessDeniedException", naming=RESTORE_DOCUMENT)
    start(host, IDLE)
    aws.run(130)
    assert told(aws, host.id, "AccessDeniedException") == [50]
    assert len(stops(aws, host)) == 2


def test_a_second_stop_does_not_forget_a_copy_that_is_not_back(aws, host):
    host.inside.restore_error = "S3 answered SlowDown"
    start(host, IDLE)
    host.inside.local_bytes = 7
    aws.run(160)
    assert len(stops(aws, host)) == 2
    sweep_on(aws, 100)
    host.inside.restore_error = ""
    start(host)
    aws.run(100 * DAY + 30)
    assert host.inside.local_bytes == DATA + 7
    assert len(posted(aws, host.id, "not-back")) == 1
    assert told(aws, host.id, "as copied at Tue 12 Jan 10:20 UTC and Tue 12 Jan 1")


def test_a_host_that_has_lost_its_notes_does_not_start_the_timer(aws, host):
    host.inside.copies.clear()
    start(host)
    aws.run(60)
    sweep_on(aws, 60)
    assert len(stored(aws)) == 1
    assert told(aws, host.id, "no note of that copy") == [50]


def test_a_long_restore_is_not_cut_short_and_the_window_begins_after_it(aws, host):
    host.inside.restore_minutes = 150
    start(host, IDLE)
    aws.run(300)
    assert stops(aws, host) == [35, 260]


@pytest.mark.parametrize("writes", range(1, 7))
def test_a_crash_around_the_restore_loses_nothing(aws, host, writes):
    start(host)
    aws.run(44)
    aws.calls.crash_after_writes = writes
    aws.run(80)
    assert host.inside.local_bytes == DATA
    assert aws.records("host").get(host.id).state.waiting_copies == ()


def test_a_copy_that_somebody_deleted_is_said_to_be_gone(aws, host):
    aws.s3.objects.clear()
    start(host)
    aws.run(120)
    assert told(aws, host.id, "cannot be put back") == [55]
    assert tries(aws, host) == [45]


@pytest.mark.parametrize("is_seen_stopped", [True, False])
def test_after_its_owners_stop_the_copy_is_the_only_one_again_and_comes_back_with_its_date(aws, host, is_seen_stopped):
    start(host)
    aws.run(60)
    host.become("stopped", now())
    aws.wait(62)
    if is_seen_stopped:
        sweep_on(aws, 1)
        sweep_on(aws, 30)
        assert stored(aws) == [copy.address for copy in explain(aws.as_a_person(), Resource(host.id)).copies]
    start(host)
    aws.run((30 * DAY if is_seen_stopped else 60) + 30)
    assert host.inside.local_bytes == DATA
    assert len(posted(aws, host.id, "files-back")) == 2
    assert len(told(aws, host.id, "as copied at Tue 12 Jan 10:20 UTC. Any later changes were erased")) == 1


@pytest.mark.parametrize("why", ["it was emptied", "it is disposable"])
def test_but_not_if_its_files_are_no_longer_wanted(aws, host, why):
    host.tags |= DISPOSABLE if why == "it is disposable" else {}
    start(host, IDLE)
    aws.run(60)
    host.inside.erase() if why == "it was emptied" else host.become("stopped", now())
    aws.run(200)
    assert host.state == "stopped"
    start(host)
    aws.run(230)
    sweep_on(aws, 15)
    assert (tries(aws, host), stored(aws)) == ([45], [])


def test_a_restore_that_fails_is_no_success_for_having_worked_in_an_earlier_boot(aws, host):
    host.inside.restore_error = "no local disk is mounted at /nvme"
    host.inside.error_code = Fault.NOT_MOUNTED
    start(host)
    aws.run(52)
    host.inside.copies[0].done_at, host.inside.copies[0].was_put_back = now(), True  # by hand
    host.become("stopped", now())
    aws.wait(53)
    start(host)
    aws.run(90)
    sweep_on(aws, 20)
    assert (posted(aws, host.id, "files-back"), len(stored(aws))) == ([], 1)
    assert "mount it there" in said(aws, host.id)


def test_a_copy_that_was_given_up_is_not_said_to_be_back(aws, host):
    host.inside.copies[0].done_at, host.inside.copies[0].is_given_up = now(), True
    start(host)
    aws.run(60)
    assert (posted(aws, host.id, "files-back"), told(aws, host.id, "gave a copy up")) == ([], [50])
    sweep_on(aws, 15)
    assert stored(aws) == []


def test_a_new_stack_learns_of_a_waiting_copy_from_the_host(aws, host):
    lose_record(aws, "host", host.id)
    start(host, IDLE)
    aws.run(130)
    assert (host.inside.local_bytes, stops(aws, host), posted(aws, host.id, "not-back")) == (DATA, [35], [])


def test_it_prices_and_dates_that_copy_and_makes_no_other_before_it_is_back(aws, host):
    made = host.inside.copies[0].made
    aws.ec2.has_s3_endpoint = False
    lose_record(aws, "host", host.id)
    start(host, IDLE)
    host.inside.local_bytes = 7
    aws.run(115)
    (copy,) = aws.records("host").get(host.id).state.copies
    assert (copy.made, copy.route_price, bool(copy.done_at)) == (made, pytest.approx(0.0453), True)
    assert (len(stored(aws)), told(aws, host.id, "could not be saved")) == (1, [])


def test_a_copy_is_not_done_with_while_the_later_one_that_has_its_files_may_be_missing(aws, host):
    host.inside.copies[0].done_at = aws.at(30)  # by a save whose result we never read
    host.inside.restore_error = "S3 answered SlowDown"
    start(host)
    aws.run(60)
    sweep_on(aws, 20)
    assert (posted(aws, host.id, "not-back"), len(stored(aws))) == ([50], 1)


def test_a_later_copy_does_not_stand_in_for_one_that_an_owners_stop_erased_and_that_is_not_back(aws, host):
    start(host)
    aws.run(60)
    host.become("stopped", now())
    aws.wait(62)
    host.inside.restore_error = "no local disk is mounted"
    start(host, IDLE)
    host.inside.local_bytes = 7
    aws.run(200)
    assert len(stops(aws, host)) == 2
    host.inside.restore_error = ""
    start(host)
    aws.run(230)
    assert host.inside.local_bytes == DATA + 7
    assert told(aws, host.id, "as copied at Tue 12 Jan 10:20")


def test_an_owner_who_always_stops_it_gets_the_old_files_for_two_weeks_and_hears_when_that_ends(aws, host):
    for day in range(0, 40, 5):
        aws.wait(day * DAY + 50)
        start(host)
        aws.run(day * DAY + 70)
        host.become("stopped", now())
    assert [minute // DAY for minute in tries(aws, host)] == [0, 5, 10, 15]
    assert [minute // DAY for minute in told(aws, host.id, "--give-up")] == [5, 10]
    assert [minute // DAY for minute in told(aws, host.id, "does not come back again")] == [15]
    assert stored(aws) == []


def test_restore_hands_the_copy_on_and_a_second_restore_takes_it_from_the_first(aws, terminated):
    first = aws.ec2.machines[restore(aws.deployment, terminated.id, "A test").id]
    first.become("terminated", now())
    second = aws.ec2.machines[restore(aws.deployment, terminated.id, "A test").id]
    second.work(TRAINING, now())
    second.inside.restore_error = "no local disk is mounted"
    aws.run(110)
    sweep_on(aws, 20)
    second.inside.restore_error = ""
    sweep_on(aws, 21)
    aws.run(21 * DAY + 30)
    assert second.inside.local_bytes == DATA
    assert [record.resource.id for record in aws.records("host").all() if record.state.copies] == [second.id]


def test_the_event_of_a_restored_hosts_start_brings_its_files_back(aws, terminated):
    aws.schedules.clear()
    heir = aws.ec2.machines[restore(aws.deployment, terminated.id, "A test").id]
    heir.work(TRAINING, now())
    react(aws, heir)
    aws.run(130)
    assert heir.inside.local_bytes == DATA


def stopped_by_release_0_1(aws, role, cause):
    """Its record as that release wrote it, and a copy from the night before that only the host knows of."""
    host = aws.host(role, busy_until=-100)
    host.become("stopped", now(), "api")
    folder = f"s3://saved/arn:aws:ec2:us-east-1:123456789012:instance/{host.id}"
    old, address = (f"{folder}/2027011{day}T020000Z.tar" for day in (1, 2))
    host.inside.copies = [Copy(old, "old", 5, frozenset(), 0), Copy(address, "new", DATA, frozenset(), 0)]
    aws.s3.objects |= {old: {}, address: {}}
    at, boot = iso(now()), iso(host.booted)
    copy = {"uploads": [{"began": at, "ended": at}], "tries": 1, "address": address, "size": DATA, "fingerprint": "1"}
    stop = {"at": at, "boot": boot, "basis": cause, "reason": f"Idle. Its local disk was copied to {address}."}
    state = {"stop": stop, "local_copy": {"boot": boot, **copy}}
    if cause == "succeeded":
        finish(host)
    store(aws, "host", host.id, json.dumps({"subject": {"id": host.id}, "state": state}))
    aws.run(10)
    return host


def test_copies_of_release_0_1_come_back_and_expire_like_any_other(aws):
    host = stopped_by_release_0_1(aws, "dev", "dev-idle")
    start(host)
    aws.run(40)
    assert host.inside.local_bytes == DATA + 5
    sweep_on(aws, 15)
    assert aws.s3.objects == {}


def test_so_does_that_of_a_host_which_it_terminated(aws):
    host = stopped_by_release_0_1(aws, "training", "succeeded")
    aws.run(60)
    record = aws.records("host").get(host.id)
    state = json.loads(aws.records("host").codec.encode(record))
    del state["state"]["copies"], state["state"]["termination"]["copies"]  # as that release left it
    store(aws, "host", host.id, json.dumps(state))
    heir = aws.ec2.machines[restore(aws.deployment, host.id, "A test").id]
    aws.run(80)
    assert heir.inside.local_bytes == DATA
