import pytest

from gpu_warden.clock import now
from gpu_warden.simulator.services.base import Refused
from gpu_warden.simulator.services.hosts.machine import Inside
from tests.stories import events, finish, pause, starts, terminations


@pytest.fixture
def box(aws):
    host = aws.host(busy_until=-100, tags={"Name": "My-Box"}, more={"PublicIpAddress": "203.0.113.7"})
    aws.run(15)
    return host


def test_it_starts_a_host_by_name_and_prints_its_address_with_no_right_but_to_ec2(aws, cli, box):
    aws.calls.refuse("GetItem", "AccessDeniedException")
    done = cli("start", " my-box ")
    assert (done.status, box.state, "My-Box is running at 203.0.113.7 (public) and 10.0.0." in done.out) == (
        0,
        "running",
        True,
    )
    assert "cannot tell" in done.err
    assert (cli("start", box.id).out, aws.calls.count("StartInstances")) == (done.out, 1)


def test_it_tries_again_while_capacity_is_short_and_says_so_once(aws, cli, box):
    aws.ec2.sold_out = True
    assert "still stopped after 2m" in cli("start", "my-box", "--wait", "2m").err
    aws.calls.before.append(lambda call: setattr(aws.ec2, "sold_out", now() < aws.at(25)))
    done = cli("start", "my-box")
    assert (done.status, starts(aws, box), done.err.count("Trying again")) == (0, [25], 1)


def test_it_waits_for_a_host_that_is_still_stopping(aws, cli, box):
    box.state = "stopping"
    aws.calls.before.append(
        lambda call: box.state == "stopping" and now() > aws.at(17) and setattr(box, "state", "stopped")
    )
    assert (cli("start", "my-box").status, starts(aws, box)) == (0, [17])


def test_a_start_that_is_denied_or_falls_back_is_not_repeated(aws, cli, box):
    box.falls_back = True
    assert ("InvalidKMSKey" in cli("start", "my-box").err, aws.calls.count("StartInstances")) == (True, 1)
    aws.calls.refuse("StartInstances", "UnauthorizedOperation")
    done = cli("start", "my-box")
    assert (done.status, "UnauthorizedOperation" in done.err, aws.calls.count("StartInstances")) == (1, True, 2)


def test_it_starts_nothing_that_is_unclear_or_has_not_opted_in(aws, cli, box):
    aws.host(None, tags={"Name": "database"}).become("stopped", now())
    assert cli("start", "database").refused("has not opted in")
    assert cli("start", "my-bix").refused("did you mean My-Box")
    aws.host(tags={"Name": "my-box"})
    assert cli("start", "my-box").refused("could mean")
    assert (cli("start").status, cli("start", box.id, "--stopped-since", "2h").status) == (2, 2)
    assert aws.calls.count("StartInstances") == 0


def test_a_batch_is_shown_first_and_holds_only_our_recent_stops_even_during_a_pause(aws, cli, box):
    recent = aws.host(busy_until=100, tags={"Name": "recent"})
    failed = aws.host("training", busy_until=150)
    done = aws.host("training", busy_until=150, tags={"Name": "done"})
    by_hand = aws.host(busy_until=100)
    aws.run(150)
    finish(failed, "failed")
    finish(done)
    by_hand.become("stopped", now())
    aws.run(200)
    pause(aws)
    declined = cli("start", "--stopped-since", "2h", stdin="n\n")
    assert (declined.status, recent.id in declined.out, aws.calls.count("StartInstances")) == (1, True, 0)
    assert f"gpu-warden restore {done.id}" in declined.err
    assert cli("start", "--stopped-since", "2h", stdin="y\n").status == 0
    assert [host.state for host in (box, recent, failed, by_hand)] == ["stopped", "running", "running", "stopped"]
    assert events(aws, recent.id)[-1] == "asked"
    assert "Nothing that" in cli("start", "--stopped-since", "2h").out


def test_in_a_batch_one_refusal_holds_up_no_other_and_still_calls_its_termination_off(aws, cli):
    aws.deploy('training.keep_stopped = "1h"')
    scarce = aws.host("training", busy_until=-40)
    other = aws.host(busy_until=-100)
    aws.run(15)

    def sold_out(call):
        if call.operation == "StartInstances" and call.request["InstanceIds"] == [scarce.id]:
            raise Refused("InsufficientInstanceCapacity")

    aws.calls.before.append(sold_out)
    assert (cli("start", "--stopped-since", "1h", "--yes").status, starts(aws, other)) == (1, [15])
    aws.wait(1500)
    aws.run(1530)
    assert (terminations(aws, scarce), aws.ec2.snapshots) == ([], {})


def test_restore_on_a_host_that_is_only_stopped_says_so(aws, cli, box):
    for name in ("my-box", box.id):
        assert cli("restore", name).refused(
            f"only stopped, so it needs no restoring. To start it: gpu-warden start {box.id}"
        )


@pytest.mark.parametrize(("command", "more"), [("start", []), ("ssh-proxy", ["22", "--via", "direct"])])
def test_a_start_that_finds_no_capacity_still_calls_a_termination_off(aws, cli, command, more):
    aws.deploy('training.keep_stopped = "1h"')
    host = aws.host("training", busy_until=-40)
    aws.run(40)
    aws.ec2.sold_out = True
    done = cli(command, host.id, *more)
    assert (done.status, "InsufficientInstanceCapacity" in done.err) == (1, True)
    aws.wait(1460)
    aws.run(1490)
    assert terminations(aws, host) == []


@pytest.fixture
def saved(aws):
    """It is stopped at minute 35."""
    host = aws.host(busy_until=-100, tags={"Name": "saved"}, inside=Inside(local_bytes=10**9))
    aws.run(40)
    assert host.state == "stopped"
    return host


@pytest.mark.parametrize("arguments", [["saved"], ["--stopped-since", "1h", "--yes"]])
def test_it_waits_until_the_files_are_back_and_shows_how_far_they_are(aws, cli, saved, monkeypatch, arguments):
    shown = []
    monkeypatch.setattr(
        "gpu_warden.cli.render.progress.Progress.show_percent", lambda _, percent: shown.append(percent)
    )
    saved.inside.kept_both = "Where a name was taken, both were kept."
    done = cli("start", *arguments)
    assert done.status == 0
    assert "saved: The files of its local disk (1 GB) are back, as copied at" in done.out
    assert "Where a name was taken" in done.out
    assert saved.inside.local_bytes == 10**9
    assert shown == sorted(shown)
    assert len(set(shown)) > 10


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda host: setattr(host.inside, "restore_error", "no local disk is mounted"), "no local disk is mounted"),
        (lambda host: host.inside.copies.clear(), "no note of that copy"),
        (lambda host: setattr(host, "inside", None), "cannot reach it"),
        (lambda host: host.tags.update({"gpu-warden": "watch"}), "tagged dev or training"),
    ],
)
def test_it_fails_if_the_files_do_not_come_back(aws, cli, saved, change, words):
    change(saved)
    done = cli("start", "saved")
    assert done.status == 1
    assert "is running" in done.out
    assert words in done.err
    assert "restore-local" in done.err


def test_a_terminated_hosts_files_come_back_with_restore(aws, cli):
    host = aws.host("training", tags={"Name": "run-7"}, inside=Inside(local_bytes=10**9))
    finish(host)
    aws.run(90)
    assert "come back by themselves" in cli("restore", "run-7").out
    *_, heir = aws.ec2.machines.values()
    aws.run(97)
    assert cli("start", heir.id).status == 0
    assert heir.inside.local_bytes == 10**9
