import json

import pytest
from slack_sdk import WebClient

from gpu_warden.chat.slack.client import member_id
from gpu_warden.simulator.services.hosts.machine import Load
from tests.stories import posted, stops, told

OWNER = "U0000000OWN1"
VISION = {"team": "vision", "owner": "vision@example.com"}
POLICY = '[[policy]]\nname = "vision"\nmatch = { team = "vision" }\nchannel = "Vision-GPUs"'
HUNG = Load(gpu=100, cores=3, memory_traffic=0)


@pytest.fixture
def app(aws):
    aws.deploy(POLICY)
    aws.connect_slack(json.dumps({"bot_token": "xoxb-1", "channel": "C0", "signing_secret": "key"}))
    aws.slack.members["vision@example.com"] = OWNER
    return aws.slack


def channels(slack, host):
    return [post.body["channel"] for post in slack.about(host.id)]


@pytest.mark.parametrize("count", [1, 12])
def test_a_team_hears_in_its_channel_and_the_owner_gets_one_direct_message(aws, app, count):
    theirs = [aws.host(busy_until=-100, tags=VISION) for _ in range(count)]
    other = aws.host(busy_until=-100)
    aws.run(15)
    assert (channels(app, theirs[-1]), channels(app, other)) == (["#vision-gpus"] * 2, ["C0"] * 2)
    assert {post.body["channel"] for post in app.direct} == {OWNER}
    for host in theirs:
        (direct,) = [post for post in app.direct if host.id in post.text]
        assert "Snooze 2 hours" in direct.text
    assert len(app.direct) <= 2


def test_a_channel_or_an_owner_that_cannot_be_reached_loses_no_warning(aws, app):
    app.closed_channels = {"#vision-gpus", OWNER}
    host = aws.host(busy_until=-100, tags=VISION)
    aws.run(15)
    assert (stops(aws, host), channels(app, host), aws.metrics["SlackUndelivered"]) == ([10], ["C0"] * 2, 0)
    assert "meant for #vision-gpus, but Slack answered channel_not_found" in app.posts[0].text


def test_a_webhook_gets_each_warning_once(aws):
    aws.deploy(POLICY)
    host = aws.host(busy_until=-100, tags=VISION | {"owner": OWNER})
    aws.run(15)
    assert told(aws, host.id) == [0, 10]


def test_a_look_up_that_timed_out_is_not_repeated_for_every_warning(aws, app, monkeypatch):
    tries = []

    def time_out(self, email):
        tries.append(email)
        raise TimeoutError

    hosts = [aws.host(busy_until=-100, tags={"owner": f"user{number}@example.com"}) for number in range(20)]
    later = aws.host(busy_until=-30, tags=VISION)
    with monkeypatch.context() as patch:
        patch.setattr(WebClient, "users_lookupByEmail", time_out)
        aws.run(15)
    assert (len(tries), [stops(aws, host) for host in hosts]) == (1, [[10]] * 20)
    aws.run(25)
    assert later.id in app.direct[0].text


def test_a_hung_p5_is_repeated_to_its_owner_at_500_dollars_and_at_each_doubling(aws, app):
    host = aws.host("training", "p5.48xlarge", then=HUNG, tags=VISION)
    aws.schedules["sweep"] = 60
    aws.run(45 * 60)
    # It costs $55.04 an hour, and is found after the first.
    assert [minute // 60 for minute in posted(aws, host.id, "hung")] == [1, 11, 20, 38]
    assert [post.lines[0].partition(": ")[2] for post in app.direct] == [
        "$550 so far",
        "$1,046 so far",
        "$2,036 so far",
    ]


def test_hours_in_which_it_was_stopped_are_not_counted(aws):
    host = aws.host("dev", "p5.48xlarge", layout="none")
    aws.run(5)
    host.become("stopping", aws.at(5))
    aws.wait(20 * 60)
    host.become("running", aws.at(20 * 60))
    aws.schedules["sweep"] = 60
    aws.run(32 * 60)
    assert told(aws, host.id, "so far") == [31 * 60]  # it is seen again an hour after its start


def test_a_reminder_that_slack_refused_is_sent_later_and_once(aws):
    host = aws.host("training", "p5.48xlarge", then=HUNG)
    aws.schedules["sweep"] = 60
    aws.run(120)
    aws.slack.status = 500
    aws.run(21 * 60)
    aws.slack.status = 200
    aws.run(24 * 60)
    assert told(aws, host.id, "so far") == [21 * 60]


def test_nor_are_hours_in_which_it_was_snoozed(aws):
    host = aws.host("training", "p5.48xlarge", then=HUNG)
    aws.schedules["sweep"] = 60
    aws.run(90)
    host.tags["gpu-warden:snooze-until"] = "2027-01-13T10:00Z"
    aws.run(35 * 60)
    assert told(aws, host.id, "so far") == [33 * 60]  # one hour before the snooze was seen, and nine after it


def test_a_higher_rate_counts_only_from_when_it_began(aws):
    job = {"gpu-warden:job": "fit"}
    aws.host("watch", tags=job)
    aws.host("dev", "g5.12xlarge", tags=job)
    aws.schedules["sweep"] = 60
    aws.run(80 * 60)
    aws.host("dev", "g5.xlarge", busy_until=-100, tags=job)
    aws.run(85 * 60)
    assert (len(told(aws, "waits for another host of its job")), told(aws, "so far")) == (1, [])


@pytest.mark.parametrize("answer", [(302, ""), (307, ""), (200, "<html>Sign in</html>"), (200, ""), (204, "")])
def test_only_a_plain_ok_from_the_webhook_is_a_delivery(aws, monkeypatch, answer):
    host = aws.host(busy_until=-100)
    with monkeypatch.context() as broken:
        broken.setattr(aws.slack, "answer", lambda *_: answer)
        aws.run(30)
    aws.run(45)
    assert stops(aws, host) == [40]


@pytest.mark.parametrize(
    ("owner", "member"),
    [
        ("UABCDEFGH", "UABCDEFGH"),
        ("W12", "W12"),
        ("u012ab3cde", "U012AB3CDE"),
        ("walter", ""),
        ("Ursula", ""),
        ("U<!x>", ""),
    ],
)
def test_a_member_id_needs_no_digit_but_a_first_name_is_none(owner, member):
    assert member_id(owner) == member
