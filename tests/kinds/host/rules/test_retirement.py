from dataclasses import replace

import pytest

from gpu_warden.core.control import Control
from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Protection, Volume
from gpu_warden.core.observation import Missing
from gpu_warden.core.units import DAY
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds.host.model.state import Blueprint, HostState, Termination
from gpu_warden.kinds.host.training.rules.retirement import confirm_snapshot, intend_snapshot
from tests.core.builders import DEV, at, delivered, findings
from tests.kinds.host.rules.observations import ROOT, TRAINING, look, look_stopped, marked, snapshot, stopped, warned

SUCCEEDED = marked("succeeded")
FAILED = marked("failed")
SPOT = {"tags": SUCCEEDED, "protection": Protection(one_time_spot=True)}
DATA = Volume(id="vol-data", device="/dev/sdf", dies_with_host=True, is_root=False)


def after_success(now="10:05", **changes):
    return look_stopped(now, **{"state": stopped(tags=SUCCEEDED), "tags": SUCCEEDED, **changes})


def after_notice(now, *, noticed="Fri 10:00", **changes):
    state = delivered(look_stopped(noticed, state=stopped(tags=FAILED), tags=FAILED))
    return look_stopped(now, state=state, tags=FAILED, **changes)


def spot_after_snapshot(now, **changes):
    """It still runs, and its snapshot began at 10:00."""
    decision = look("10:00", state=warned(**SPOT), **SPOT)
    assert decision.action is Action.SNAPSHOT
    state = confirm_snapshot(intend_snapshot(decision), ["snap-1"]).state
    return look(now, **{"state": state, "snapshots": (snapshot(began="10:00"),), **SPOT, **changes})


@pytest.mark.parametrize(("gpu_work", "action"), [({"09:10": 90}, Action.GIVE_NOTICE), ({}, Action.KEEP)])
def test_an_unmarked_host_is_terminated_only_if_it_trained(gpu_work, action):
    state = stopped(tags=TRAINING, gpu_work=gpu_work)
    assert look_stopped("Sun 10:00", state=state, tags=TRAINING).action is action


def test_a_failed_host_is_kept_for_four_days_with_a_notice_a_day_before_the_end():
    assert look_stopped("Fri 09:59", state=stopped(tags=FAILED), tags=FAILED).action is Action.KEEP
    assert after_notice("Sat 09:59").action is Action.KEEP
    assert after_notice("Sat 10:00").action is Action.SNAPSHOT


def test_a_notice_that_promised_a_date_for_its_snapshots_ends_when_that_changes():
    state = stopped(tags=SUCCEEDED)
    state = replace(state, retirement=replace(state.retirement, notice_terms="14d"))
    assert after_success(state=state).action is Action.SNAPSHOT
    decision = after_success(state=state, settings="training.keep_snapshots = '2d'")
    assert decision.action is Action.GIVE_NOTICE
    assert "which expire after 2d." in decision.warning.advice


def test_a_late_notice_still_gives_a_whole_day():
    assert after_notice("Sun 11:00", noticed="Sat 12:00").deadline == at("Sun 12:00")


@pytest.mark.parametrize(
    ("now", "change"),
    [
        ("Sun 10:01", {}),
        ("Sat 10:00", {"settings": "training.keep_stopped = '3d'"}),
        ("Sun 10:00", {"settings": "training.keep_stopped = '5d'"}),
        ("Sat 10:00", {"control": Control(at=at("Fri 12:00"))}),
    ],
    ids=["expired", "earlier date", "later date", "paused and resumed"],
)
def test_a_void_notice_is_given_again(now, change):
    assert after_notice(now, snapshots=(snapshot(),), **change).action is Action.GIVE_NOTICE


@pytest.mark.parametrize(
    ("snapshots", "volumes", "action"),
    [
        ([], [ROOT], Action.SNAPSHOT),
        ([snapshot("pending")], [ROOT], Action.KEEP),
        ([snapshot("error")], [ROOT], Action.SNAPSHOT),
        ([snapshot(began="09:59")], [ROOT], Action.SNAPSHOT),
        ([snapshot()], [ROOT, DATA], Action.SNAPSHOT),
        ([snapshot()], [replace(ROOT, attached_at=at("10:02"))], Action.SNAPSHOT),
        ([], [replace(ROOT, dies_with_host=False)], Action.SNAPSHOT),
        ([snapshot(volume="vol-data")], [DATA], Action.KEEP),
        ([snapshot()], [ROOT], Action.TERMINATE),
        ([snapshot()], [ROOT, replace(DATA, dies_with_host=False)], Action.TERMINATE),
        ([snapshot("error"), snapshot(), snapshot(volume="vol-data")], [ROOT, DATA], Action.TERMINATE),
    ],
)
def test_termination_needs_the_final_contents_of_each_volume_in_a_completed_snapshot(snapshots, volumes, action):
    assert after_success(snapshots=snapshots, volumes=volumes).action is action


