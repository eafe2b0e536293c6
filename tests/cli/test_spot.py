"""`run` as a real process, on a host that may be interrupted."""

import os
import subprocess
import time
from threading import Event
from types import SimpleNamespace

import boto3
import pytest
from boto3.s3 import transfer

from gpu_warden.aws import uploads
from gpu_warden.aws.clients import Clients
from gpu_warden.aws.results import parse_upload
from tests.programs import BIN, running, until

RUN = [BIN / "gpu-warden", "run"]
SAVE = ["--save", "out=s3://saved/run"]
WAIT = "until [ -e go ]; do sleep 0.1; done"


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def write(path, text, seconds_ago=60):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (time.time() - seconds_ago,) * 2)


def saved(on_ec2):
    listed = on_ec2.s3.list_objects_v2(Bucket="saved").get("Contents", [])
    return {one["Key"]: on_ec2.s3.get_object(Bucket="saved", Key=one["Key"])["Body"].read() for one in listed}


def test_at_the_notice_the_hook_runs_and_files_go_while_the_command_lives_on_unsignalled(on_ec2, out):
    write(out / "old", "1")
    job = f"trap 'touch signalled' TERM INT HUP USR1 USR2; echo $$ > job; {WAIT}"
    hook = "echo $GPU_WARDEN_PID > out/new"
    with running([*RUN, *SAVE, "--on-interruption", hook, "--", "sh", "-c", job]) as process:
        until((out.parent / "job").exists)
        assert saved(on_ec2) == {}
        on_ec2.announce_interruption()
        until(lambda: saved(on_ec2) == {"run/old": b"1", "run/new": (out.parent / "job").read_bytes()})
        (out.parent / "go").touch()
        assert process.wait(30) == 0
    assert (on_ec2.markers, (out.parent / "signalled").exists(), len(on_ec2.puts)) == (["running", "failed"], False, 2)


def test_the_newest_files_of_all_folders_go_first(on_ec2, out):
    for number in range(40):
        write(out.parent / ("out", "logs")[number % 2] / f"{number:02}", "x", seconds_ago=100 + number)
    arrived = []
    go_on = Event()
    on_ec2.meddle = lambda method, path, body: arrived.append(int(path[-2:])) or (go_on.wait(60) and body)
    on_ec2.announce_interruption()
    with running([*RUN, *SAVE, "--save", "logs=s3://saved/logs", "--", "sh", "-c", WAIT]):
        until(lambda: len(arrived) >= 10)
        assert sorted(arrived) == list(range(10))
        go_on.set()
        until(lambda: len(on_ec2.puts) == 40)


def test_a_command_that_ends_well_just_after_the_notice_has_not_succeeded(on_ec2, out):
    with running([*RUN, "--", "sh", "-c", f"sleep 0.5; touch job; {WAIT}"]) as process:
        until((out.parent / "job").exists)
        on_ec2.announce_interruption()
        (out.parent / "go").touch()
        assert (process.wait(30), on_ec2.markers) == (0, ["running", "failed"])


def test_it_saves_what_changed_as_it_goes_but_nothing_that_is_still_written(on_ec2, out):
    write(out / "config", "a")
    write(out / "last", "1")
    job = "until [ -e go ]; do echo x >> out/growing; sleep 0.1; done"
    with running(
        [*RUN, *SAVE, "--save", "later=s3://saved/later", "--save-every", "1s", "--", "sh", "-c", job]
    ) as process:
        until(lambda: saved(on_ec2) == {"run/config": b"a", "run/last": b"1"})
        write(out / "last", "2")
        until(lambda: saved(on_ec2) == {"run/config": b"a", "run/last": b"2"})
        write(out.parent / "later/result", "r")
        (out.parent / "go").touch()
        assert (process.wait(30), on_ec2.markers) == (0, ["running", "succeeded"])
    assert (on_ec2.puts.count("/saved/run/config"), len(saved(on_ec2))) == (1, 4)


def test_a_file_that_is_rewritten_during_its_upload_leaves_its_last_whole_copy(on_ec2, out):
    on_ec2.s3.put_object(Bucket="saved", Key="run/last", Body=b"whole")
    write(out / "last", "x" * 20_000_000)
    aborted = Event()

    def rewrite(method, path, body):
        if method == "DELETE":
            aborted.set()
        write(out / "last", "half", seconds_ago=0)
        return body

    on_ec2.meddle = rewrite
    with running([*RUN, *SAVE, "--save-every", "1s", "--", "sh", "-c", WAIT]):
        assert aborted.wait(60)
        assert saved(on_ec2) == {"run/last": b"whole"}


