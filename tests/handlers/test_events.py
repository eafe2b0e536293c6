"""Each file in events/ is named after its handler. Slack's are signed with the secret "sample"."""

import json
from pathlib import Path
from urllib.parse import quote_plus

import pytest
from slack_sdk.signature import SignatureVerifier

from gpu_warden.clock import now
from gpu_warden.demo.nightly import batch_job, training_job
from gpu_warden.simulator.services.directory import Identity
from gpu_warden.store.usage import read_days
from tests.stories import HOURS, finish, notices_in, starts, stops, terminations, warnings

EVENTS = Path(__file__).parents[2] / "events"
SAMPLES = sorted(set(EVENTS.glob("*.json")) - {EVENTS / "digest.usage.json"})  # that one says nothing
EFFECTS = {
    "sweep": "stop-warning",
    "react": "stop-warning",
    "react.slack-hand-off": "is snoozed until",
    "react.hub": "is snoozed until",
    "hub": "In 1 of 1 stack",
    "hub.slack-hand-off": "is snoozed until",
    "endpoints": "Chat is now managed",
    "jobs": "fit runs out of memory",
    "clusters": "EKS has no cluster called typo",
    "digest": "1 GPU host running",
    "slack": "is snoozed until",
    "cleanup": "SUCCESS",
}


def aimed_at(aws, host, sample):
    """With the simulated host's id, answers sent to loopback, and Slack's signature made anew."""
    text = sample.read_text().replace("i-0123456789abcdef0", host.id)
    event = json.loads(
        text.replace(quote_plus("https://hooks.slack.com/actions"), quote_plus(f"{aws.slack.url}/response"))
    )
    if "ResponseURL" in event:
        event["ResponseURL"] = f"{aws.slack.url}/response"
    if body := event.get("body") or event.get("detail", {}).get("body"):
        signature = SignatureVerifier("sample").generate_signature(timestamp=f"{now().timestamp():.0f}", body=body)
        event.get("headers", {})["x-slack-signature"] = event.get("detail", {})["signature"] = signature
    return event


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_each_sample_event_has_its_effect(aws, sample):
    aws.connect_slack(json.dumps({"bot_token": "xoxb-sample", "channel": "C0", "signing_secret": "sample"}))
    host, handler = aws.host(busy_until=-100), sample.stem.partition(".")[0]
    aws.endpoint("Chat")
    training_job(aws, "fit", (aws.at(-100), aws.at(-50), False))
    batch_job(aws, "fit", [(aws.at(-100), aws.at(-50), False)], jobId="4b0f6a0e-52d1-4c0e-9f67-0d8a1c2b3e4f")
    if handler == "hub":
        aws.calls.stand_ins["sts"] = Identity(aws.account_id)
        aws.deploy(
            'stack = { hub = "own", targets = [{ name = "own", account = "123456789012", region = "us-east-1" }] }'
        )
    if handler == "clusters":  # it speaks once a link has been broken for a while
        aws.deploy('cluster = [{ name = "typo" }]')
        aws.invoke(handler)
        aws.wait(15)
    answer = aws.invoke(handler, aimed_at(aws, host, sample))
    aws.deliver()
    heard = [post.body for post in aws.slack.posts + aws.slack.replies]
    heard += [notice.code for post in aws.slack.posts for notice in notices_in(aws, post)]
    assert EFFECTS.get(sample.stem, EFFECTS[handler]) in repr(answer if sample.stem.endswith(".hub") else heard)


@pytest.mark.parametrize("handler", ["react", "endpoints", "jobs", "cleanup", "slack", "hub"])
def test_a_malformed_or_irrelevant_event_is_logged_and_changes_nothing(aws, handler):
    aws.host(busy_until=-100)
    aws.endpoint()
    junk = [
        "text",
        [1],
        {"source": "aws.s3", "detail": {}},
        {"source": "aws.ec2", "detail": {"instance-id": ["*"]}},
        {"source": "aws.tag", "resources": [None]},
        {"source": "aws.cloudwatch", "detail": {"alarmName": "disk-full", "configuration": 3}},
        {"source": "aws.sagemaker", "detail": {"EndpointName": "../x", "TrainingJobName": 7}},
    ]
    for event in junk:
        aws.invoke(handler, event)
    assert not any(caller for caller, _, _ in aws.calls.counts)
    assert aws.logs.getvalue().count('"level":"WARNING"') == len(junk)


def test_events_alone_take_hosts_through_every_step(aws):
    done = aws.host("training", spot="persistent")
    office = aws.host(tags={HOURS: "daily 11:30-09:00"}, busy_until=-100)
    finish(done)
    for minute in range(0, 100, 5):
        aws.wait(minute)
        for host in (done, office):
            aws.invoke("react", {"source": "aws.ec2", "detail": {"instance-id": host.id, "state": "forged"}})
    assert (warnings(aws, done), terminations(aws, done)) == ([0], [25])
    assert (stops(aws, office), starts(aws, office)) == ([10], [90])
    assert (len(aws.ec2.machines), list(aws.cloudwatch.alarms)) == (2, [f"gpu-warden-idle-{office.id}"])


def test_a_warned_host_that_its_owner_terminates_leaves_no_alarm_or_record(aws):
    host = aws.host(busy_until=-100)
    event = {"source": "aws.ec2", "detail": {"instance-id": host.id}}
    aws.invoke("react", event)
    assert aws.records("host").get(host.id).state.warned
    host.become("terminated", now())
    aws.invoke("react", event)
    assert (aws.records("host").get(host.id), aws.cloudwatch.alarms) == (None, {})


def test_the_hourly_event_records_the_days_that_are_over_and_posts_nothing(aws):
    aws.host(None)
    aws.invoke("sweep")
    aws.wait(1440)
    aws.invoke("digest", json.loads((EVENTS / "digest.usage.json").read_text()))
    assert (list(read_days(aws.deployment.table)), aws.slack.posts) == ([aws.start.date()], [])
