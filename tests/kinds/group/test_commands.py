"""Groups on the command line and in Slack."""

import json

import pytest

from tests.cli import conftest
from tests.handlers.slack_requests import ADMIN, SIGNING, click, command, signed
from tests.kinds.group.stories import AT_ZERO, ID, OWN, at_zero, serving
from tests.stories import posted

cli = conftest.cli


@pytest.fixture
def slack(aws):
    aws.deploy(f'[slack]\napp = true\nadmins = ["{ADMIN}"]')
    aws.connect_slack(json.dumps({"bot_token": "xoxb-test", "channel": "C0", "signing_secret": SIGNING}))

    def send(body):
        aws.invoke("slack", signed(body))
        aws.deliver()
        return aws.slack.replies[-1].text

    return send


def test_status_and_explain_follow_it_through_the_night(aws, cli):
    serving(aws)
    verdicts = []
    for minute in (10, 25, 41):
        aws.run(minute)
        verdicts.append(cli("explain", "serving", "--json").data["verdict"])
        assert ID in cli("status").out
    assert verdicts == ["managed", "warned", "after hours"]
    assert f"gpu-warden start {ID}" in cli("explain", ID).out


def test_explain_shows_each_members_readings(aws, cli):
    group = serving(aws)
    names = {signal["name"] for signal in cli("explain", "serving", "--json").data["signals"]}
    assert {f"{member.id} GPU" for member in group.members} <= names


def test_a_snooze_at_zero_says_that_it_launches_members(aws, cli):
    at_zero(aws)
    assert "launches new members" in cli("snooze", "serving", "1h").out


def test_a_snooze_puts_it_off(aws, cli):
    serving(aws)
    aws.run(22)
    assert cli("snooze", "serving", "1h").status == 0
    aws.run(105)
    assert posted(aws, ID, "stopped") == [100]


@pytest.mark.parametrize("arguments", [["serving"], [ID], ["--stopped-since", "1h", "--yes"]])
def test_start_brings_it_back_for_the_longer_idle_window(aws, cli, arguments):
    group = at_zero(aws)
    assert cli("start", *arguments).status == 0
    aws.run(110)
    assert group.sizes == OWN
    aws.run(111)
    assert group.sizes == AT_ZERO


def test_start_leaves_a_group_that_is_not_at_our_zero(aws, cli):
    group = serving(aws, minimum=0, desired=0)
    assert "not keeping" in cli("start", "serving").out
    assert group.sizes == AT_ZERO


def test_slacks_start_works_for_a_name_with_spaces(aws, slack):
    group = at_zero(aws, name="my pool #1")
    slack(click(aws, "start", user=ADMIN))
    aws.run(46)
    assert group.sizes == OWN


def test_slack_explains_a_warned_group_and_snoozes_it(aws, slack):
    group = serving(aws)
    aws.run(22)
    assert "warned" in slack(command(aws, "explain serving"))
    slack(click(aws, "snooze"))
    aws.run(60)
    assert group.sizes == OWN


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ({"policies": ["by-load"]}, "by-load"),
        ({"layout": "none"}, "no GPU metrics"),
        ({"suspended": ["Launch"]}, "Launch"),
    ],
)
def test_doctor_says_by_day_what_would_keep_it_up(aws, cli, traits, words):
    serving(aws, **traits)
    serving(aws, name="sound")
    aws.run(6)
    result = cli("doctor")
    assert result.status == 1
    assert result.out.count(words) >= 1
    aws.auto_scaling.groups.pop("serving")
    assert words not in cli("doctor").out


def test_whoever_may_not_list_groups_still_finds_hosts_and_is_told_of_the_gap(aws, cli):
    aws.host(tags={"Name": "box"})
    aws.calls.refuse("DescribeAutoScalingGroups", "AccessDenied", status=403)
    assert cli("snooze", "box", "1h").status == 0
    result = cli("status")
    assert "Auto Scaling groups could not be listed" in result.out + result.err


def test_status_says_which_way_it_goes_next(aws, cli):
    serving(aws)
    assert "zero at" in cli("status").out
    aws.run(41)
    assert "sizes back at" in cli("status").out


def test_explain_sends_a_member_to_its_group(aws, cli):
    member = serving(aws, None).members[0]
    out = cli("explain", member.id).out
    assert f"enroll {ID}" in out
    assert f"enroll {member.id}" not in out