def test_the_native_client_which_would_miss_such_a_rewrite_is_not_used_on_large_hosts(monkeypatch):
    on_a_p5 = SimpleNamespace(s3=SimpleNamespace(is_optimized_for_system=lambda: True), __version__="9.9.9")
    monkeypatch.setattr(transfer, "awscrt", on_a_p5, raising=False)
    monkeypatch.setattr(transfer, "HAS_CRT", True)
    assert transfer._should_use_crt(transfer.TransferConfig())
    assert not transfer._should_use_crt(uploads._READS_IN_PYTHON)


def test_resume_brings_back_files_and_their_times_and_keeps_what_is_newer_here(on_ec2, out):
    for name, seconds_ago in {"out/a": 300, "out/deep/b": 200, "out/mine": 100, "log": 100}.items():
        write(out.parent / name, name, seconds_ago)
    saves = [*SAVE, "--save", "log=s3://saved/logs", "--resume"]
    first = subprocess.run([*RUN, *saves, "true"], capture_output=True, text=True)
    assert (first.returncode, "Fetched 0 files" in first.stderr) == (0, True)
    modified = (out / "deep/b").stat().st_mtime_ns
    subprocess.run(["rm", "-r", "out/deep", "log"], check=True)
    write(out / "a", "from an old image", seconds_ago=9999)
    write(out / "mine", "newer", seconds_ago=5)
    on_ec2.puts.clear()
    done = subprocess.run([*RUN, *saves, "cat", "out/a", "out/deep/b", "out/mine", "log"], capture_output=True)
    assert (done.stdout, (out / "deep/b").stat().st_mtime_ns) == (b"out/aout/deep/bnewerlog", modified)
    assert (on_ec2.puts, (out / "log").exists()) == (["/saved/run/mine"], False)


def test_a_link_to_the_latest_checkpoint_comes_back_as_a_link_and_one_to_elsewhere_as_its_files(on_ec2, out):
    write(out.parent / "data/vocabulary", "words")
    (out / "data").symlink_to(out.parent / "data")
    for step, seconds_ago in {"step 9": 200, "step \N{SNOWMAN}": 100}.items():
        write(out / step / f"weights of {step}", step, seconds_ago)
        subprocess.run([*RUN, *SAVE, "--", "ln", "-sfn", step, "out/latest"], check=True)
    subprocess.run(["rm", "-r", "out", "data"], check=True)
    subprocess.run([*RUN, *SAVE, "--resume", "true"], check=True)
    assert (str((out / "latest").readlink()), len(list((out / "latest").iterdir()))) == ("step \N{SNOWMAN}", 1)
    assert (out / "data/vocabulary").read_text() == "words"


def test_a_checkpoint_that_got_out_only_through_its_link_is_resumed_and_an_old_link_is_moved(on_ec2, out):
    write(out / "step-2/model", "2", seconds_ago=100)
    subprocess.run([*RUN, *SAVE, "--", "ln", "-s", "step-2", "out/latest"], check=True)
    on_ec2.s3.delete_object(Bucket="saved", Key="run/step-2/model")
    subprocess.run(["rm", "-r", "out/step-2", "out/latest"], check=True)
    write(out / "step-1/model", "1", seconds_ago=200)
    (out / "latest").symlink_to("step-1")
    os.utime(out / "latest", (time.time() - 200,) * 2, follow_symlinks=False)
    subprocess.run([*RUN, *SAVE, "--resume", "true"], check=True)
    assert saved(on_ec2) == {"run/latest/model": b"2", "run/step-1/model": b"1", "run/step-2/model": b"2"}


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


@pytest.mark.parametrize("kill", ["kill -KILL $$", "sh -c 'kill -KILL $$'; exit $?"], ids=["itself", "under a wrapper"])
def test_what_a_killed_command_was_writing_replaces_nothing_and_is_not_resumed(on_ec2, out, kill):
    on_ec2.s3.put_object(Bucket="saved", Key="run/last", Body=b"whole")
    on_ec2.announce_interruption()
    done = subprocess.run([*RUN, *SAVE, "--", "sh", "-c", f"printf half > out/last; {kill}"])
    assert (done.returncode, saved(on_ec2)) == (137, {"run/last": b"whole", "run/last.partial": b"half"})
    (out / "last").unlink()
    subprocess.run([*RUN, *SAVE, "--resume", "true"], check=True)
    assert {one.name: one.read_text() for one in out.iterdir()} == {"last": "whole"}


