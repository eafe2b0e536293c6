"""Snooze and Start, from Slack and from the command line."""

import json
import time

import pytest

from tests.handlers.slack_requests import OWNER, SIGNING, click, signed
from tests.kinds.workload.stories import CHAT, CLUSTER, UNTIL_11, add, parks
from tests.stories import events, pause


@pytest.fixture
def chat(aws, cluster):
    aws.deploy(CLUSTER + "slack.app = true")
    aws.connect_slack(json.dumps({"bot_token": "xoxb-1", "channel": "C0", "signing_secret": SIGNING}))
    aws.slack.members["vision@example.com"] = OWNER
    return add(cluster, hours=UNTIL_11, owner="Vision@example.com")


def send(aws, body):
    aws.invoke("slack", signed(body))
    aws.deliver()
    aws.deliver()
    return aws.slack.replies[-1].text


def test_a_click_on_snooze_calls_the_park_off(aws, chat):
    aws.run(2)
    assert f"<@{OWNER}>" in aws.slack.posts[0].text
    assert "Wed 13 Jan 09:00" in send(aws, click(aws, "snooze-morning"))
    aws.run(120)
    assert (parks(aws), "will not be stopped" in aws.slack.edits[0].text) == ([], True)


def test_start_is_for_its_owner_wakes_it_at_once_and_holds(aws, chat):
    aws.run(62)
    assert "Only the owner" in send(aws, click(aws, "start"))
    pause(aws)
    assert "paused" in send(aws, click(aws, "start", OWNER))
    pause(aws, False)
    aws.wait(63)
    assert ("will be woken" in send(aws, click(aws, "start", OWNER)), chat.wanted) == (True, 1)
    aws.run(190)
    assert parks(aws) == [10, 185]
    assert "out of date" in send(aws, click(aws, "start", OWNER, post=1))


def test_the_command_waits_until_it_is_woken_also_during_a_pause(aws, chat, cli, monkeypatch):
    assert cli("start", "ml/chta").refused("Nothing called ml/chta")
    aws.run(12)
    assert "a snooze does not start it" in cli("snooze", "chat", "1h").out
    pause(aws)
    monkeypatch.setattr(time, "sleep", lambda _: aws.run(16))
    assert ("is awake" in cli("start", " Deployment/Chat").out, chat.wanted) == (True, 1)
    assert {"asked", "started"} < set(events(aws, CHAT))
    assert "is not parked" in cli("start", "chat").out


def test_a_pause_of_notebooks_says_that_it_leaves_those_in_kubernetes_out(cluster, cli):
    assert "add --only workloads" in cli("pause", "--only", "notebooks").out
    assert "add --only workloads" not in cli("pause", "--only", "notebooks", "--only", "workloads").out


def test_it_can_be_named_as_kubectl_names_it(aws, chat, cli):
    aws.run(1)
    for name in ("deploy/chat", "deployments/chat", "deployment.apps/chat", "ml/Deploy/chat"):
        assert cli("explain", name, "--json").data["id"] == CHAT
    assert cli("explain", "sts/chat").refused("Nothing called sts/chat")


def test_a_snooze_until_a_date_points_to_the_annotation(chat, cli):
    assert cli("snooze", "ml/chat", "2027-01-20").refused("the annotation gpu-warden/snooze-until")


def test_the_digest_lists_the_long_snooze_of_a_workload_whose_idle_after_is_a_label(aws, cluster):
    add(cluster, labels={"gpu-warden/idle-after": "3h"}, snooze_until="2027-03-01")
    aws.run(10)
    aws.invoke("digest")
    assert "until Tue 02 Mar" in aws.slack.posts[-1].text
