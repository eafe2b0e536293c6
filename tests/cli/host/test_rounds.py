"""`run --save` and `--resume`: which round comes back, and what is never lost on the way."""

import json
import os
import stat
import subprocess
from pathlib import Path

import pytest
from botocore.exceptions import IncompleteReadError

from tests.cli.host.saves import RUN, SAVE, WAIT, contents, new_host, objects, published, rounds, write
from tests.programs import running, until


@pytest.fixture
def job(cli, on_ec2, out):
    return lambda script, *options: cli("run", *SAVE, *options, "--", "sh", "-c", script)


def set_aside(out):
    return {name: text for folder in out.parent.glob("out.set-aside-*") for name, text in contents(folder).items()}


def test_a_success_leaves_each_file_once_under_its_plain_name(job, on_ec2):
    job("mkdir out/deep; printf 1 > out/deep/model")
    assert published(on_ec2.s3) == {"run/deep/model": b"1"}
    assert len(objects(on_ec2.s3)) == 2


def test_resume_brings_back_times_modes_links_and_empty_folders_and_sends_nothing_again(job, on_ec2, out):
    write(out / "step \N{SNOWMAN}/model", "weights", seconds_ago=300)
    write(out / "caf\udce9", "odd")
    write(out.parent / "data/vocabulary", "words")
    modified = (out / "step \N{SNOWMAN}/model").stat().st_mtime_ns
    job("cd out; mkdir empty; chmod 600 step*/model; ln -s step* latest; ln -s latest/model best; ln -s ../data data")
    assert published(on_ec2.s3)["run/latest/model"] == published(on_ec2.s3)["run/best"] == b"weights"
    new_host(out)
    on_ec2.puts.clear()
    assert job("true", "--resume").status == 0
    assert (out / "latest").readlink() == Path("step \N{SNOWMAN}")
    assert ((out / "best").stat().st_mtime_ns, stat.S_IMODE((out / "best").stat().st_mode)) == (modified, 0o600)
    assert ((out / "data/vocabulary").read_text(), (out / "caf\udce9").read_text()) == ("words", "odd")
    assert (out / "empty").is_dir()
    assert [path for path in on_ec2.puts if not path.endswith(".json")] == []


def test_a_single_file_comes_back_as_a_file(cli, on_ec2, out):
    cli("run", "--save", "result=s3://saved/one", "--", "sh", "-c", "printf 7 > result")
    (out.parent / "result").unlink()
    cli("run", "--save", "result=s3://saved/one", "--resume", "true")
    assert (out.parent / "result").read_text() == "7"


@pytest.mark.parametrize("redirect", [">> out/metrics.csv", "> out/metrics.csv", "| tee -a out/metrics.csv"])
def test_output_sent_to_a_saved_file_follows_what_was_saved(job, on_ec2, out, redirect):
    job("echo old > out/metrics.csv")
    new_host(out)
    subprocess.run(["sh", "-c", f'"$@" -- sh -c "echo new; sleep 0.2" {redirect}', "-", *RUN, *SAVE, "--resume"])
    assert published(on_ec2.s3) == {"run/metrics.csv": b"old\nnew\n"}
    assert set_aside(out) == {}


def test_what_a_set_up_step_put_there_is_set_aside_privately_and_named(job, on_ec2, out):
    job("printf trained > out/model")
    new_host(out)
    write(out / "model", "base", seconds_ago=0)
    write(out / "step-9/extra", "mine")
    done = job("true", "--resume")
    assert (contents(out), [path.name for path in out.iterdir()]) == ({"model": "trained"}, ["model"])
    assert set_aside(out) == {"model": "base", "step-9/extra": "mine"}
    (aside,) = out.parent.glob("out.set-aside-*")
    assert (f"{aside}: model, step-9" in done.err, stat.S_IMODE(aside.stat().st_mode)) == (True, 0o700)
    assert published(on_ec2.s3) == {"run/model": b"trained"}


def test_the_first_run_keeps_what_was_put_there(job, out):
    write(out / "model", "base")
    assert "Fetched 0 files" in job("cp out/model seen", "--resume").err
    assert (out.parent / "seen").read_text() == "base"


def test_files_behind_a_link_to_elsewhere_are_never_moved(job, out):
    write(out.parent / "shared/a", "1")
    job("ln -s ../shared out/data")
    write(out.parent / "shared/a", "2")
    write(out.parent / "shared/b", "theirs")
    assert job("true", "--resume").refused("is a link to")
    assert (out / "data").is_symlink()
    (out / "data").unlink()
    job("true", "--resume")
    assert (contents(out.parent / "shared"), contents(out)) == ({"a": "2", "b": "theirs"}, {"data/a": "1"})