def test_a_second_try_on_the_same_disk_gets_the_whole_copy_back_and_hears_of_the_other(on_ec2, out):
    write(out / "last", "whole")
    subprocess.run([*RUN, *SAVE, "true"], check=True)
    subprocess.run([*RUN, *SAVE, "--resume", "--", "sh", "-c", "printf half > out/last; kill -KILL $$"])
    done = subprocess.run([*RUN, *SAVE, "--resume", "cat", "out/last"], capture_output=True, text=True)
    assert (done.stdout, "s3://saved/run/last.partial is newer" in done.stderr) == ("whole", True)
    (aside,) = out.glob("last.partial-*")
    assert aside.read_text() == "half"
    assert saved(on_ec2) == {"run/last": b"whole", "run/last.partial": b"half", f"run/{aside.name}": b"half"}


@pytest.mark.parametrize(
    ("job", "status", "in_s3"),
    [
        ("printf new > out/next; sleep 0.1; mv out/next out/last; kill -TERM $$", 143, {"run/last": b"new"}),
        ("printf new > out/last; exit 143", 143, {"run/last": b"new"}),
        ("printf new > out/last; exit 255", 255, {"run/last": b"new"}),
        ("printf new > out/last; sleep 0.1; ln out/last snapshot; kill -KILL $$", 137, {"run/last.partial": b"new"}),
        ("touch out/last; sleep 0.1; chmod 600 out/last; kill -KILL $$", 137, {"run/last.partial": b""}),
    ],
)
def test_a_new_checkpoint_is_whole_if_it_was_renamed_or_the_command_ended_by_itself(on_ec2, job, status, in_s3):
    done = subprocess.run([*RUN, *SAVE, "--resume", "--", "sh", "-c", job])
    assert (done.returncode, saved(on_ec2)) == (status, in_s3)


def test_in_a_hurry_a_new_file_passes_an_old_one_that_is_under_way(on_ec2, out, monkeypatch):
    monkeypatch.setattr(uploads, "RESCAN_SECONDS", 0)
    write(out / "old", "x" * 110_000_000, seconds_ago=100)  # more than boto3 reads ahead
    seen = []
    on_ec2.meddle = lambda method, path, body: (
        seen.append(path) or (path.endswith("uploads") and write(out / "new", "n")) or body
    )
    hurried_uploader().send_finished()
    assert "/saved/run/new" in seen[:13]  # before the last of the old one's 14 parts
    assert saved(on_ec2).keys() == {"run/old", "run/new"}


def test_in_a_hurry_an_old_file_never_replaces_the_new_one_that_took_its_name(on_ec2, out, monkeypatch):
    monkeypatch.setattr(uploads, "RESCAN_SECONDS", 0)
    write(out / "last", "x" * 110_000_000, seconds_ago=100)
    write(out.parent / "next", "new")

    def replace_it(method, path, body):
        if path.endswith("uploads"):
            (out.parent / "next").rename(out / "last")
        return body

    on_ec2.meddle = replace_it
    hurried_uploader().send_finished()
    assert {key: content[:3] for key, content in saved(on_ec2).items()} == {"run/last": b"new"}


def test_in_a_hurry_a_log_that_never_rests_is_saved_as_it_is(on_ec2, out, monkeypatch):
    monkeypatch.setattr(uploads, "NEVER_SETTLES_SECONDS", -1)
    monkeypatch.setattr(uploads, "SETTLE_SECONDS", 600)
    write(out / "log", "row")
    hurried_uploader().send_finished()
    assert saved(on_ec2) == {"run/log.partial": b"row"}


def hurried_uploader():
    uploader = uploads.Uploader(lambda: Clients(boto3.Session(region_name="eu-west-1")), [parse_upload(SAVE[1])])
    uploader.in_a_hurry = True
    return uploader


def test_credentials_that_were_renewed_during_the_job_are_used(on_ec2, out, monkeypatch):
    def renew(key):
        (out.parent / "keys").write_text(f"[job]\naws_access_key_id = {key}\naws_secret_access_key = x\n")

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(out.parent / "keys"))
    renew("OLD")
    write(out / "a", "1")
    with running([*RUN, *SAVE, "--profile", "job", "--save-every", "1s", "--", "sh", "-c", WAIT]) as process:
        until(lambda: on_ec2.puts)
        renew("NEW")
        write(out / "a", "2")
        (out.parent / "go").touch()
        assert (process.wait(30), on_ec2.signers) == (0, ["OLD", "NEW"])
