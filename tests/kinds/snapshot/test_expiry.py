import pytest

from gpu_warden.clock import now
from gpu_warden.core.control import Control
from gpu_warden.store.control import write_control
from tests.stories import events, finish, once_before, store

EXPIRED = 14 * 1440 + 120


@pytest.fixture
def host(aws):
    """It has one snapshot, whose date has come."""
    host = aws.host("training", volumes={"/dev/xvda": True})
    finish(host)
    aws.run(30)
    aws.wait(EXPIRED)
    assert len(aws.ec2.snapshots) == 1
    return host


def sweep_later(aws):
    aws.wait(EXPIRED + 5)
    aws.invoke("sweep")


def pause_hosts(aws, paused=True):
    write_control(aws.deployment.table, Control(only={"host": Control(paused=paused, by="A test", at=now())}))


def test_a_deletion_leaves_a_history_entry_but_no_record_and_no_message(aws, host):
    posts = len(aws.slack.posts)
    aws.invoke("sweep")
    assert not aws.ec2.snapshots
    assert events(aws, host.id)[-1] == "snapshot-deleted"
    assert not list(aws.deployment.table.query("snapshot"))
    assert len(aws.slack.posts) == posts


def test_a_pause_of_hosts_holds_it_until_the_pause_ends(aws, host):
    pause_hosts(aws)
    aws.invoke("sweep")
    assert aws.ec2.snapshots
    pause_hosts(aws, paused=False)
    sweep_later(aws)
    assert not aws.ec2.snapshots


def test_a_pause_that_comes_after_the_decision_holds_it_too(aws, host):
    def before_the_intent(call):
        if call.operation == "PutItem" and call.request["Item"]["pk"]["S"] == "snapshot":
            pause_hosts(aws)

    aws.calls.before.append(before_the_intent)
    aws.invoke("sweep")
    assert aws.ec2.snapshots


def test_the_run_after_a_crash_writes_the_history_once(aws, host):
    once_before(aws, "DeleteSnapshot", lambda: setattr(aws.calls, "crash_after_writes", 1))
    aws.invoke("sweep")
    assert not aws.ec2.snapshots
    assert "snapshot-deleted" not in events(aws, host.id)
    sweep_later(aws)
    assert events(aws, host.id).count("snapshot-deleted") == 1
    assert not list(aws.deployment.table.query("snapshot"))


@pytest.mark.with_failures
def test_a_refusal_counts_as_a_failure_and_sends_no_message(aws, host):
    posts = len(aws.slack.posts)
    aws.calls.refuse("DeleteSnapshot", "UnauthorizedOperation")
    aws.invoke("sweep")
    assert aws.metrics["Failures"] == 1
    assert len(aws.slack.posts) == posts
    assert "snapshot-deleted" not in events(aws, host.id)


def test_one_that_an_image_needs_stays_in_silence(aws, host):
    aws.calls.refuse("DeleteSnapshot", "InvalidSnapshot.InUse")
    aws.invoke("sweep")
    assert "snapshot-deleted" not in events(aws, host.id)
    assert not list(aws.deployment.table.query("snapshot"))


@pytest.mark.with_failures
def test_a_host_whose_record_is_damaged_keeps_its_snapshots(aws, host):
    store(aws, "host", host.id, "{}")
    aws.invoke("sweep")
    assert aws.ec2.snapshots
