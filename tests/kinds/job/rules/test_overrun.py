import pytest

from gpu_warden.core.decision import Action, Refusal
from gpu_warden.core.stopping.scheduled_stop import SCHEDULED_STOPS, ScheduledStopState
from gpu_warden.core.verdict import Verdict
from tests.core.builders import at, delivered, findings
from tests.kinds.job.rules.observations import SIX_HOURS, look_at_job


def test_a_job_is_warned_and_then_stopped_once_past_its_maximum_runtime():
    assert look_at_job("09:49").action is Action.KEEP
    state = delivered(look_at_job("09:50"))
    assert look_at_job("09:59", state=state).verdict is Verdict.WARNED
    assert look_at_job("10:00", state=state).action is Action.STOP


@pytest.mark.parametrize(
    ("change", "verdict", "deadline"),
    [
        ({"waited": 5}, Verdict.DUE, at("10:10")),
        ({"waited": 60}, Verdict.KEPT, at("11:00")),
        ({"is_waiting": True}, Verdict.KEPT, None),
        ({"stored_snooze": at("12:00")}, Verdict.SNOOZED, at("12:00")),
        ({"tags": {**SIX_HOURS, "gpu-warden:max-runtime": "8h"}}, Verdict.KEPT, at("12:00")),
        ({"tags": {**SIX_HOURS, "gpu-warden:max-runtime": "long"}}, Verdict.HANDS_OFF, None),
        ({"tags": {"gpu-warden:max-runtime": "6h"}}, Verdict.NOT_OPTED_IN, None),
        ({"tags": {"gpu-warden": "training"}}, Verdict.NOT_OPTED_IN, None),
    ],
)
def test_a_spot_wait_a_snooze_or_new_tags_void_the_warning(change, verdict, deadline):
    decision = look_at_job("10:00", state=delivered(look_at_job("09:50")), **change)
    assert (decision.verdict, decision.deadline, decision.state.warned) == (verdict, deadline, None)


def test_a_job_that_is_still_saving_its_model_is_not_warned_again():
    stop = look_at_job("10:00", state=delivered(look_at_job("09:50")))
    stopped = SCHEDULED_STOPS.confirm(SCHEDULED_STOPS.intend(stop))
    assert look_at_job("10:01", state=stopped.state).verdict is Verdict.STOPPED


@pytest.mark.parametrize(("denied_at", "action"), [(at("10:00"), Action.KEEP), (None, Action.WARN)])
def test_a_denial_holds_back_the_next_warning_but_a_passing_refusal_does_not(denied_at, action):
    state = ScheduledStopState(refusal=Refusal(action="stop", message="No.", denied_at=denied_at))
    decision = look_at_job("11:00", state=state)
    assert (decision.action, findings(decision)) == (action, ["refused"])