def test_a_link_that_a_set_up_step_put_in_place_of_a_saved_folder_is_set_aside(job, out):
    job("mkdir out/model; printf trained > out/model/weights")
    new_host(out)
    write(out.parent / "base/weights", "base")
    (out / "model").symlink_to(out.parent / "base")
    job("true", "--resume")
    assert (contents(out.parent / "base"), contents(out)) == ({"weights": "base"}, {"model/weights": "trained"})


def test_a_round_that_was_passed_over_does_not_come_back_after_a_crash(job, out):
    job("printf good > out/last")
    job("printf diverged > out/last", "--resume")
    job("exit 1", "--resume-from", "1")
    new_host(out)
    job("exit 1", "--resume")
    assert contents(out) == {"last": "good"}


def test_a_folder_that_came_later_is_rolled_back_too(job, on_ec2, out):
    more, ema = ["--save", "ema=s3://saved/ema"], out.parent / "ema"
    job("printf 1 > out/last")
    job("printf 2 > out/last; mkdir ema; printf 2 > ema/last", "--resume", *more)
    assert "is now round 3" in job("exit 1", "--resume-from", "1", *more).err
    assert (contents(out), contents(ema)) == ({"last": "1"}, {})
    new_host(out)
    job("exit 1", "--resume", *more)
    assert (contents(out), contents(ema)) == ({"last": "1"}, {})
    for step in range(8):
        job(f"printf {step}{step} > out/last", "--resume", *more)
    assert sum(key.startswith("ema/") and key.endswith(".json") for key in objects(on_ec2.s3)) == 5


def test_the_checkpoint_before_the_last_is_kept_in_every_folder(job, out):
    more = ["--resume", "--save", "logs=s3://saved/logs"]
    write(out.parent / "logs/a.log", "")
    for script in ("printf 1 > out/last", "printf 2 > out/last", "true", "true", "true"):
        job(f"{script}; echo line >> logs/a.log", *more)
    job("exit 1", *more, "--resume-from", "1")
    assert (contents(out), contents(out.parent / "logs")) == ({"last": "1"}, {"a.log": "line\n"})


def test_a_status_file_does_not_push_the_weights_before_the_last_out(job, out):
    job("printf good > out/model.pt")
    job("printf bad > out/model.pt", "--resume")
    for step in range(4):
        job(f"printf {step} > out/status.json", "--resume")
    job("exit 1", "--resume-from", "1")
    assert contents(out) == {"model.pt": "good"}


def test_logs_behind_a_link_may_have_grown(job, out):
    write(out.parent / "shared/a.log", "1")
    job("ln -s ../shared out/logs; printf 1 > out/last")
    job("printf 2 >> out/logs/a.log; printf 1 > out/logs/b.log; printf half > out/last; exit 1", "--resume")
    assert job("true", "--resume").status == 0
    assert (contents(out / "logs"), (out / "last").read_text()) == ({"a.log": "12", "b.log": "1"}, "1")
    assert (out / "logs").is_symlink()


def test_another_log_behind_a_link_is_not_taken_for_the_saved_one(job, out):
    write(out.parent / "shared/a.log", "saved")
    job("ln -s ../shared out/logs")
    write(out.parent / "shared/a.log", "another, and longer")
    assert job("true", "--resume").refused("is a link to")


def test_a_half_file_is_set_aside_when_the_round_has_only_linked_logs(job, out):
    write(out.parent / "shared/a.log", "1")
    job("ln -s ../shared out/logs")
    job("printf half > out/last; exit 1", "--resume")
    job("true", "--resume")
    assert set_aside(out) == {"last": "half"}


def test_a_folder_with_a_history_of_its_own_is_not_emptied_by_a_rollback(job, cli, out):
    data = ["--save", "data=s3://saved/data"]
    job("printf 1 > out/last")
    for text in ("a", "bb", "ccc", "dddd"):
        write(out.parent / "data/words", text)
        cli("run", *data, "true")
    ended = job("true", *data, "--resume-from", "1")
    assert (ended.status, "saved on its own" in ended.err) == (1, True)
    assert contents(out.parent / "data") == {"words": "dddd"}


def test_a_file_that_outlived_its_round_is_not_taken_for_another_runs(job, out):
    job("printf 1 > out/base; printf 1 > out/last")
    for step in range(4):
        job(f"printf {step}{step} > out/last", "--resume")
    assert "Another run" not in job("printf 22 > out/base", "--resume").err


