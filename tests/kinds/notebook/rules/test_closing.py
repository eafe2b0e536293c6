import pytest

from gpu_warden.core.control import Control
from gpu_warden.core.decision import Action, Refusal
from gpu_warden.core.history import Event
from gpu_warden.core.stopping.scheduled_stop import SCHEDULED_STOPS, ScheduledStopState
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict
from tests.core.builders import DEV, OFFICE_HOURS, at, delivered, findings
from tests.kinds.notebook.rules.observations import APP, look, stopping, warned


def test_a_notebook_is_warned_ten_minutes_before_closing_and_not_stopped_early():
    assert look("19:49").action is Action.KEEP
    assert look("19:59", state=warned()).verdict is Verdict.WARNED
    assert look("20:00", state=warned()).action is Action.STOP


def test_a_late_warning_gives_the_whole_wait_and_says_what_is_kept():
    warning = look("22:00").warning
    assert warning.deadline == at("22:10")
    assert "It stops even if it is working. Files outside /home/ec2-user/SageMaker are erased." in warning.advice


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"started": "20:01"}, Verdict.KEPT),
        ({"started": "19:55"}, Verdict.DUE),
        ({"started": None}, Verdict.STOPPED),
        ({"stored_snooze": at("22:00")}, Verdict.SNOOZED),
        ({"control": Control(at=at("19:55"))}, Verdict.DUE),
        ({"tags": {**DEV, "gpu-warden:hours": "Mon-Fri 08:00-20:05"}}, Verdict.DUE),
        ({"tags": {**DEV, "gpu-warden:hours": "daily 00:00-24:00"}}, Verdict.KEPT),
        ({"tags": DEV}, Verdict.REPORT_ONLY),
        ({"tags": OFFICE_HOURS}, Verdict.NOT_OPTED_IN),
        ({"tags": {**OFFICE_HOURS, "gpu-warden": "training"}}, Verdict.HANDS_OFF),
    ],
)
def test_a_change_during_the_wait_voids_the_warning(change, verdict):
    decision = look("20:05", state=warned(), **change)
    assert (decision.verdict, decision.state.warned) == (verdict, None)
    assert decision.action is not Action.STOP


@pytest.mark.parametrize(("now", "action"), [("Wed 19:59", Action.KEEP), ("Wed 20:00", Action.WARN)])
def test_a_denied_stop_gets_no_new_warning_for_a_day(now, action):
    refusal = Refusal(action="stop", message="Access denied.", denied_at=at("20:00"))
    decision = look(now, state=ScheduledStopState(refusal=refusal))
    assert (decision.action, findings(decision)) == (action, ["refused"])


@pytest.mark.parametrize(("started", "events"), [(None, [Event.STOPPED]), ("09:00", [])])
def test_after_a_crash_a_stop_is_recorded_only_if_it_happened(started, events):
    decision = look("20:05", state=stopping().state, started=started)
    assert [entry.event for entry in decision.entries] == events


def test_an_app_that_is_restarted_with_its_old_creation_time_is_left_until_the_next_closing():
    state = SCHEDULED_STOPS.confirm(stopping(id=APP)).state
    state = look("21:00", id=APP, state=state, started=None).state
    decision = look("21:30", id=APP, state=state, started="09:00")
    assert (decision.verdict, decision.deadline) == (Verdict.KEPT, at("Wed 20:00"))
    assert [(entry.event, entry.at) for entry in decision.entries] == [(Event.STARTED, at("21:00"))]


def test_other_kinds_of_app_are_only_reported():
    assert look("19:50", id="app/d-1/research/KernelGateway/default").verdict is Verdict.REPORT_ONLY


@pytest.mark.parametrize(
    ("tags", "timeout", "reported"),
    [({}, None, True), ({}, 121 * MINUTE, True), ({}, 120 * MINUTE, False), ({"gpu-warden": "off"}, None, False)],
)
def test_an_app_without_a_prompt_idle_shutdown_is_reported_unless_silenced(tags, timeout, reported):
    assert ("idle-shutdown" in findings(look("10:00", id=APP, tags=tags, idle_shutdown=timeout))) is reported


def test_a_listing_from_just_before_our_stop_is_no_restart():
    assert look("20:00:30", id=APP, state=SCHEDULED_STOPS.confirm(stopping(id=APP)).state).verdict is Verdict.STOPPED


def test_a_snooze_clears_no_finding():
    assert look("20:00", stored_snooze=at("22:00")).kept_open is None


@pytest.mark.parametrize(("now", "action"), [("Wed 07:45", Action.WARN), ("Wed 07:55", Action.KEEP)])
def test_it_is_not_warned_of_a_stop_that_would_fall_after_the_next_opening(now, action):
    assert look(now).action is action


def test_an_app_that_runs_after_a_stop_whose_answer_was_lost_may_have_been_restarted():
    evening = look("19:00", id=APP).state
    told = delivered(look("19:50", id=APP, state=evening))
    lost = SCHEDULED_STOPS.intend(look("20:00", id=APP, state=told)).state
    assert look("20:00", id=APP, state=told).action is Action.STOP
    decision = look("20:10", id=APP, state=lost)
    assert (decision.action, decision.deadline, decision.entries[-1].event) == (
        Action.KEEP,
        at("Wed 20:00"),
        Event.CANCELLED,
    )


@pytest.mark.parametrize(
    ("id", "started", "starts"),
    [("notebook/research", "09:00", []), ("notebook/research", "20:05", ["20:05"]), (APP, "09:00", ["20:00"])],
)
def test_a_restart_ends_the_savings_of_a_stop_that_was_never_confirmed(id, started, starts):
    entries = look("20:10", id=id, state=stopping(id=id).state, started=started).entries
    assert [entry.at for entry in entries if entry.event is Event.STARTED] == [at(time) for time in starts]