@pytest.mark.parametrize(("now", "action"), [("Wed 10:00", Action.KEEP), ("Wed 10:01", Action.SNAPSHOT)])
def test_after_three_failures_a_snapshot_is_tried_once_a_day_without_new_notices(now, action):
    decision = after_success(now, snapshots=[snapshot("error", began="10:01")] * 3)
    assert (decision.action, findings(decision)) == (action, ["snapshot-failed"])


@pytest.mark.parametrize(
    "change",
    [
        {"booted": "10:02"},
        {"tags": {**SUCCEEDED, **DEV}},
        {"tags": {**SUCCEEDED, "gpu-warden:snooze-until": "2027-01-12T10:02"}},
        {"tags": {**SUCCEEDED, "gpu-warden:idle-after": "soon"}},
        {"tags": FAILED},
        {"protection": Protection(termination_protected=True)},
        {"protection": Protection(stop_protected=True)},
    ],
)
def test_a_sign_that_someone_wants_the_host_calls_its_termination_off_for_good(change):
    decision = after_success(snapshots=[snapshot()], **change)
    assert decision.action is Action.KEEP
    assert after_success("10:10", state=decision.state, snapshots=[snapshot()]).action is Action.KEEP


def test_a_host_whose_protection_is_unknown_is_not_terminated():
    assert after_success(snapshots=[snapshot()], protection=Protection(failure="Throttled.")).verdict is Verdict.BLOCKED


@pytest.mark.parametrize("reading", ["protection", "snapshots"])
def test_no_termination_rests_on_a_reading_that_nobody_made(reading):
    with pytest.raises(Missing):
        after_success(**{"snapshots": [snapshot()], reading: None})


@pytest.mark.parametrize(("now", "action"), [("10:35", Action.TERMINATE), ("10:36", Action.WARN)])
def test_a_break_in_watching_voids_the_snapshot_of_a_running_spot_host(now, action):
    assert spot_after_snapshot(now).action is action


def test_a_running_spot_host_is_not_terminated_before_readings_from_after_its_snapshot():
    waiting = spot_after_snapshot("10:10")
    assert (waiting.action, waiting.verdict) == (Action.KEEP, Verdict.RETIRING)
    assert waiting.state.retirement.watched_at == at("10:10")
    assert spot_after_snapshot("10:30", state=waiting.state).action is Action.TERMINATE


def test_a_slow_snapshot_of_a_running_spot_host_holds_while_it_is_watched():
    waiting = spot_after_snapshot("10:30", snapshots=[snapshot("pending", began="10:00")])
    assert spot_after_snapshot("11:00", state=waiting.state).action is Action.TERMINATE


@pytest.mark.parametrize(
    "change",
    [
        {"gpu_work": {"10:02": 90}},
        {"cpu_work": {"10:00": 2}},
        {"tags": marked("succeeded", "10:02")},
        {"tags": marked("running", "10:02")},
        {"control": Control(at=at("10:02"))},
        {"settings": "dry_run = true"},
    ],
)
def test_anything_new_voids_the_warning_and_the_snapshot_of_a_running_spot_host(change):
    decision = spot_after_snapshot("10:10", **change)
    assert (decision.state.warned, decision.state.retirement) == (None, None)
    assert decision.action in (Action.KEEP, Action.WARN)


def test_a_slack_outage_voids_the_evidence_of_a_running_spot_host_but_no_other_warning():
    decision = spot_after_snapshot("10:10").after_chat_outage()
    assert (decision.action, decision.state.warned, decision.state.retirement) == (Action.KEEP, None, None)
    assert look("10:00", state=warned()).after_chat_outage().action is Action.STOP


def test_a_spot_host_with_nothing_to_snapshot_is_only_reported():
    assert look("10:00", volumes=[], **SPOT).verdict is Verdict.REPORT_ONLY


def test_a_snapshot_does_not_expire_while_its_termination_is_pending():
    assert HostState().retention is None
    assert stopped(tags=SUCCEEDED).retention is None


@pytest.mark.parametrize(
    ("kept_until", "days", "confirmed", "expired"),
    [
        (at("Thu 10:00"), 2, True, True),
        (at("Thu 10:01"), 1, True, False),
        (at("Thu 10:00"), 3, True, False),
        (at("Thu 10:00"), 2, False, False),
        (None, 1, True, False),
    ],
)
def test_a_snapshot_expires_no_sooner_than_its_stored_date(kept_until, days, confirmed, expired):
    termination = Termination(
        at("Tue 10:00"), "", Blueprint((), "x86_64"), confirmed, kept_until=kept_until, boot=at("Tue 08:00")
    )
    retention = HostState(termination=termination).retention
    assert bool(retention and retention.covers(snapshot()) and retention.ends(days * DAY) <= at("Thu 10:00")) is expired


@pytest.mark.parametrize(("manager", "action"), [("", Action.TERMINATE), ("an Auto Scaling group", Action.KEEP)])
def test_a_stopped_host_that_another_tool_has_taken_over_is_not_terminated(manager, action):
    state = stopped(tags=SUCCEEDED)
    assert look_stopped("10:05", state=state, tags=SUCCEEDED, snapshots=[snapshot()], manager=manager).action is action
