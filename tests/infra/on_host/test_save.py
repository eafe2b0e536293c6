import json
import os
import socket
import stat

import pytest

from gpu_warden.on_host.copies import s3
from tests.infra.on_host.machine import BOOT, NEXT_BOOT, Machine, erase, stored
from tests.infra.on_host.trees import described, grow_tree, share_with
from tests.loopback_host import ARN

CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"


def during_the_upload(on_ec2, change):
    def meddle(method, path, body):
        if "partNumber" in path:
            change()
        return body

    on_ec2.meddle = meddle


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def copies(on_ec2):
    return [key for key in stored(on_ec2) if not key.endswith(".key")]


def test_a_real_tree_is_copied_erased_and_comes_back_as_it_was(machine, disk, on_ec2):
    grow_tree(disk)
    before = described(disk)
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(str(disk / "socket"))
    saved = machine.save()
    assert saved["address"].startswith(f"s3://saved/{ARN}/{BOOT}-")
    assert saved["fingerprint"] == machine.check()["local_fingerprint"]
    assert saved["bytes"] < saved["sent_bytes"] < 40 * 2**20  # without the hole
    erase(disk)
    answer = machine.restore()
    assert ([copy["address"] for copy in answer["done"]], answer["error"]) == ([saved["address"]], "")
    assert described(disk) == before
    assert machine.restore()["fetched_bytes"] == 0


def test_only_what_can_surely_be_fetched_again_is_left_out(machine, disk, on_ec2):
    skipped = [".cache/pip/a", "home/a/.cache/huggingface/hub/a", "src/__pycache__/a.pyc", "target/debug/a"]
    kept = [".cache/nanochat/model.pt", ".cache/huggingface/token", "pip/a", "env/pyvenv.cfg", "mistagged/a", "model"]
    for name in (*skipped, *kept):
        machine.write(disk / name, "x")
    for folder, text in {".": CACHE_TAG, "target": CACHE_TAG, "env": CACHE_TAG, "mistagged": "x"}.items():
        (disk / folder / "CACHEDIR.TAG").write_text(text)
    machine.save()
    erase(disk)
    machine.restore()
    assert [name for name in (*skipped, *kept) if (disk / name).exists()] == kept


def test_save_skip_replaces_that_list(full, tmp_path, on_ec2):
    machine = Machine(tmp_path / "machine", full)
    disk = machine.mount(tmp_path / "nvme", machine.disk("nvme1n1"))
    for name in (".cache/a", "a.tmp x", "__pycache__/a"):
        machine.write(disk / name, "x")
    machine.save()
    erase(disk)
    machine.restore()
    assert [path.name for path in disk.iterdir()] == ["__pycache__"]


def test_the_fingerprint_follows_every_change_but_those_in_caches(machine, disk):
    def rewrite_unnoticed():
        found = (disk / "model").stat()
        (disk / "model").write_text("WEIGHTS")
        os.utime(disk / "model", ns=(found.st_atime_ns, found.st_mtime_ns))

    changes = [
        rewrite_unnoticed,
        lambda: (disk / "model").rename(disk / "b"),
        lambda: os.setxattr(disk / "b", "user.a", b"1"),
        (disk / "new").mkdir,
        lambda: share_with(disk / "new", 1003),
    ]
    seen = [machine.check()["local_fingerprint"]]
    for change in changes:
        change()
        seen.append(machine.check()["local_fingerprint"])
    machine.write(disk / "new/__pycache__/a", "x")
    assert (len(set(seen)), machine.check()["local_fingerprint"]) == (len(changes) + 1, seen[-1])


def test_an_unchanged_disk_is_not_copied_again_unless_s3_has_lost_it(machine, disk, on_ec2):
    grow_tree(disk)
    first = machine.save()
    erase(disk)
    machine.restore()
    second = machine.save(NEXT_BOOT)
    assert (second["address"], second["sent_bytes"]) == (first["address"], 0)
    assert second["fingerprint"] == machine.check()["local_fingerprint"]
    on_ec2.s3.delete_object(Bucket="saved", Key=copies(on_ec2)[0])
    assert machine.save(NEXT_BOOT)["sent_bytes"] == first["sent_bytes"]


def test_a_rewrite_that_keeps_size_and_date_after_a_restore_earns_a_new_copy(machine, disk, on_ec2):
    machine.save()
    erase(disk)
    machine.restore()
    found = (disk / "model").stat()
    (disk / "model").write_text("WEIGHTS")
    os.utime(disk / "model", ns=(found.st_atime_ns, found.st_mtime_ns))
    machine.save(NEXT_BOOT)
    erase(disk)
    machine.restore()
    assert [path.read_text() for path in disk.iterdir()] == ["WEIGHTS"]


