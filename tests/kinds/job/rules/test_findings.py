import pytest

from gpu_warden.kinds.job.rules.facts import End
from tests.core.builders import findings
from tests.kinds.job.rules.observations import attempt, look_at_task, nights

OUT_OF_MEMORY = attempt("02:00", end=End.OUT_OF_MEMORY)


@pytest.mark.parametrize(("start", "found"), [("02:59", []), ("05:00", ["retries"]), ("05:01", [])])
def test_a_retry_starts_within_two_hours_after_a_failure_has_ended(start, found):
    assert findings(look_at_task([attempt("02:00", end=End.FAILED), attempt(start)])) == found


@pytest.mark.parametrize(("hourly", "cost"), [(2, "$2.00 in all"), (None, "price unknown")])
def test_a_lost_attempt_is_counted_under_one_heading_with_its_price(hourly, cost):
    [finding] = look_at_task([attempt("02:00", end=End.OUT_OF_MEMORY, hourly=hourly), attempt("03:10")]).findings
    assert finding.reason.endswith(
        f"2.00 GPU-hours were billed for 1.00 useful ones. That wastes 1.0 GPU-hours a run, {cost}."
    )


def test_a_failure_is_not_reported_while_a_retry_may_follow():
    early = look_at_task([OUT_OF_MEMORY], now="03:29")
    assert (findings(early), early.kept_open) == ([], {"memory"})
    assert findings(look_at_task([OUT_OF_MEMORY], now="03:30")) == ["memory"]


@pytest.mark.parametrize(("now", "found"), [("03:00", ["memory"]), ("03:01", [])])
def test_a_finding_lasts_until_the_task_has_been_well_for_eight_days(now, found):
    assert findings(look_at_task([attempt("02:00", end=End.OUT_OF_MEMORY, days_ago=8)], now=now)) == found


@pytest.mark.parametrize(("runs", "minutes", "found"), [(7, 121, ["slow"]), (7, 120, []), (6, 121, [])])
def test_a_run_is_slow_past_twice_the_p95_of_at_least_seven(runs, minutes, found):
    assert findings(look_at_task([*nights(runs), attempt(end=End.RUNNING, minutes=minutes)])) == found


@pytest.mark.parametrize(
    ("percents", "found"), [([29, 29, 90], ["starved"]), ([29, 90], []), ([30], []), ([None, None, 90], [])]
)
def test_gpus_are_hardly_used_if_under_thirty_percent_in_most_measured_runs(percents, found):
    attempts = [attempt(days_ago=days, gpu_percent=percent) for days, percent in enumerate(percents)]
    assert findings(look_at_task(attempts)) == found


@pytest.mark.parametrize(("timeout", "found"), [(36_000, 0), (36_001, 1), (None, 1)])
def test_a_timeout_over_ten_times_the_p95_should_be_three_times(timeout, found):
    decision = look_at_task([*nights(7), attempt(timeout=timeout)])
    assert [finding.advice for finding in decision.findings] == ["Set MaxRuntimeInSeconds to 10800."] * found


def test_a_late_view_of_an_attempt_that_has_ended_changes_nothing():
    state = look_at_task([OUT_OF_MEMORY]).state
    assert look_at_task([attempt("02:00", end=End.RUNNING, minutes=90)], state=state).state == state


def test_a_tag_silences_a_task():
    assert findings(look_at_task([OUT_OF_MEMORY], tags={"gpu-warden": "off"})) == []


def test_slow_runs_never_become_the_usual():
    slow = [attempt(days_ago=days, minutes=180) for days in range(10)]
    usual = [attempt(days_ago=days) for days in range(10, 17)]
    assert findings(look_at_task([*usual, *slow])) == ["slow"]


@pytest.mark.parametrize(("unused", "found"), [([0, 600], []), ([0, 600, 600], ["warm-pool"])])
def test_warm_pools_are_reported_if_most_expire_unused(unused, found):
    attempts = [attempt(days_ago=days, unused_pool_seconds=seconds) for days, seconds in enumerate(unused)]
    assert findings(look_at_task(attempts)) == found
