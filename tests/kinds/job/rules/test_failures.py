import pytest

from gpu_warden.kinds.job.rules.facts import End
from tests.core.builders import findings
from tests.kinds.job.rules.observations import attempt, look_at_task, nights


def failed(start="02:00", **fields):
    return attempt(start, end=End.FAILED, **fields)


def test_retries_that_never_succeed_are_a_finding_with_their_dollars():
    [finding] = look_at_task([failed("02:00"), failed("03:05"), failed("04:10")]).findings
    assert (finding.key, finding.headline) == ("failing", "keeps failing")
    assert finding.reason == (
        "Of 1 affected run, 0 succeeded in the end, with 3 attempts lost to unknown failure. "
        "3.00 GPU-hours were billed for 0.00 useful ones. That wastes 3.0 GPU-hours a run, $6.00 in all."
    )


@pytest.mark.parametrize(
    ("attempts", "headlines"),
    [
        ([failed()], []),
        ([*nights(2), failed()], []),
        ([*nights(3), failed()], ["has started to fail"]),
        ([failed(days_ago=1), failed()], ["keeps failing"]),
        ([*nights(5), failed("01:00"), attempt("08:00")], []),
        ([failed("01:00"), failed("02:05"), attempt("08:00")], ["keeps failing"]),
        ([failed("01:00"), failed("02:05"), attempt("03:10", end=End.STOPPED)], ["keeps failing"]),
        ([*nights(5), attempt("01:00", end=End.STOPPED), attempt("03:00", end=End.STOPPED)], []),
    ],
    ids=["once", "too new", "was healthy", "each night", "recovered", "a lost run", "given up", "stopped by hand"],
)
def test_a_failure_is_reported_when_it_is_a_pattern(attempts, headlines):
    assert [finding.headline for finding in look_at_task(attempts).findings] == headlines


def test_a_timeout_has_its_own_name_and_advice():
    [finding] = look_at_task([attempt("02:00", end=End.TIMED_OUT), attempt("03:05")]).findings
    assert "1 attempt lost to timeout" in finding.reason
    assert "time limit" in finding.advice


def test_a_run_with_two_causes_counts_each_attempt_once():
    decision = look_at_task([failed("02:00"), attempt("03:05", end=End.OUT_OF_MEMORY), failed("04:10")])
    assert {finding.key: finding.reason[-13:] for finding in decision.findings} == {
        "memory": "$2.00 in all.",
        "failing": "$4.00 in all.",
    }


def test_a_task_that_is_always_in_the_middle_of_a_run_is_reported_for_its_earlier_ones():
    earlier = [failed("02:00", days_ago=1), failed("03:05", days_ago=1)]
    assert findings(look_at_task([*earlier, failed("08:50")])) == ["failing"]


@pytest.mark.parametrize(
    ("interruptions", "has_checkpoints", "endings"),
    [(1, False, []), (2, False, ["again: $1.50."]), (2, True, ["part of $1.50."])],
)
def test_repeated_interruptions_inside_one_job_count(interruptions, has_checkpoints, endings):
    job = attempt(interruptions=interruptions, interrupted_seconds=2700, has_checkpoints=has_checkpoints)
    reasons = [finding.reason for finding in look_at_task([job]).findings]
    assert [reason[-len(ending) :] for reason, ending in zip(reasons, endings, strict=True)] == endings
