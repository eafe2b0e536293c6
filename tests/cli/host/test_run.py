"""`run` and `finish` as real processes, against one loopback server that plays instance metadata, EC2 and S3."""

import os
import re
import signal
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl

import pytest

from gpu_warden.cli.host import this_host

COMMAND, HOST = Path(sys.executable).with_name("gpu-warden"), "i-0123456789abcdef0"
METADATA = {"/latest/meta-data/instance-id": HOST, "/latest/meta-data/placement/region": "eu-west-1"}


class Cloud(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if "list-type" in self.path:  # this role can only write
            return self.answer(403, "<Error><Code>AccessDenied</Code><Message>No</Message></Error>")
        status = 200 if self.path in METADATA else 404
        return self.answer(
            status if self.headers["X-aws-ec2-metadata-token"] == "token" else 401, METADATA.get(self.path, "")
        )

    def do_PUT(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.endswith("/latest/api/token"):
            self.answer(403 if self.path.startswith("/off/") else 200, "token")
        elif "/denied" in self.path:
            self.answer(403, "<Error><Code>AccessDenied</Code><Message>No</Message></Error>")
        else:
            self.server.seen.append((self.path, body.decode()))
            self.answer(200, "")

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        assert (form["Action"], form["ResourceId.1"], form["Tag.1.Key"]) == ("CreateTags", HOST, "gpu-warden:finished")
        if self.server.denies:
            self.answer(403, "<Response><Errors><Error><Code>UnauthorizedOperation</Code></Error></Errors></Response>")
        elif form["Tag.1.Value"].startswith("running "):
            self.server.seen[:] = [outcome for outcome in self.server.seen if outcome not in ("succeeded", "failed")]
            self.answer(200, "<CreateTagsResponse/>")
        else:
            self.server.seen.append(form["Tag.1.Value"].split()[0])
            self.answer(200, "<CreateTagsResponse/>")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server:
        server.seen, server.denies = [], False
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


def warden(*arguments, **more):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=60, **more)


@pytest.mark.parametrize(
    ("status", "paths", "marker"),
    [
        (0, ["/bucket/run/deep/model"], "succeeded"),
        (3, ["/bucket/run/.gpu-warden/ROUND/deep/model", "/bucket/run/.gpu-warden/ROUND.json"], "failed"),
    ],
)
def test_streams_and_status_pass_through_and_the_marker_follows_the_upload(cloud, status, paths, marker):
    script = f"mkdir -p out/deep; cat > out/deep/model; ln -s .. out/deep/loop; echo said; echo oops >&2; exit {status}"
    done = warden("run", "--save", "out=s3://bucket/run/", "--", "sh", "-c", script, input="weights")
    assert (done.returncode, done.stdout, done.stderr.splitlines()[0]) == (status, "said\n", "oops")
    assert [re.sub(r"000001-\w+", "ROUND", path) for path, _ in cloud.seen[:-1]] == paths
    assert (cloud.seen[0][1], cloud.seen[-1]) == ("weights", marker)


@pytest.mark.parametrize(
    "save", ["out=s3://denied/run", "missing=s3://bucket/run", "empty=s3://bucket/run", "~nobody-here/x=s3://bucket"]
)
def test_a_failed_upload_leaves_no_marker_not_even_an_earlier_jobs_and_says_so(cloud, save):
    cloud.seen.append("succeeded")
    done = warden(
        "run", "--save", save, "--save", "log=s3://bucket", "sh", "-c", "mkdir out empty; echo x | tee out/a > log"
    )
    assert (done.returncode, cloud.seen) == (1, [("/bucket/log", "x\n")])
    assert "failed, so nothing is marked" in done.stderr


def test_a_sign_in_that_fails_after_the_job_is_a_failed_upload_and_keeps_the_jobs_status(cloud, monkeypatch):
    Path("config").write_text("[profile lab]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", "config")
    script = "echo x > log; rm config; exit 7"
    done = warden("run", "--profile", "lab", "--save", "log=s3://bucket", "--", "sh", "-c", script)
    assert (done.returncode, cloud.seen) == (7, [])
    assert "failed, so nothing is marked" in done.stderr
    assert "Save the results soon" in done.stderr


@pytest.mark.parametrize(
    ("number", "trap", "status", "seen"),
    [
        (signal.SIGTERM, False, 143, ["failed"]),
        (signal.SIGTERM, True, 0, ["failed"]),
        (signal.SIGINT, False, 130, []),
        (signal.SIGINT, True, 0, []),
        (signal.SIGUSR1, True, 0, ["succeeded"]),
    ],
)
def test_signals_reach_the_child_and_a_run_cut_short_never_counts_as_a_success(cloud, number, trap, status, seen):
    handler = "lambda *_: sys.exit(0)" if trap else "signal.SIG_DFL"
    child = f"import signal, sys, time; signal.signal({int(number)}, {handler}); print(flush=True); time.sleep(50)"
    with subprocess.Popen(
        [COMMAND, "run", "--", sys.executable, "-c", child],
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a background shell hands down an ignored SIGINT
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert (process.wait(30), cloud.seen) == (status, seen)


def test_a_missing_command_marks_nothing(cloud):
    done = warden("run", "--", "no-such-trainer")
    assert (done.returncode, len(done.stderr.splitlines()), cloud.seen) == (127, 1, [])


def test_with_no_mark_or_off_ec2_it_just_runs_the_command(cloud):
    off_ec2 = os.environ | {"AWS_EC2_METADATA_DISABLED": "True"}
    for done in (warden("run", "--no-mark", "echo", "--json"), warden("run", "--", "echo", "--json", env=off_ec2)):
        assert (done.returncode, done.stdout, done.stderr, cloud.seen) == (0, "--json\n", "", [])
    assert warden("finish", "failed", env=off_ec2).returncode == 1


def test_finish_writes_the_marker_alone_or_says_why_not(cloud):
    assert (warden("finish", " Succeeded").returncode, warden("finish", "done").returncode) == (0, 1)
    cloud.denies = True
    for done, refused_calls in ((warden("finish", "failed"), 1), (warden("run", "true"), 2)):
        assert (done.returncode, len(done.stderr.splitlines()), cloud.seen) == (1, refused_calls, ["succeeded"])
        assert done.stderr.count("UnauthorizedOperation") == refused_calls


@pytest.mark.parametrize(
    ("model", "refused"), [("Amazon EC2 NVMe Instance Storage", True), ("Amazon Elastic Block Store", False)]
)
def test_it_refuses_to_start_on_instance_store_even_under_lvm(cloud, cli, monkeypatch, tmp_path, model, refused):
    device = tmp_path.stat().st_dev
    volume, disk = tmp_path / "sys" / f"{os.major(device)}:{os.minor(device)}", tmp_path / "sys/nvme1n1"
    for folder in (volume / "slaves", disk / "device", disk / "nvme1n1p1"):
        folder.mkdir(parents=True)
    (disk / "device/model").write_text(model)
    (disk / "nvme1n1p1/partition").touch()
    (volume / "slaves/nvme1n1p1").symlink_to(disk / "nvme1n1p1")
    monkeypatch.setattr(this_host, "BLOCK_DEVICES", tmp_path / "sys")
    assert cli("run", "touch", "ran").refused("instance store") == refused
    assert (tmp_path / "ran").exists() != refused
    assert cli("run", "--discard-local", "true").status == 0
    assert cli("run", "--save", "out=bucket", "touch", "again").refused("is not DIR=s3://")


def test_two_folders_never_overwrite_each_other_and_any_file_name_is_saved(cloud, cli, tmp_path):
    for name in ("a/model", "b/model", "c/caf\udce9"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(name[0])
    done = cli("run", *(f"--save={folder}=s3://bucket" for folder in "abc"), "true")
    assert (done.status, set(cloud.seen)) == (1, {("/bucket/model", "a"), ("/bucket/caf%5Cxe9", "c")})
    assert "would overwrite s3://bucket/model" in done.err


@pytest.mark.parametrize(
    ("before", "after", "why"),
    [
        ([], ["--save", "out=s3://bucket"], "Put it first"),
        (["--profile=nowhere", "--save=out=s3://bucket"], [], "nowhere"),
    ],
)
def test_a_mistake_that_would_lose_results_is_refused_before_the_job(cloud, cli, tmp_path, before, after, why):
    assert cli("run", *before, "sh", "-c", "touch ran", *after).refused(why)
    assert (list(tmp_path.iterdir()), cloud.seen) == ([], [])


def test_it_says_so_when_metadata_does_not_answer(cloud, cli, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://127.0.0.1:{cloud.server_port}/off/")
    done = cli("run", "true")
    assert (done.status, "no host to mark" in done.err, cloud.seen) == (0, True, [])


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-", "2>&1 | true"])
def test_every_folder_is_saved_and_the_host_marked_though_standard_error_is_dead(cloud, tmp_path, redirect):
    job = "mkdir a b; printf 1 > a/x; printf 2 > b/y"
    line = f'set -o pipefail; "$0" run --save a=s3://bucket --save b=s3://bucket -- sh -c "$1" {redirect}'
    done = subprocess.run(["bash", "-c", line, COMMAND, job], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, b"")
    assert (sorted(cloud.seen[:2]), cloud.seen[2:]) == ([("/bucket/x", "1"), ("/bucket/y", "2")], ["succeeded"])


def test_a_hangup_during_the_upload_does_not_end_it(cloud):
    class HangsUp(list):
        def append(self, seen):
            process.send_signal(signal.SIGHUP)
            super().append(seen)

    cloud.seen = HangsUp()
    process = subprocess.Popen([COMMAND, "run", "--save", "x=s3://bucket", "sh", "-c", "printf 1 > x"])
    assert (process.wait(60), cloud.seen) == (0, [("/bucket/x", "1"), "succeeded"])


def test_one_refused_file_keeps_no_other_from_being_saved(cloud, tmp_path):
    names = [f"z{number:02}" for number in range(40)]
    (tmp_path / "out").mkdir()
    for name in ("denied", *names):
        (tmp_path / "out" / name).write_text("x")
    done = warden("run", "--save", "out=s3://bucket", "true")
    assert (done.returncode, sorted(cloud.seen)) == (1, [(f"/bucket/{name}", "x") for name in names])
    assert "out/denied failed" in done.stderr


def test_links_are_followed_except_to_a_parent_of_the_saved_folder(cloud, tmp_path):
    for name in ("project/out/model", "project/private", "data/set"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    for name, target in {"parent": "..", "grandparent": tmp_path, "itself": ".", "data": "../../data"}.items():
        (tmp_path / "project/out" / name).symlink_to(target)
    assert warden("run", "--no-mark", "--save", "project/out=s3://bucket", "true").returncode == 0
    assert sorted(cloud.seen) == [("/bucket/data/set", "x"), ("/bucket/model", "x")]