def test_a_download_that_keeps_breaking_off_is_one_line(job, out, monkeypatch):
    def break_off(*_):
        raise IncompleteReadError(actual_bytes=0, expected_bytes=1)

    job("printf 1 > out/last")
    new_host(out)
    monkeypatch.setattr("s3transfer.download.DownloadChunkIterator.__next__", break_off)
    assert "kept breaking off" in job("touch began", "--resume").err
    assert not (out.parent / "began").exists()


def test_a_prefix_without_rounds_is_taken_without_the_saves_below_it(job, cli, on_ec2, out):
    on_ec2.s3.put_object(Bucket="saved", Key="run/last", Body=b"mine")
    write(out.parent / "scores/best", "theirs")
    cli("run", "--save", "scores=s3://saved/run/eval", "true")
    job("true", "--resume")
    assert contents(out) == {"last": "mine"}


def test_a_prefix_above_other_runs_is_not_taken_for_a_save(job, cli, out):
    job("printf theirs > out/last")
    assert cli("run", "--save", "mine=s3://saved", "--resume", "true").refused("other runs")
    assert not (out.parent / "mine").exists()


def test_what_the_job_deleted_does_not_come_back(job, out):
    job("printf good > out/step-100; printf diverged > out/step-200")
    job("rm out/step-200", "--resume")
    new_host(out)
    job("true", "--resume")
    assert contents(out) == {"step-100": "good"}


@pytest.mark.parametrize("ending", ["exit 1", "exit 143", "kill -KILL $$", "sleep 4.5; exit 1"])
@pytest.mark.parametrize("is_new_host", [False, True])
def test_a_run_that_fails_replaces_nothing_and_its_files_can_be_asked_for(job, on_ec2, out, ending, is_new_host):
    job("printf whole > out/last")
    job(f"printf half > out/last; {ending}", "--resume")
    assert published(on_ec2.s3) == {"run/last": b"whole"}
    if is_new_host:
        new_host(out)
    assert "--resume-from 2" in job("exit 1", "--resume").err
    assert (contents(out), set_aside(out)) == ({"last": "whole"}, {} if is_new_host else {"last": "half"})
    job("true", "--resume-from", "2")
    assert published(on_ec2.s3) == {"run/last": b"half"}


@pytest.mark.parametrize(("rest", "resumed"), [(0, {}), (4.5, {"last": "1"})])
def test_a_first_run_that_fails_is_resumed_only_if_its_files_were_at_rest(job, on_ec2, out, rest, resumed):
    job(f"printf 1 > out/last; sleep {rest}; echo Traceback >> out/train.log; exit 1")
    assert published(on_ec2.s3)["run/last"] == b"1"
    new_host(out)
    job("rm -f out/train.log; exit 1", "--resume")
    assert contents(out) == resumed


def test_work_that_ended_well_but_could_not_be_uploaded_stays_for_the_next_try(job, on_ec2, out):
    job("printf 1 > out/last")
    on_ec2.meddle = lambda method, path, body: (403, "AccessDenied") if method == "PUT" else body
    assert job("printf 2 > out/last", "--resume").status == 1
    on_ec2.meddle = lambda method, path, body: body
    assert job("true", "--resume").status == 0
    assert (published(on_ec2.s3), set_aside(out)) == ({"run/last": b"2"}, {})


def test_old_rounds_are_pruned_and_the_one_before_the_last_still_comes_back(job, on_ec2, out):
    write(out / "config", "same")
    for step in range(1, 6):
        job(f"printf step-{step} > out/last", "--resume")
    assert rounds(on_ec2.s3) == [{"config": b"same", "last": f"step-{step}".encode()} for step in (4, 5)]
    kept = sorted(body for key, body in objects(on_ec2.s3).items() if not key.endswith(".json"))
    assert kept == [b"same", b"step-4", b"step-5"]
    assert job("touch ran", "--resume-from", "3").refused("These are saved: 4, 5")
    job("exit 1", "--resume-from", "4")
    assert contents(out) == {"config": "same", "last": "step-4"}


def test_runs_that_change_only_their_logs_push_no_checkpoint_out(job, on_ec2):
    job("printf 1 > out/last")
    for _ in range(4):
        job("[ -e out/train.log ] || printf 2 > out/last; echo up >> out/train.log", "--resume")
    assert [files["last"] for files in rounds(on_ec2.s3)] == [b"1", b"2", b"2"]


