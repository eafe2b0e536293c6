"""Each message about a stop says what was erased, and how to start again."""

import re

import pytest

from gpu_warden.core.tags import HOURS
from gpu_warden.operations.status.overview import status
from gpu_warden.simulator.services.hosts.machine import Inside
from tests.stories import DISPOSABLE, finish, once_before, pause, posts

CLOSING_SOON = {"gpu-warden": "dev", HOURS: "daily 08:00-10:10"}


def about_the_stop(aws):
    aws.schedules = {"sweep": 5, "endpoints": 5}
    aws.run(12)
    (message,) = (post.text for post in posts(aws, "", "stopped"))
    return message


@pytest.mark.parametrize("role", ["dev", "training"])
def test_a_host(aws, role):
    host = aws.host(role, busy_until=-100, tags=DISPOSABLE, inside=Inside(local_bytes=5000))
    message = about_the_stop(aws)
    assert "5 kB on its local disk was erased." in message
    assert f"To start it again: gpu-warden start {host.id}\n" in message


def test_a_host_with_hours_says_when_it_starts_by_itself_and_status_agrees(aws):
    aws.host(busy_until=-100, tags={HOURS: "daily 08:00-10:10"})
    assert "It will be started again at Wed 13 Jan 08:00 UTC." in about_the_stop(aws)
    assert [row.what_is_next for row in status(aws.as_a_person())] == ["start at Wed 13 Jan 08:00 UTC"]


def test_a_stop_that_is_told_after_the_opening_promises_no_later_start(aws):
    aws.host(busy_until=-100, tags={HOURS: "daily 10:12-18:00"})
    once_before(aws, "StopInstances", lambda: setattr(aws.calls, "crash_after_writes", 1))
    aws.run(30)
    assert "will be started" not in about_the_stop(aws)


def test_status_names_no_action_that_a_pause_would_prevent(aws):
    aws.host(busy_until=-100, tags={HOURS: "daily 08:00-10:10"})
    aws.run(20)
    pause(aws, True)
    assert [row.what_is_next for row in status(aws.as_a_person())] == ["Wed 13 Jan 08:00 UTC"]


def test_a_finished_host_also_says_that_it_will_be_terminated(aws):
    host = aws.host("training", busy_until=-20)
    finish(host)
    message = about_the_stop(aws)
    assert ("It is terminated once its snapshots" in message, "gpu-warden start" in message) == (True, True)


@pytest.mark.parametrize("traits", [{"instance_type": "p3.2xlarge"}, {"inside": Inside()}], ids=["none", "empty"])
def test_no_disk_is_said_to_be_erased_if_it_held_nothing(aws, traits):
    aws.host(busy_until=-100, **traits)
    assert "erased" not in about_the_stop(aws)


def test_a_termination_that_is_told_late_does_not_guess_at_a_local_disk(aws):
    finish(aws.host("training", "p3.2xlarge", busy_until=-20))
    once_before(aws, "TerminateInstances", lambda: setattr(aws.calls, "crash_after_writes", 1))
    aws.run(60)
    (message,) = (post.text for post in aws.slack.posts if "was terminated" in post.text)
    assert "erased" not in message


def test_a_notebook_instance(aws):
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", CLOSING_SOON, aws.at(-60))
    message = about_the_stop(aws)
    assert "Files outside /home/ec2-user/SageMaker are erased." in message
    assert "aws sagemaker start-notebook-instance --notebook-instance-name lab --region us-east-1" in message


def test_a_studio_app(aws):
    aws.sagemaker.add_app("lab", "ml.g5.xlarge", CLOSING_SOON, aws.at(-60))
    message = about_the_stop(aws)
    assert ("are erased" in message, "open its space in SageMaker Studio" in message) == (True, True)


def test_under_a_webhook_no_message_offers_what_only_the_app_has(aws):
    aws.host(busy_until=-100)
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", CLOSING_SOON, aws.at(-60))
    aws.schedules = {"sweep": 5, "endpoints": 5}
    aws.run(12)
    assert len(aws.slack.posts) == 4
    assert not re.search(r"click|button|/gpu-warden ", str([post.body for post in aws.slack.posts]), re.IGNORECASE)
