"""`run` as a real process, on a host that may be interrupted."""

from threading import Event
from types import SimpleNamespace

import pytest
from boto3.s3 import transfer

from gpu_warden.cli.host import saving
from tests.cli.host.saves import RUN, SAVE, WAIT, published, rounds, write
from tests.programs import running, until

pytestmark = pytest.mark.usefixtures("out")


def test_at_the_notice_the_hook_runs_and_files_go_while_the_command_lives_on_unsignalled(on_ec2, out):
    write(out / "old", "1")
    job = f"trap 'touch signalled' TERM INT HUP USR1 USR2; echo $$ > job; {WAIT}"
    hook = "echo $GPU_WARDEN_PID > out/new"
    with running([*RUN, *SAVE, "--on-interruption", hook, "--", "sh", "-c", job]) as process:
        until((out.parent / "job").exists)
        assert on_ec2.puts == []
        on_ec2.announce_interruption()
        until(lambda: rounds(on_ec2.s3) == [{"old": b"1", "new": (out.parent / "job").read_bytes()}])
        (out.parent / "go").touch()
        assert process.wait(30) == 0
    assert (on_ec2.markers, (out.parent / "signalled").exists()) == (["running", "failed"], False)


def test_the_newest_files_go_first(on_ec2, out):
    for number in range(40):
        write(out / f"{number:02}", "x", seconds_ago=100 + number)
    arrived = []
    go_on = Event()

    def hold(method, path, body):
        if method == "PUT" and not path.endswith("json"):
            arrived.append(int(path[-2:]))
            go_on.wait(60)
        return body

    on_ec2.meddle = hold
    on_ec2.announce_interruption()
    with running([*RUN, *SAVE, "--", "sh", "-c", WAIT]):
        until(lambda: len(arrived) >= 10)
        assert sorted(arrived) == list(range(10))
        go_on.set()
        until(lambda: rounds(on_ec2.s3))
    assert len(arrived) == 40


def test_a_command_that_ends_well_just_after_the_notice_has_not_succeeded(on_ec2, out):
    with running([*RUN, "--", "sh", "-c", f"sleep 0.5; touch job; {WAIT}"]) as process:
        until((out.parent / "job").exists)
        on_ec2.announce_interruption()
        (out.parent / "go").touch()
        assert (process.wait(30), on_ec2.markers) == (0, ["running", "failed"])


def test_it_saves_what_changed_as_it_goes_beside_a_log_that_never_rests(on_ec2, out):
    write(out / "config", "a")
    write(out / "last", "1")
    job = "until [ -e go ]; do echo x >> out/train.log; sleep 0.1; done"

    def last_round():
        return {name: body[:1] for files in rounds(on_ec2.s3)[-1:] for name, body in files.items()}

    with running(
        [*RUN, *SAVE, "--save", "later=s3://saved/later", "--save-every", "1s", "--", "sh", "-c", job]
    ) as process:
        until(lambda: last_round() == {"config": b"a", "last": b"1", "train.log": b"x"})
        write(out / "last", "2")
        until(lambda: last_round() == {"config": b"a", "last": b"2", "train.log": b"x"})
        write(out.parent / "later/result", "r")
        assert sum(path.endswith("/config") for path in on_ec2.puts) == 1
        (out.parent / "go").touch()
        assert (process.wait(30), on_ec2.markers) == (0, ["running", "succeeded"])
    assert published(on_ec2.s3).keys() == {"run/config", "run/last", "run/train.log", "later/result"}


def test_a_file_that_is_rewritten_during_its_upload_is_in_no_whole_round(on_ec2, out):
    aborted = Event()

    def rewrite(method, path, body):
        if method == "DELETE":
            aborted.set()
        if path.endswith("uploads"):
            write(out / "last", "y" * 20_000_000, seconds_ago=0)
        return body

    write(out / "last", "x" * 110_000_000)  # more than boto3 reads ahead
    on_ec2.meddle = rewrite
    with running([*RUN, *SAVE, "--save-every", "1s", "--", "sh", "-c", WAIT]):
        assert aborted.wait(60)
        assert rounds(on_ec2.s3) == []


def test_the_native_client_which_would_miss_such_a_rewrite_is_not_used_on_large_hosts(monkeypatch):
    on_a_p5 = SimpleNamespace(s3=SimpleNamespace(is_optimized_for_system=lambda: True), __version__="9.9.9")
    monkeypatch.setattr(transfer, "awscrt", on_a_p5, raising=False)
    monkeypatch.setattr(transfer, "HAS_CRT", True)
    assert transfer._should_use_crt(transfer.TransferConfig())
    assert not transfer._should_use_crt(saving._READS_IN_PYTHON)


def test_a_job_whose_last_save_cannot_be_fetched_does_not_begin(on_ec2, cli, out):
    on_ec2.meddle = lambda method, path, body: (403, "AccessDenied")
    assert cli("run", *SAVE, "--resume", "touch", "ran").refused("AccessDenied")
    assert cli("run", "--resume", "touch", "ran").refused("need a --save")
    assert cli("run", *SAVE, "--save-every", "10", "touch", "ran").refused("no unit")
    assert cli("run", *SAVE, "--save", "x=s3://saved/run/x", "--resume", "touch", "ran").refused("inside another")
    assert not (out.parent / "ran").exists()


@pytest.mark.parametrize("hook", ["SIGUSR1", " term", "kill -USR1 ", "kill -s TERM", "kill -10", "kill "])
def test_a_hook_that_is_only_a_signal_is_refused_before_the_job(on_ec2, cli, out, hook):
    assert cli("run", "--on-interruption", hook, "touch", "ran").refused("single quotes")
    assert not (out.parent / "ran").exists()


def test_a_misspelt_folder_is_named_once_while_the_job_runs(on_ec2, out):
    errors = out.parent / "errors"
    command = [*RUN, *SAVE, "--save", "ouy=s3://saved/b", "--save-every", "1s", "--", "sh", "-c", WAIT]
    with errors.open("w") as stream, running(command, stderr=stream):
        until(lambda: "ouy does not exist yet" in errors.read_text())
        write(out / "a", "1")
        until(lambda: on_ec2.puts)
    assert errors.read_text().count("does not exist yet") == 1


def test_finish_does_not_mark_an_interrupted_host_as_succeeded(on_ec2, cli):
    on_ec2.announce_interruption()
    assert ("Spot interruption" in cli("finish", "succeeded").err, on_ec2.markers) == (True, ["failed"])


def test_credentials_that_were_renewed_during_the_job_are_used(on_ec2, out, monkeypatch):
    def renew(key):
        (out.parent / "keys").write_text(f"[job]\naws_access_key_id = {key}\naws_secret_access_key = x\n")

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(out.parent / "keys"))
    renew("OLD")
    write(out / "a", "1")
    with running([*RUN, *SAVE, "--profile", "job", "--save-every", "1s", "--", "sh", "-c", WAIT]) as process:
        until(lambda: rounds(on_ec2.s3))
        renew("NEW")
        write(out / "a", "2")
        (out.parent / "go").touch()
        assert (process.wait(30), list(dict.fromkeys(on_ec2.signers))) == (0, ["OLD", "NEW"])
