from dataclasses import replace

import pytest

from gpu_warden.core.control import Control
from gpu_warden.core.notice import Posted, Tone
from gpu_warden.core.stopping.countdown import Phase, Warned, countdown, why_void
from gpu_warden.core.tags import Role
from gpu_warden.core.units import MINUTE
from tests.core.builders import at, blank_decision, policy

WAIT = 10 * MINUTE
STARTED = at("09:00")
WARNED = Warned(at=at("09:50"), deadline=at("10:00"), started=STARTED, role=Role.DEV, cause="idle", due=at("10:00"))


@pytest.mark.parametrize(("now", "phase"), [("09:49:59", Phase.KEEP), ("09:50", Phase.WARN), ("23:00", Phase.WARN)])
def test_the_first_step_is_a_warning_however_overdue_it_is(now, phase):
    assert countdown(due=at("10:00"), warned=None, wait=WAIT, now=at(now)) is phase


@pytest.mark.parametrize(
    ("now", "phase"), [("09:58:59", Phase.WAIT), ("09:59", Phase.ACT), ("10:30", Phase.ACT), ("10:30:01", Phase.WARN)]
)
def test_a_warning_holds_from_a_minute_before_its_deadline_until_half_an_hour_after(now, phase):
    assert countdown(due=None, warned=WARNED, wait=WAIT, now=at(now)) is phase


@pytest.mark.parametrize(("now", "phase"), [("09:59:59", Phase.WAIT), ("10:00", Phase.ACT)])
def test_the_minute_of_tolerance_does_not_bring_a_date_forward(now, phase):
    assert countdown(due=at("10:00"), warned=WARNED, wait=WAIT, now=at(now)) is phase


def test_the_wait_runs_from_when_slack_accepted_the_warning():
    decision = replace(blank_decision("09:50"), started=STARTED).warn("stops", "")
    assert decision.state.warned is None
    assert decision.delivered(at("09:53"), None).state.warned.deadline == at("10:03")


@pytest.mark.parametrize(
    ("since", "started", "why"),
    [
        (policy(), STARTED, ""),
        (policy(stored_snooze=at("09:49")), STARTED, ""),
        (policy(control=Control(at=at("09:49"))), STARTED, ""),
        (policy(), None, "It has already stopped."),
        (policy(), at("09:55"), "It was restarted."),
        (policy({"gpu-warden": "training"}), STARTED, "Its tags changed."),
        (policy({}), STARTED, "Its tags changed."),
        (policy(stored_snooze=at("09:55")), STARTED, "It was snoozed until Tue 12 Jan 09:55 UTC."),
        (policy(control=Control(at=at("09:55"))), STARTED, "gpu-warden was paused."),
        (policy(settings="dry_run = true"), STARTED, "Nothing is done, because this is a dry run."),
    ],
)
def test_only_what_happened_after_a_warning_voids_it(since, started, why):
    assert why_void(WARNED, since, started) == why


@pytest.mark.parametrize(
    ("cause", "due", "left"),
    [("idle", "10:00", WARNED), ("failed", "10:00", None), ("idle", "10:00:01", None), ("idle", "09:59:59", None)],
)
def test_a_warning_holds_for_one_cause_and_one_date(cause, due, left):
    decision = blank_decision().with_state(warned=WARNED)
    assert decision.falling_due("It is due.", cause=cause, due=at(due)).state.warned == left


def test_a_cancelled_warning_is_rewritten_in_slack_with_the_reason():
    posted = Posted(channel="C1", ts="1.2")
    decision = blank_decision().with_state(warned=replace(WARNED, posted=posted))
    [notice] = decision.cancel_warning("It is working.").news
    assert (notice.tone, notice.replaces, notice.reason) == (Tone.RETRACTION, posted, "It is working.")
