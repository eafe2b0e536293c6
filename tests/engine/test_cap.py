from gpu_warden.aws.clients import as_tags
from gpu_warden.core.units import MINUTE
from gpu_warden.demo.nightly import training_job
from tests.stories import HOURS, finish, history, once_before, react, stops, told


def most_in_five_minutes(moments):
    return max(sum(first <= other < first + 5 * MINUTE for other in moments) for first in moments)


def test_it_holds_across_sweeps_and_events(aws):
    aws.deploy("max_actions_per_sweep = 2")
    hosts = [aws.host() for _ in range(6)]
    for minute in range(50, 80):
        aws.run(minute + 1)
        for host in hosts if minute in (60, 63, 67) else ():
            react(aws, host)
    moments = [at for host in hosts for at in host.times("stopped")]
    assert (len(moments), most_in_five_minutes(moments)) == (6, 2)


def test_it_holds_for_runs_that_overlap(aws):
    aws.deploy("max_actions_per_sweep = 2")
    hosts = [aws.host() for _ in range(5)]
    aws.run(60)
    once_before(aws, "StopInstances", lambda: [react(aws, host) for host in hosts])
    aws.run(61)
    assert [host.state for host in hosts].count("stopped") == 2


def test_it_counts_terminations_notebooks_and_jobs_too(aws):
    aws.deploy("max_actions_per_sweep = 1")
    aws.schedules = {"sweep": 5, "endpoints": 5, "jobs": 5}
    finish(aws.host("training"))
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", {"gpu-warden": "dev", HOURS: "daily 08:00-10:25"}, aws.at(-60))
    limited = as_tags({"gpu-warden": "training", "gpu-warden:max-runtime": "25m"})
    training_job(aws, "long", (aws.at(0), aws.at(500), True), Tags=limited)
    aws.run(50)
    moments = [entry.at for entry in history(aws, "") if entry.event in ("stopped", "terminated")]
    assert (len(moments), most_in_five_minutes(moments)) == (4, 1)


def test_a_refused_call_leaves_its_place_to_the_next_run(aws):
    aws.deploy("max_actions_per_sweep = 1")
    refused = aws.host()
    other = aws.host()
    aws.calls.refuse("StopInstances", "UnauthorizedOperation", refused.id)
    aws.run(60)
    react(aws, refused)
    react(aws, other)
    assert stops(aws, other) == [60]


def test_a_call_that_may_have_worked_uses_its_place(aws):
    aws.deploy("max_actions_per_sweep = 1")
    unsure = aws.host("dev", "p5.48xlarge")
    other = aws.host()
    aws.calls.refuse("StopInstances", "InternalError", unsure.id, status=500)
    aws.run(61)
    assert other.state == "running"


def test_with_a_cap_of_zero_nobody_is_warned_of_a_stop_that_cannot_come(aws):
    aws.deploy("max_actions_per_sweep = 0")
    host = aws.host()
    aws.run(150)
    assert told(aws, host.id) == told(aws, host.id, "max_actions_per_sweep is 0") == [50]


def test_cancelling_a_spot_request_counts_even_if_the_next_call_is_refused(aws):
    hosts = [aws.host("training", spot="persistent") for _ in range(3)]
    for host in hosts:
        finish(host)
    aws.run(21)
    aws.deploy("max_actions_per_sweep = 1")
    aws.calls.refuse("TerminateInstances", "UnauthorizedOperation")
    aws.run(26)
    assert sorted(host.state for host in hosts) == ["stopped", "stopped", "terminated"]
