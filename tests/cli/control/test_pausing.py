import pytest

from tests.stories import HOURS, once_before, pause, stops, store, told, warnings


def test_a_timed_pause_ends_by_itself_and_slack_hears_both_ends_once(aws, cli):
    host = aws.host()
    aws.run(52)
    assert "until Tue 12 Jan 12:52" in cli("pause", "2", "hours").out
    aws.invoke("digest")
    assert "Paused*\ngpu-warden is paused since Tue 12 Jan 10:52" in aws.slack.posts[-1].text
    aws.run(200)
    assert (warnings(aws, host), stops(aws, host)) == ([50, 175], [185])
    assert (told(aws, "Paused by arn:aws:"), told(aws, "ended at its set time")) == ([52, 52], [175])
    assert cli("status", "--json").data["paused"] is False


def test_a_pause_that_begins_and_ends_between_two_sweeps_still_voids_warnings(aws, cli):
    host = aws.host()
    aws.run(51)
    cli("pause", "2m", "--only", "hosts")
    aws.run(70)
    assert stops(aws, host) == [65]


def test_only_hosts_leaves_endpoints_alone_and_only_endpoints_leaves_hosts(aws, cli):
    host = aws.host()
    aws.endpoint(tags={HOURS: "daily 03:00-04:00"})
    aws.schedules["endpoints"] = 5

    def verdicts():
        return {row["id"]: row["verdict"] for row in cli("status", "--json").data["resources"]}

    cli("pause", "--only", "Hosts")
    aws.run(70)
    assert verdicts() == {host.id: "would be stopped", "endpoint/chat": "after hours"}
    assert "Another pause is still on" in cli("pause", "--only", "endpoint").out
    aws.run(80)
    assert verdicts() == {host.id: "would be stopped", "endpoint/chat": "not managed"}
    assert "paused for endpoints" in cli("resume", "--only", "hosts").out
    aws.run(95)
    assert verdicts() == {host.id: "stopped", "endpoint/chat": "not managed"}
    cli("resume")
    aws.run(105)
    assert verdicts()["endpoint/chat"] == "after hours"


def test_pausing_and_resuming_one_kind_voids_no_warning_of_another(aws, cli):
    host = aws.host()
    aws.run(52)
    cli("pause", "--only", "endpoints")
    cli("resume")
    aws.run(65)
    assert stops(aws, host) == [60]


def test_two_people_who_pause_at_once_undo_nothing(aws, cli):
    once_before(aws, "PutItem", lambda: pause(aws))
    cli("pause", "--only", "jobs")
    assert [pause["only"] for pause in cli("status", "--json").data["targets"][0]["pauses"]] == [None, "jobs"]


def test_without_the_right_to_read_the_secret_the_next_sweep_tells_slack(aws, cli):
    aws.calls.refuse("GetSecretValue", "AccessDeniedException")
    result = cli("pause")
    assert (result.status, "The next sweep" in result.out) == (0, True)
    aws.calls.before.clear()
    aws.wait(1)
    aws.run(20)
    assert told(aws, "Paused by arn:aws:") == [5]


def test_resume_repairs_a_damaged_pause(aws, cli):
    store(aws, "control", "stack", "damaged", revision={"N": "1.5"})
    assert (cli("status", "--json").data["paused"], cli("resume").out) == (True, "Resumed.\n")
    assert cli("status", "--json").data["paused"] is False


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["pause", "2"], "has no unit"),
        (["pause", "31d"], "between 1m and 30d"),
        (["pause", "--only", "hots"], "did you mean hosts?"),
        (["resume", "--only", "hosts"], "The whole stack is paused"),
    ],
)
def test_refusals(aws, cli, arguments, words):
    pause(aws)
    assert cli(*arguments).refused(words)
