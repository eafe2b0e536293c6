import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import HOUR
from gpu_warden.operations.control.snooze import snooze
from gpu_warden.operations.savings import savings_between
from gpu_warden.operations.shared.find import find
from tests.stories import HOURS, history, minutes, once_before, pause, posted, said, told

DEV = {"gpu-warden": "dev", HOURS: "daily 08:00-11:00"}  # it closes at minute 60


@pytest.fixture
def aws(aws):
    aws.schedules = {"endpoints": 5}
    aws.sagemaker.idle_settings = {"LifecycleManagement": "ENABLED", "IdleTimeoutInMinutes": 60}
    return aws


@pytest.fixture(params=["instance", "app"])
def add(aws, request):
    return aws.sagemaker.add_notebook if request.param == "instance" else aws.sagemaker.add_app


def stopped(aws):
    return minutes(aws, [entry.at for entry in history(aws, "") if entry.event == "stopped"])


def test_it_is_warned_and_stopped_at_closing(aws, add):
    notebook = add("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.run(90)
    assert (posted(aws, "lab", "stop-warning", ahead=10), stopped(aws)) == ([50], [60])
    assert "InService" not in notebook.values()


def test_one_started_after_closing_is_left_until_the_next(aws, add):
    aws.wait(70)
    add("lab", "ml.g5.xlarge", dict(DEV), now())
    aws.run(120)
    aws.wait(24 * 60 + 45)
    aws.run(24 * 60 + 65)
    assert stopped(aws) == [25 * 60]


def test_a_snooze_keeps_it_and_its_end_brings_a_new_warning(aws, add):
    add("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.run(55)
    snooze(aws.deployment, find(aws.as_a_person(), "Lab"), now() + HOUR, "A test")
    aws.run(130)
    assert (posted(aws, "lab", "stop-warning"), stopped(aws)) == ([50, 115], [125])


def test_a_tag_removed_after_the_decision_saves_it(aws):
    tags = dict(DEV)
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", tags, aws.at(-60))
    aws.run(60)
    once_before(aws, "DescribeNotebookInstance", tags.clear)
    aws.run(70)
    assert stopped(aws) == []


@pytest.mark.parametrize(
    ("ml_type", "tags"),
    [
        ("ml.m5.large", DEV),
        ("ml.g5.xlarge", {}),
        ("ml.g5.xlarge", {"gpu-warden": "dev"}),
        ("ml.g5.xlarge", DEV | {"gpu-warden": "watch"}),
    ],
)
def test_without_a_gpu_the_role_and_hours_it_is_never_stopped(aws, add, ml_type, tags):
    notebook = add("lab", ml_type, dict(tags), aws.at(-60))
    aws.run(80)
    assert "InService" in notebook.values()


def test_nothing_stops_while_slack_is_down(aws, add):
    add("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.slack.status = 500
    aws.run(90)
    assert stopped(aws) == []


@pytest.mark.parametrize(("minutes_set", "words"), [(None, "is off"), (10_080, "waits 7d"), (120, "")])
def test_an_app_that_does_not_shut_down_within_two_hours_is_reported_once(aws, minutes_set, words):
    aws.sagemaker.idle_settings = (
        {"LifecycleManagement": "ENABLED", "IdleTimeoutInMinutes": minutes_set} if minutes_set else {}
    )
    aws.sagemaker.add_app("lab", "ml.g5.xlarge", {}, aws.at(-60))
    aws.run(20)
    assert told(aws, "lab", words) == ([0] if words else [])
    assert ("$1.41/h" in said(aws, "lab")) == bool(words)


def test_a_refused_stop_is_one_finding(aws):
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.calls.refuse("StopNotebookInstance", "AccessDeniedException")
    aws.run(150)
    assert (told(aws, "lab", "AccessDeniedException"), stopped(aws)) == ([60], [])


def restart(notebook):
    """An app keeps its creation time."""
    if "AppName" in notebook:
        notebook["Status"] = "InService"
    else:
        notebook.update(NotebookInstanceStatus="InService", LastModifiedTime=now())


def test_a_restart_after_our_stop_ends_the_savings_and_holds_until_the_next_closing(aws, add):
    notebook = add("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.run(121)
    restart(notebook)
    aws.wait(600)
    aws.run(1510)
    assert stopped(aws) == [60, 1500]
    assert savings_between(aws.deployment, aws.start, aws.at(1400)).hours == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("watched_before", [True, False])
def test_an_app_that_its_owner_restarts_at_night_is_left_until_the_next_closing(aws, watched_before):
    app = aws.sagemaker.add_app("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.run(20) if watched_before else aws.wait(20)
    app["Status"] = "Deleted"
    aws.run(120) if watched_before else aws.wait(120)
    restart(app)
    aws.run(300)
    assert (app["Status"], told(aws, "lab")) == ("InService", [])


def test_an_app_that_goes_just_before_our_stop_is_no_failure(aws):
    app = aws.sagemaker.add_app("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.run(60)
    once_before(aws, "PutItem", lambda: app.update(Status="Deleted"))
    aws.run(70)
    assert (stopped(aws), told(aws, "lab")) == ([], [50])


def test_a_denied_stop_is_not_warned_again_until_the_next_day(aws, add):
    add("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    for operation in ("StopNotebookInstance", "DeleteApp"):
        aws.calls.refuse(operation, "AccessDeniedException")
    aws.run(1300)
    assert told(aws, "lab") == [50, 60]
    aws.calls.before.clear()
    aws.run(1510)
    assert stopped(aws) == [1500]


@pytest.mark.parametrize("role", ["watch", "dev"])
def test_a_pause_sends_no_finding_again(aws, add, role):
    add("lab", "ml.g5.xlarge", DEV | {"gpu-warden": role}, aws.at(-60))
    for operation in ("StopNotebookInstance", "DeleteApp"):
        aws.calls.refuse(operation, "AccessDeniedException")
    aws.run(70)
    before = told(aws, "lab")
    pause(aws)
    aws.run(90)
    pause(aws, paused=False)
    aws.run(150)
    assert told(aws, "lab") == before != []


@pytest.mark.parametrize(("closing", "warned", "stop"), [("11:05", 55, 65), ("10:58", 55, 65)])
def test_a_warning_is_void_once_its_closing_has_moved(aws, add, closing, warned, stop):
    tags = dict(DEV)
    add("lab", "ml.g5.xlarge", tags, aws.at(-60))
    aws.run(52)
    tags[HOURS] = f"daily 08:00-{closing}"
    aws.run(80)
    assert (posted(aws, "lab", "stop-warning"), stopped(aws)) == ([50, warned], [stop])


@pytest.mark.with_failures
@pytest.mark.parametrize(("listing", "stops"), [("ListApps", "notebook/"), ("ListNotebookInstances", "app/")])
def test_a_refused_listing_does_not_hide_the_other_sort_of_notebook(aws, listing, stops):
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.sagemaker.add_app("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.calls.refuse(listing, "AccessDeniedException")
    aws.run(70)
    assert [entry.resource.id.startswith(stops) for entry in history(aws, "") if entry.event == "stopped"] == [True]


@pytest.mark.with_failures
def test_a_notebook_that_a_refused_listing_lacks_is_not_taken_for_stopped(aws, add):
    add("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.run(52)
    aws.calls.refuse("ListApps" if add == aws.sagemaker.add_app else "ListNotebookInstances", "ThrottlingException")
    aws.run(70)
    assert stopped(aws) == [60]


def test_an_app_that_goes_just_before_its_tags_are_read_is_no_failure(aws):
    app = aws.sagemaker.add_app("lab", "ml.g5.xlarge", dict(DEV), aws.at(-60))
    aws.run(20)
    once_before(aws, "ListTags", lambda: app.update(Status="Deleted"))
    aws.run(70)
    assert (aws.metrics["Failures"], told(aws, "lab")) == (0, [])