def test_a_role_that_may_not_delete_still_saves_and_is_told(job, on_ec2):
    on_ec2.meddle = lambda method, path, body: (403, "AccessDenied") if path.endswith("?delete") else body
    done = [job(f"printf {step} > out/last") for step in range(2)][-1]
    assert (done.status, "are not deleted" in done.err, published(on_ec2.s3)) == (0, True, {"run/last": b"1"})


@pytest.mark.parametrize("damage", ["deleted", "overwritten"])
def test_a_round_that_has_lost_a_file_is_refused_before_anything_is_moved(job, on_ec2, out, damage):
    job("printf 1 > out/model; printf 1 > out/optimiser")
    new_host(out)
    write(out / "mine", "x")
    on_ec2.s3.delete_object(Bucket="saved", Key="run/model")
    if damage == "overwritten":
        on_ec2.s3.put_object(Bucket="saved", Key="run/model", Body=b"2")
    assert job("touch out/ran", "--resume").refused("Round 1 lacks model")
    assert contents(out) == {"mine": "x"}


def test_a_file_that_the_bucket_has_expired_is_sent_again(job, on_ec2, out):
    job("printf 1 > out/model")
    on_ec2.s3.delete_object(Bucket="saved", Key="run/model")
    job("true")
    assert published(on_ec2.s3) == {"run/model": b"1"}


def test_a_manifest_cannot_write_outside_the_folder(job, on_ec2, out):
    files = {"../outside": {"file": {"mode": stat.S_IFDIR}}}
    manifest = json.dumps({"format": 1, "files": files, "is_whole": True, "is_single_file": False})
    on_ec2.s3.put_object(Bucket="saved", Key="run/.gpu-warden/000001-abcdef.json", Body=manifest)
    assert job("true", "--resume").refused("outside")
    on_ec2.s3.put_object(Bucket="saved", Key="run/.gpu-warden/000001-abcdef.json", Body="{")
    assert job("true", "--resume").refused("damaged")


def test_two_runs_with_one_prefix_are_told_and_delete_nothing_of_each_other(job, on_ec2, out):
    write(out.parent / "other/shard-2", "2")
    errors = out.parent / "errors"
    command = [*RUN, "--save", "other=s3://saved/run", "--resume", "--save-every", "1s", "--", "sh", "-c", WAIT]
    with errors.open("w") as stream, running(command, stderr=stream) as other:
        until(lambda: rounds(on_ec2.s3))
        job("printf 1 > out/shard-1; exit 1")
        for step in "345":
            write(out.parent / "other/shard-2", step)
            until(lambda step=step: {"shard-2": step.encode()} in rounds(on_ec2.s3))
        (out.parent / "go").touch()
        assert other.wait(30) == 0
    assert b"1" in objects(on_ec2.s3).values()
    assert "give each its own prefix" in errors.read_text()


def test_a_prefix_that_release_0_1_saved_is_resumed(job, on_ec2, out):
    saved = {
        "step-1/model": ("1", {"modified-ns": "100000000000"}),
        "latest/model": ("2", {"modified-ns": "200000000000", "link": "latest", "links-to": "step-2"}),
        "last": ("whole", {"modified-ns": "100000000000"}),
        "last.partial": ("half", {"modified-ns": "300000000000", "partial": "yes"}),
        "log": ("of another --save", {"modified-ns": "1", "single-file": "yes"}),
        "by-hand": ("seed", {}),
    }
    for name, (text, notes) in saved.items():
        on_ec2.s3.put_object(Bucket="saved", Key=f"run/{name}", Body=text, Metadata=notes)
    job("printf torn > out/last; printf new > out/more; exit 1")
    for _ in range(2):
        new_host(out)
        job("exit 1", "--resume")
        assert contents(out) == {"step-1/model": "1", "step-2/model": "2", "last": "whole", "by-hand": "seed"}
        assert (os.readlink(out / "latest"), (out / "last").stat().st_mtime) == ("step-2", 100)  # noqa: PTH115


def test_a_round_of_format_1_is_resumed(job, on_ec2, out):
    for key, (text, notes) in json.loads(Path(__file__).with_name("format-1-rounds.json").read_text()).items():
        on_ec2.s3.put_object(Bucket="saved", Key=key, Body=text, Metadata=notes)
    job("exit 1", "--resume")
    assert contents(out) == {"config": "same", "step-2/model": "2", "train.log": "up\n"}
    assert (out / "latest/model").read_text() == "2"
    job("exit 1", "--resume-from", "1")
    assert contents(out) == {"config": "same", "step-1/model": "1"}