def test_a_log_that_grows_fails_nothing_and_comes_back_up_to_the_last_check(machine, disk, on_ec2):
    log = machine.write(disk / "logs/server.out", "before\n")
    during_the_upload(on_ec2, lambda: append(log, "during\n"))
    saved = machine.save()
    append(log, "after\n")
    assert machine.check()["local_fingerprint"] == saved["fingerprint"]
    erase(disk)
    machine.restore()
    assert log.read_text() == "before\nduring\nafter\n"


@pytest.mark.parametrize("text", ["WEIGHTS", "other weights", ""])
def test_any_other_change_meanwhile_fails_the_save_and_leaves_the_earlier_copy(machine, disk, on_ec2, text):
    machine.save()
    (disk / "new").touch()
    during_the_upload(on_ec2, lambda: (disk / "model").write_text(text))
    assert f"most recently {disk / 'model'}" in machine.save()["error"]
    assert len(copies(on_ec2)) == 1
    erase(disk)
    machine.restore()
    assert (disk / "model").read_text() == "weights"


def test_a_later_copy_of_a_boot_replaces_the_earlier_so_that_deleted_files_stay_deleted(machine, disk, on_ec2):
    machine.save()
    (disk / "model").rename(disk / "better")
    machine.save()
    erase(disk)
    machine.restore()
    assert [path.name for path in disk.iterdir()] == ["better"]


def test_what_other_users_can_fetch_or_read_gives_nothing_away(machine, disk, on_ec2):
    machine.save()
    copy = on_ec2.s3.get_object(Bucket="saved", Key=copies(on_ec2)[0])["Body"].read()
    assert b"weights" not in copy
    assert b"model" not in copy
    (note,) = machine.root.glob("var/lib/gpu-warden/notes/*/note.json")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (note, note.parents[1])] == [0o600, 0o700]
    secret = note.read_text().split('"secret": "')[1][:64]
    assert secret not in machine.printed + machine.login()
    spare = on_ec2.s3.head_object(Bucket="saved", Key=copies(on_ec2)[0] + ".key")
    assert spare["ServerSideEncryption"] == "aws:kms"


@pytest.mark.parametrize("refused", ["POST", "PUT"])
def test_a_refusal_by_s3_is_the_reason(machine, disk, on_ec2, refused):
    on_ec2.meddle = lambda method, path, body: (403, "AccessDenied") if method == refused else body
    assert (machine.save()["error"], stored(on_ec2)) == ("S3 answered AccessDenied", [])
    assert (machine.restore()["done"], machine.login()) == ([], "")


def test_a_copy_that_differs_from_what_was_sent_does_not_count(machine, disk, on_ec2):
    def replace_it(method, path, body):
        if method == "HEAD":
            on_ec2.s3.put_object(Bucket="saved", Key=copies(on_ec2)[0], Body=b"other")
        return body

    on_ec2.meddle = replace_it
    answer = machine.save()
    assert (answer["error"], "address" in answer) == ("S3 does not show the copy as it was sent", False)


def test_a_host_without_tar_says_so(machine, disk, on_ec2):
    (machine.root / "bin/tar").unlink()
    assert machine.save()["error"] == "tar is not installed"


def test_a_passing_failure_is_tried_again_even_under_the_status_200(machine, disk, on_ec2):
    failures = {"PUT": (503, "SlowDown"), "POST": (200, "InternalError")}
    on_ec2.meddle = lambda method, path, body: failures.pop(method, body) if "uploadId" in path else body
    assert ("address" in machine.save(), failures) == (True, {})
    assert "host-" not in machine.printed


def test_it_reports_cpu_work_that_went_on_behind_it(machine, disk, on_ec2):
    assert machine.save()["others_worked_at"] is None
    (disk / "new").touch()
    during_the_upload(on_ec2, lambda: machine.write("proc/stat", "cpu  99999 0 0"))
    answer = machine.save()
    assert answer["others_worked_at"] == pytest.approx(answer["ended"], abs=60)


def test_a_save_without_instance_metadata_reports_that_code(machine, disk, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    assert machine.save()["error_code"] == "metadata"


@pytest.mark.parametrize(("known", "code"), [({}, "metadata"), ({"meta-data/instance-id": "i-0a"}, "no-role")])
def test_metadata_that_falls_silent_during_a_copy_is_not_taken_for_a_missing_role(monkeypatch, known, code):
    identity = json.dumps({"region": "us-east-1", "accountId": "1", "instanceId": "i-0a"})
    monkeypatch.setattr(s3, "read_metadata", lambda path: identity if path.endswith("document") else "aws")
    role = s3.HostRole()
    monkeypatch.setattr(s3, "read_metadata", lambda path: known.get(path, ""))
    with pytest.raises(s3.CopyFailed) as failure:
        role.access.keys()
    assert failure.value.code == code
