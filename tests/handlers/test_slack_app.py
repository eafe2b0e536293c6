import json
from base64 import b64encode

import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import DAY
from gpu_warden.demo.nightly import training_job
from gpu_warden.simulator.services.hosts.machine import TRAINING, Load
from tests.handlers.slack_requests import ADMIN, OTHER, OWNER, SIGNING, click, command, signed
from tests.stories import events, history, pause, posted, posts, starts, stops


@pytest.fixture
def aws(aws):
    aws.deploy(f'[slack]\napp = true\nadmins = ["{ADMIN.lower()}"]')
    aws.connect_slack(json.dumps({"bot_token": "xoxb-not-for-logs", "channel": "C0", "signing_secret": SIGNING}))
    aws.slack.members["vision@example.com"] = OWNER
    yield aws
    assert "not-for-logs" not in aws.logs.getvalue()
    assert SIGNING not in aws.logs.getvalue()


@pytest.fixture
def host(aws):
    """Warned at minute 50, and due at minute 60."""
    host = aws.host(tags={"Name": "box", "owner": "Vision@example.com"})
    aws.run(52)
    return host


def send(aws, body):
    assert aws.invoke("slack", signed(body))["statusCode"] == 200
    aws.deliver()
    return aws.slack.replies[-1].text


def test_a_click_cancels_a_pending_stop_rewrites_the_warning_and_is_recorded(aws, host):
    assert f"<@{OWNER}>" in aws.slack.posts[0].text
    assert "snoozed until Tue 12 Jan 12:52" in send(aws, click(aws, "snooze"))
    assert "will not be stopped" in aws.slack.edits[0].text
    assert "Snooze 2 hours" not in aws.slack.edits[0].text
    aws.run(170)
    assert (stops(aws, host), events(aws, host.id)) == ([], ["warned", "cancelled", "snoozed"])
    assert OTHER in history(aws, host.id)[-1].reason


def test_until_morning_is_nine_or_its_opening(aws, host):
    assert "Wed 13 Jan 09:00" in send(aws, click(aws, "snooze-morning"))
    assert "Wed 13 Jan 09:00" in send(aws, click(aws, "snooze"))  # a shorter one takes nothing away


def test_until_morning_is_a_notebooks_own_opening_even_on_a_holiday(aws):
    aws.deploy('slack.app = true\nholidays = ["2027-01-13"]')
    tags = {"gpu-warden": "dev", "gpu-warden:hours": "daily 08:00-10:30"}
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", tags, aws.at(-60))
    aws.schedules = {"endpoints": 5}
    aws.run(22)
    assert "Wed 13 Jan 08:00" in send(aws, click(aws, "snooze-morning"))


def test_until_morning_ignores_a_policys_hours_for_a_notebook(aws):
    tags = {"gpu-warden": "dev", "gpu-warden:hours": "daily 08:00-10:30"}
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", tags, aws.at(-60))
    aws.deploy('slack.app = true\npolicy = [{ name = "all", hours = "daily 06:00-20:00" }]')
    aws.schedules = {"endpoints": 5}
    aws.run(22)
    button = click(aws, "snooze-morning")
    del tags["gpu-warden:hours"]
    aws.run(27)
    assert "Wed 13 Jan 09:00" in send(aws, button)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda body: signed(body, key="guess"),
        lambda body: signed(body, age=301),
        lambda body: signed(body, age=-301),
        lambda body: signed(body) | {"body": b64encode(body.encode() + b"1").decode()},
        lambda body: signed(body) | {"headers": {}},
        lambda body: signed(body) | {"headers": {"x-slack-request-timestamp": "soon", "x-slack-signature": "é"}},
        lambda body: signed(body) | {"body": "/w=="},
        lambda body: None,
    ],
    ids=["forged", "old", "from the future", "altered", "unsigned", "junk headers", "not text", "empty"],
)
def test_a_request_that_slack_did_not_just_sign_is_refused(aws, host, spoil):
    assert aws.invoke("slack", spoil(click(aws, "snooze")))["statusCode"] == 401
    aws.run(65)
    assert (stops(aws, host), aws.calls.count("Invoke")) == ([60], 0)


def test_an_oversized_request_is_refused(aws):
    assert aws.invoke("slack", signed("x" * 100_001))["statusCode"] == 413


def test_with_no_signing_secret_everything_is_refused(aws, host):
    body = click(aws, "snooze")
    aws.connect_slack(aws.slack.webhook)
    assert aws.invoke("slack", signed(body, key=""))["statusCode"] == 401


def test_a_replay_inside_five_minutes_and_a_forged_hand_off_do_nothing(aws, host):
    request = signed(click(aws, "snooze"))
    for _ in range(2):
        aws.invoke("slack", request)
        aws.deliver()
    forged = {"body": click(aws, "stop", ADMIN), "timestamp": f"{now().timestamp():.0f}", "signature": "v0=00"}
    aws.invoke("react", {"source": "gpu-warden.slack", "detail": forged})
    assert (events(aws, host.id).count("snoozed"), len(aws.slack.replies)) == (1, 1)


