from dataclasses import replace

import pytest

from gpu_warden.core.control import Control
from gpu_warden.core.decision import Action, Refusal
from gpu_warden.core.facts.ec2 import Hardware, Power, Protection
from gpu_warden.core.facts.signals import Activity
from gpu_warden.core.history import Event
from gpu_warden.core.observation import Missing
from gpu_warden.core.stopping.own_stop import STARTED_BY_HAND
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds.host.model.observation import Need
from gpu_warden.kinds.host.model.state import HostState
from gpu_warden.kinds.host.stop.rules.stops import HOST_STOPS, NO_EFFECT
from tests.core.builders import DEV, at, findings
from tests.kinds.host.rules.observations import NO_METRICS, TRAINING, look, stopped, warned


def test_an_idle_host_is_warned_ten_minutes_before_its_window_ends_and_stopped_at_its_end():
    assert look("09:49").verdict is Verdict.QUIET
    assert look("09:50").warning.deadline == at("10:00")
    assert "Local NVMe holds no data" in look("09:50").warning.advice
    assert look("09:58", state=warned()).verdict is Verdict.WARNED
    assert look("10:00", state=warned()).action is Action.STOP


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"gpu_work": {"09:59": 90}}, Verdict.WORKING),
        ({"gpu_work": {"09:52": 90}}, Verdict.QUIET),
        ({"cpu_work": {"09:55": 2}}, Verdict.WORKING),
        ({"booted": "09:55"}, Verdict.QUIET),
        ({"tags": {}}, Verdict.NOT_OPTED_IN),
        ({"tags": {**DEV, "gpu-warden:idle-after": "soon"}}, Verdict.HANDS_OFF),
        ({"tags": {**DEV, "gpu-warden:idle-after": "never"}}, Verdict.EXEMPT),
        ({"tags": {**DEV, "gpu-warden:idle-after": "2h"}}, Verdict.QUIET),
        ({"tags": {**DEV, "gpu-warden:snooze-until": "2027-01-12T12:00"}}, Verdict.SNOOZED),
        ({"manager": "EKS"}, Verdict.REPORT_ONLY),
        ({"hardware": Hardware(gpus=0, vcpus=4)}, Verdict.NO_GPU),
        ({"protection": Protection(stop_protected=True)}, Verdict.REPORT_ONLY),
        ({"protection": Protection(one_time_spot=True)}, Verdict.REPORT_ONLY),
    ],
)
def test_a_change_during_the_wait_saves_the_host(change, verdict):
    decision = look("10:00", state=warned(), **change)
    assert (decision.action, decision.verdict) == (Action.KEEP, verdict)


@pytest.mark.parametrize(
    ("now", "change"),
    [
        ("10:31", {}),
        ("10:00", {"control": Control(at=at("09:55"))}),
        ("10:00", {"tags": TRAINING}),
        ("10:00", {"tags": {**DEV, "gpu-warden:snooze-until": "2027-01-12T09:55"}}),
        ("10:00", {"gpu_work": {"09:05": 90}}),
    ],
    ids=["expired", "paused and resumed", "new role", "short snooze", "late report of work"],
)
def test_a_host_that_is_still_due_gets_a_new_warning_if_its_last_is_void(now, change):
    decision = look(now, state=warned(), **change)
    assert (decision.action, decision.state.warned) == (Action.WARN, None)


@pytest.mark.parametrize(
    "flaw",
    [{"recent_gpu": NO_METRICS}, {"gpu": NO_METRICS}, {"activity": Activity(since=at("09:00"))}, {"hardware": None}],
)
def test_an_unknown_host_is_reported_and_keeps_its_warning_and_its_findings(flaw):
    decision = look("10:00", state=warned(), **flaw)
    assert (decision.action, decision.verdict, findings(decision)) == (Action.KEEP, Verdict.UNKNOWN, ["blind"])
    assert (decision.state.warned, decision.kept_open) == (warned().warned, None)


