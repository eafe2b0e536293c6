from dataclasses import replace

import pytest

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Hardware
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds.host.model.state import HostState
from gpu_warden.kinds.host.start.rules import intend_start
from tests.core.builders import DEV, OFFICE_HOURS, at, findings
from tests.kinds.host.rules.observations import NO_METRICS, TRAINING, look, look_stopped, stopped

OFFICE = {**DEV, **OFFICE_HOURS}


def morning(now="Wed 08:00", **changes):
    return look_stopped(now, **{"state": stopped(tags=OFFICE), "tags": OFFICE, **changes})


def test_a_host_that_is_quiet_at_closing_is_warned_in_time_to_stop_then():
    assert look("19:49", tags=OFFICE, gpu_work={"19:30": 90}).verdict is Verdict.QUIET
    assert look("19:50", tags=OFFICE, gpu_work={"19:30": 90}).warning.deadline == at("20:00")


@pytest.mark.parametrize(("now", "last_work", "deadline"), [("19:40", "19:29", "20:00"), ("15:10", "14:59", "16:00")])
def test_a_quiet_hosts_deadline_allows_for_the_end_of_its_hours(now, last_work, deadline):
    assert look(now, tags=OFFICE, gpu_work={last_work: 90}).deadline == at(deadline)


def test_work_wins_over_the_clock():
    assert look("21:00", tags=OFFICE, gpu_work={"20:59": 90}).verdict is Verdict.WORKING


def test_a_host_that_is_started_after_hours_keeps_its_ordinary_window():
    assert look("21:30", tags=OFFICE, booted="21:00").deadline == at("22:00")


@pytest.mark.parametrize(
    ("now", "action"),
    [("10:05", Action.KEEP), ("Wed 07:59", Action.KEEP), ("Wed 08:00", Action.START), ("Sat 08:00", Action.KEEP)],
)
def test_a_host_that_we_stopped_is_started_at_its_next_opening(now, action):
    assert morning(now).action is action


@pytest.mark.parametrize(
    "change",
    [
        {"state": None},
        {"tags": OFFICE_HOURS},
        {"tags": {**OFFICE, **TRAINING}},
        {"tags": {**DEV, "gpu-warden:hours": "Mon-Fri 08:00-20:00 stop-only"}},
        {"hardware": Hardware(gpus=0, vcpus=4)},
        {"hardware": None},
    ],
    ids=["stopped by hand", "opted out", "training", "stop-only", "no GPU", "unknown type"],
)
def test_other_hosts_stay_stopped(change):
    assert morning(**change).action is Action.KEEP


@pytest.mark.parametrize(("unused", "action"), [(2, Action.START), (3, Action.KEEP)])
def test_a_host_is_left_off_after_three_unused_mornings(unused, action):
    assert morning(state=replace(stopped(tags=OFFICE), unused_mornings=unused)).action is action


def test_a_start_that_falls_back_is_tried_three_times_a_morning():
    state = stopped(tags=OFFICE)
    for now in ("Wed 08:00", "Wed 08:05", "Wed 08:10"):
        state = intend_start(morning(now, state=state)).state
    decision = morning("Wed 08:15", state=state)
    assert (decision.action, findings(decision)) == (Action.KEEP, ["start-failed"])
    assert morning("Thu 08:00", state=state).action is Action.START


@pytest.mark.parametrize(
    ("now", "gpu_seen", "allowed", "action"),
    [
        ("21:00", False, "true", Action.WARN),
        ("21:00", False, "false", Action.KEEP),
        ("21:00", True, "true", Action.KEEP),
        ("15:00", False, "true", Action.KEEP),
    ],
)
def test_a_setting_lets_a_host_that_never_had_gpu_metrics_stop_after_hours(now, gpu_seen, allowed, action):
    decision = look(
        now,
        tags=OFFICE,
        state=HostState(gpu_seen=gpu_seen),
        settings=f"dev.hours_without_gpu_metrics = {allowed}",
        recent_gpu=NO_METRICS,
        any_gpu_series=False,
    )
    assert decision.action is action
