"""The first release runs the story's first minutes, and this one takes over.

format-1-story.jsonl has every write that the first release made in the story below, to its table and to AWS, with the
second at which it made it. Never regenerate it with a later release.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from botocore import xform_name

from gpu_warden.simulator.services.hosts.machine import TRAINING
from tests.kinds.endpoint.stories import CHAT, ours, owner_sets
from tests.stories import HOURS, events, finish, minutes, posted, stops, terminations, told, warnings

RECORDING = Path(__file__).with_name("format-1-story.jsonl")
DAY = 1440


def begin(aws):
    aws.deploy('training.keep_stopped = "1h"')
    aws.schedules = {"sweep": 5, "endpoints": 5}
    until_ten_past = {HOURS: "daily 08:00-10:10"}
    story = SimpleNamespace(
        idle=aws.host(busy_until=-100),
        succeeded=aws.host("training"),
        failed=aws.host("training"),
        spot=aws.host("training", spot="one-time"),
        served=aws.endpoint(count=3, tags=until_ten_past, demand=lambda _: 0),
        notebook=aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", {"gpu-warden": "dev"} | until_ten_past, aws.at(-60)),
    )
    finish(story.succeeded)
    finish(story.failed, "failed")
    finish(story.spot)
    owner_sets(aws, CHAT, 3, 8)
    return story


def upgraded_at(aws, minute):
    story = begin(aws)
    for write in map(json.loads, RECORDING.read_text().splitlines()):
        if write["second"] < minute * 60:
            aws.wait(write["second"] / 60)
            client = aws.session.client(write["service"])
            getattr(client, xform_name(write["operation"]))(**write["request"])
    aws.wait(minute)
    return story


@pytest.mark.parametrize("minute", [3, 13, 18])
def test_pending_warnings_keep_their_times_and_are_not_sent_again(aws, minute):
    story = upgraded_at(aws, minute)
    aws.run(40)
    for host in (story.idle, story.succeeded, story.failed):
        assert (warnings(aws, host), stops(aws, host)) == ([], [10])
    assert minutes(aws, [story.notebook["LastModifiedTime"]]) == [10]
    assert posted(aws, "lab", "stop-warning") == []


@pytest.mark.parametrize(("minute", "notices", "end"), [(3, [], 25), (13, [15], 35), (18, [20], 30)])
def test_a_pending_termination_goes_on_with_the_snapshots_that_it_has(aws, minute, notices, end):
    """The first release did not store when it warned a host that it has stopped, so that one gets a short notice."""
    story = upgraded_at(aws, minute)
    aws.run(40)
    assert told(aws, story.succeeded.id, "will be terminated in 10m") == notices
    assert terminations(aws, story.succeeded) == [end]
    assert events(aws, story.succeeded.id).count("snapshotted") == 1


def test_a_notice_that_the_first_release_gave_runs_its_full_day(aws):
    story = upgraded_at(aws, 18)
    aws.wait(DAY)
    aws.run(DAY + 40)
    assert told(aws, story.failed.id, "will be terminated") == []
    assert terminations(aws, story.failed) == [DAY + 25]


def test_a_change_of_type_calls_off_a_termination_that_the_first_release_began(aws):
    story = upgraded_at(aws, 18)
    aws.run(30)
    story.failed.type = "m5.large"
    aws.run(40)
    assert events(aws, story.failed.id)[-1] == "cancelled"


def test_a_pending_warning_still_gives_way_to_work(aws):
    story = upgraded_at(aws, 3)
    story.idle.work(TRAINING, aws.at(4))
    aws.run(30)
    assert events(aws, story.idle.id) == ["warned", "cancelled"]


def test_a_running_spot_host_is_not_terminated_on_the_first_releases_snapshots_after_a_break(aws):
    story = upgraded_at(aws, 13)
    aws.wait(3 * DAY)
    aws.run(3 * DAY + 40)
    assert warnings(aws, story.spot) == [3 * DAY]
    assert terminations(aws, story.spot) == [3 * DAY + 30]


@pytest.mark.parametrize("minute", [3, 18])
def test_a_managed_endpoint_is_taken_over_without_a_write_and_restored_later(aws, minute):
    story = upgraded_at(aws, minute)
    aws.run(40)
    assert [call for call in aws.calls.writes if call.caller and call.service == "application-autoscaling"] == []
    assert (aws.scaling.limits(CHAT), story.served.instances, told(aws, "endpoint/chat")) == ((0, 8), 0, [])
    story.served.tags.clear()
    aws.run(60)
    assert (aws.scaling.limits(CHAT), story.served.instances) == ((3, 8), 3)
    assert [name for name in ours(aws, CHAT) if "-idle-" not in name] == []


def test_a_change_of_type_before_the_first_sweep_of_this_release_calls_a_termination_off(aws):
    story = upgraded_at(aws, 18)
    story.failed.type = "m5.large"
    aws.run(30)
    aws.wait(DAY)
    aws.run(DAY + 60)
    assert story.failed.state == "stopped"
