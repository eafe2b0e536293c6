from dataclasses import replace

import pytest

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.signals import Activity, Series
from gpu_warden.core.verdict import Verdict
from tests.core.builders import DEV, at, delivered
from tests.kinds.host.rules.observations import NO_METRICS, look, marked, warned

SUCCEEDED = marked("succeeded", "09:50")


@pytest.mark.parametrize("outcome", ["succeeded", "failed"])
def test_a_finished_job_is_warned_at_once_and_stopped_without_gpu_metrics(outcome):
    host = {"tags": marked(outcome, "09:05"), "recent_gpu": NO_METRICS}
    state = delivered(look("09:05", **host))
    decision = look("09:15", state=state, **host)
    assert (decision.action, decision.cause) == (Action.STOP, outcome)


@pytest.mark.parametrize("tags", [marked("succeeded", "08:59"), {**marked("succeeded", "09:05"), **DEV}])
def test_a_marker_from_an_earlier_boot_or_on_a_dev_host_means_nothing(tags):
    assert look("09:10", tags=tags).verdict is Verdict.QUIET


@pytest.mark.parametrize(("work", "action"), [("09:52", Action.STOP), ("09:53", Action.KEEP)])
@pytest.mark.parametrize("now", ["10:00", "10:10"])
def test_gpu_work_over_two_minutes_after_a_marker_voids_it(now, work, action):
    assert look(now, state=warned(tags=SUCCEEDED), tags=SUCCEEDED, gpu_work={work: 90}).action is action


def test_an_upload_only_delays_the_stop():
    def uploading_until_ten(now):
        activity = look(now).observation.activity
        network = [point._replace(value=90 * (point.at == at("09:55"))) for point in activity.cpu]
        return look(now, state=warned(tags=SUCCEEDED), tags=SUCCEEDED, activity=replace(activity, network=network))

    assert uploading_until_ten("10:00").verdict is Verdict.FINISHING
    assert uploading_until_ten("10:05").action is Action.STOP


@pytest.mark.parametrize(("now", "action"), [("10:00", Action.KEEP), ("10:19", Action.KEEP), ("10:20", Action.WARN)])
def test_cpu_work_after_a_marker_brings_the_idle_window_back(now, action):
    decision = look(now, state=warned(tags=SUCCEEDED), tags=SUCCEEDED, cpu_work={"09:55": 2})
    assert decision.action is action
    assert decision.state.warned is None


def test_cpu_work_before_a_marker_does_not():
    assert look("10:00", state=warned(tags=SUCCEEDED), tags=SUCCEEDED, cpu_work={"09:45": 2}).action is Action.STOP


def test_the_stop_waits_for_readings_from_after_the_marker():
    late = look("09:50").observation.activity
    assert look("10:00", state=warned(tags=SUCCEEDED), tags=SUCCEEDED, activity=late).verdict is Verdict.FINISHING


@pytest.mark.parametrize(
    "flaw", [{"recent_gpu": Series(since=at("09:45"), failed=True)}, {"activity": Activity(since=at("09:00"))}]
)
def test_a_marker_does_not_outweigh_unknown_activity(flaw):
    assert look("10:00", state=warned(tags=SUCCEEDED), tags=SUCCEEDED, **flaw).verdict is Verdict.UNKNOWN


@pytest.mark.parametrize("tags", [marked("succeeded", "09:55"), marked("failed", "09:50")])
def test_a_new_marker_needs_a_new_warning(tags):
    assert look("10:00", state=warned(tags=SUCCEEDED), tags=tags).action is Action.WARN


def test_a_running_marker_cancels_the_warning_and_restarts_the_window():
    decision = look("10:00", state=warned(tags=SUCCEEDED), tags=marked("running", "09:55"))
    assert (decision.verdict, decision.deadline, decision.state.warned) == (Verdict.QUIET, at("10:25"), None)


def test_the_stop_waits_if_the_newest_gpu_reading_still_shows_work():
    late = look("09:52", gpu_work={"09:51": 90}).observation.recent_gpu
    assert look("10:00", state=warned(tags=SUCCEEDED), tags=SUCCEEDED, recent_gpu=late).verdict is Verdict.FINISHING