def test_the_receiver_only_checks_and_hands_off(aws, host):
    aws.invoke("slack", signed(click(aws, "snooze")))
    assert {key[2] for key in aws.calls.counts if key[0] == "slack"} <= {"GetSecretValue", "Invoke"}
    assert aws.slack.replies == []


@pytest.mark.parametrize(("user", "stopped"), [(OWNER, [52]), (ADMIN, [52]), (OTHER, [])])
def test_only_the_owner_or_an_admin_may_stop_now(aws, host, user, stopped):
    assert ("is stopping" if stopped else "Only the owner") in send(aws, click(aws, "stop", user))
    assert stops(aws, host) == stopped


def test_stop_now_spares_a_host_that_is_working_again(aws, host):
    host.work(TRAINING, now())
    aws.wait(54)
    assert "was not stopped. It is working" in send(aws, click(aws, "stop", OWNER))
    assert stops(aws, host) == []


def test_start_is_for_the_owner_and_stale_clicks_do_nothing(aws, host):
    aws.run(62)
    assert "Only the owner" in send(aws, click(aws, "start"))
    assert "box is starting" in send(aws, click(aws, "start", OWNER))
    aws.run(64)
    assert "out of date" in send(aws, click(aws, "start", OWNER))
    assert "no longer valid" in send(aws, click(aws, "stop", OWNER, post=0))
    aws.run(100)
    assert (starts(aws, host), stops(aws, host)) == ([62], [60])


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("Status", "box: warned, $1.01/h, next: warning ends at Tue 12 Jan 11:00"),
        ("explain  BOX", "GPU use peaked at 0%"),
        ("explain chat", "chat: managed"),
        ("snooze `box` 90 minutes", "snoozed until Tue 12 Jan 12:22"),
        ("snooze box 8d", "between 1m and 7d"),
        ("snooze bax 1h", "did you mean box?"),
        ("", "/gpu-warden status"),
    ],
)
def test_the_slash_command(aws, host, text, reply):
    aws.endpoint()
    aws.sagemaker.add_app("lab", "ml.g5.xlarge", {}, aws.start)
    training_job(aws, "fit", (aws.start, aws.at(500), True))
    assert reply in send(aws, command(aws, text))


@pytest.mark.parametrize(
    ("location", "reply"), [("", "out of date"), ("+999999999999+us-east-1", "from another stack")]
)
def test_a_button_that_does_not_name_this_stack_is_refused(aws, host, location, reply):
    assert reply in send(aws, click(aws, "snooze").replace("+123456789012+us-east-1", location))


@pytest.fixture
def in_a_shortage(aws, host):
    aws.run(65)
    aws.ec2.short_of = {host.type}
    return click(aws, "start", OWNER)


def test_start_tries_the_fallback_types_and_names_the_price(aws, host, in_a_shortage):
    host.tags["gpu-warden:fallback-types"] = "g6e.xlarge"
    assert ("g6e.xlarge ($1.86/h)" in send(aws, in_a_shortage), host.state) == (True, "running")


def test_a_start_that_meets_a_shortage_is_tried_again_by_the_sweep(aws, host, in_a_shortage):
    assert "fallback-types" in send(aws, in_a_shortage)
    aws.run(80)
    aws.ec2.short_of.clear()
    aws.run(90)
    assert (starts(aws, host), posted(aws, host.id, "new-address")) == ([80], [85])


def test_such_a_start_is_given_up_after_half_an_hour_and_says_so(aws, host, in_a_shortage):
    send(aws, in_a_shortage)
    aws.run(100)
    aws.ec2.short_of.clear()
    aws.run(200)
    assert (starts(aws, host), posted(aws, host.id, "start-given-up")) == ([], [95])


@pytest.fixture
def oversized(aws):
    busy = Load(gpu=(80, 0, 0, 0), cores=2)
    host = aws.host("dev", "g5.12xlarge", busy=busy, busy_until=10, age=8 * DAY, tags={"owner": "vision@example.com"})
    aws.run(2)
    return host


def test_only_its_owner_can_have_a_host_resized_and_it_waits_for_its_stop(aws, oversized):
    assert "Only the owner" in send(aws, click(aws, "resize"))
    assert "at its next stop" in send(aws, click(aws, "resize", OWNER))
    aws.run(80)
    assert (stops(aws, oversized), oversized.type) == ([70], "g5.4xlarge")


def test_a_resize_button_does_nothing_once_the_host_has_another_type(aws, oversized):
    button = click(aws, "resize", OWNER)
    oversized.become("stopped", now())
    aws.ec2.resize(oversized, "g5.48xlarge")
    assert ("out of date" in send(aws, button), oversized.type) == (True, "g5.48xlarge")


def test_a_pause_ends_the_tries_and_is_named(aws, host, in_a_shortage):
    send(aws, in_a_shortage)
    pause(aws)
    aws.run(80)
    assert "not tried again" in posts(aws, host.id, "start-given-up")[0].text