@pytest.mark.parametrize(("now", "reported"), [("09:29", []), ("09:30", ["blind"])])
def test_the_agent_has_half_an_hour_to_start(now, reported):
    assert findings(look(now, recent_gpu=NO_METRICS)) == reported


@pytest.mark.parametrize("need", [Need.RECENT_GPU, Need.GPU, Need.ACTIVITY, Need.PROTECTION])
def test_no_stop_rests_on_a_reading_that_nobody_made(need):
    state = warned()
    with pytest.raises(Missing) as raised:
        look("10:00", state=state, **{need.value: None})
    assert raised.value.need is need


def test_a_working_host_needs_no_costly_readings():
    decision = look("10:00", gpu_work={"09:59": 90}, gpu=None, activity=None, protection=None)
    assert decision.reason == "It is working: GPU at 90%."


@pytest.mark.parametrize("protection", [Protection(failure="Throttled."), Protection(denied="Not authorized.")])
def test_no_warning_is_sent_unless_the_stop_can_follow(protection):
    decision = look("10:00", protection=protection)
    assert (decision.warning, decision.verdict) == (None, Verdict.BLOCKED)


@pytest.mark.parametrize(("tags", "action"), [(DEV, Action.WARN), (TRAINING, Action.KEEP)])
def test_termination_protection_shields_only_a_training_host(tags, action):
    assert look("10:00", tags=tags, protection=Protection(termination_protected=True)).action is action


@pytest.mark.parametrize(("now", "action"), [("Wed 09:59", Action.KEEP), ("Wed 10:00", Action.WARN)])
def test_a_denied_stop_gets_no_new_warning_for_a_day(now, action):
    refusal = Refusal(action="stop", message="OperationNotPermitted.", denied_at=at("10:00"))
    decision = look(now, state=HostState(refusal=refusal))
    assert (decision.action, findings(decision)) == (action, ["refused"])


def test_a_gap_in_the_window_makes_a_host_unknown_and_not_merely_quiet():
    whole = look("10:00").observation.gpu
    broken = replace(whole, points=[point for point in whole.points if not at("09:20") <= point.at < at("09:30")])
    assert look("10:00", state=warned(), gpu=broken).verdict is Verdict.UNKNOWN


@pytest.mark.parametrize(("stopped_at", "events"), [("10:00", [Event.STOPPED]), ("10:20", [Event.CANCELLED])])
def test_after_a_crash_a_stop_is_ours_only_if_it_happened_just_then(stopped_at, events):
    intended = HOST_STOPS.intend(look("10:00", state=warned()))
    host = replace(intended.host, power=Power.STOPPED, stopped_at=at(stopped_at))
    assert [entry.event for entry in look("10:25", state=intended.state, host=host).entries] == events


@pytest.mark.parametrize(("booted", "starts"), [("09:00", []), ("10:10", ["10:10"])])
def test_a_restart_ends_the_savings_of_a_stop_that_was_never_confirmed(booted, starts):
    intended = HOST_STOPS.intend(look("10:00", state=warned()))
    entries = look("10:25", state=intended.state, booted=booted).entries
    assert [entry.at for entry in entries if entry.event is Event.STARTED] == [at(time) for time in starts]


@pytest.mark.parametrize(("booted", "reason"), [("09:00", NO_EFFECT), ("10:10", STARTED_BY_HAND)])
def test_a_host_that_runs_after_our_stop_was_started_only_if_it_has_booted_since(booted, reason):
    entries = look("10:25", state=stopped(), booted=booted).entries
    assert [entry.reason for entry in entries if entry.event is Event.STARTED] == [reason]


def test_a_host_that_never_stopped_is_not_said_to_have_a_new_address():
    host = replace(look("10:25").host, public_address="203.0.113.7")
    assert look("10:25", state=stopped(), host=host).news == ()
