from tests.stories import events, finish


def test_the_digest_prices_kept_snapshots_and_one_command_deletes_them(aws, cli):
    aws.deploy('training.keep_stopped = "1h"')
    failed, done = aws.host("training", tags={"Name": "crashed"}), aws.host("training")
    finish(failed, "failed")
    finish(done)
    aws.run(40)
    aws.wait(1440)
    aws.run(1500)
    aws.invoke("digest")
    text = aws.slack.posts[-1].text
    assert "up to $50.00 a month" in text
    assert (f"delete-snapshots {failed.id}" in text, f"delete-snapshots {done.id}" in text) == (True, False)
    assert cli("delete-snapshots", "crashed", stdin="n\n").refused("Nothing was deleted")
    assert len(aws.ec2.snapshots) == 4
    assert "Deleted snap-" in cli("delete-snapshots", "crashed", "--yes").out
    assert {one.volume for one in aws.ec2.snapshots.values()} == set(map(done.volume_id, done.volumes))
    assert events(aws, failed.id)[-1] == "snapshot-deleted"
    assert cli("delete-snapshots", failed.id, "--yes").refused("keeps no snapshots")


def test_the_snapshots_of_a_pending_termination_are_not_deleted(aws, cli):
    host = aws.host("training")
    finish(host)
    aws.run(22)
    assert cli("delete-snapshots", host.id, "--yes").refused("about to be terminated")
    assert len(aws.ec2.snapshots) == 2
