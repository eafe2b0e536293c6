"""The document `gpu-warden-restore`, and `restore-local`, which does the same by hand."""

import io
import os
import shutil
import stat
import tarfile
import time
from pathlib import Path

import pytest

from tests.infra.on_host.machine import BOOT, NEXT_BOOT, as_root, erase, stored
from tests.infra.on_host.trees import described, grow_tree
from tests.loopback_host import ARN

NOT_BACK = "not back yet"


@pytest.fixture
def address(machine, disk, on_ec2):
    """Of a copy that waits, after the next start."""
    saved = machine.save()
    erase(disk)
    return saved["address"]


def contents(folder):
    return {str(one.relative_to(folder)): one.read_text() for one in folder.rglob("*") if one.is_file()}


def test_by_hand_a_real_tree_comes_back_as_it_was(machine, disk, on_ec2):
    grow_tree(disk)
    before = described(disk)
    address = machine.save()["address"]
    erase(disk)
    done = machine.by_hand()
    assert (done.returncode, done.stderr, address in done.stdout) == (0, "", True)
    assert described(disk) == before
    assert "put back already" in machine.by_hand().stdout
    assert [one["address"] for one in machine.restore()["done"]] == [address]


def test_a_login_is_told_from_the_stop_until_the_files_are_back(machine, disk, on_ec2):
    machine.write("sys/block/nvme1n1/dev", "259:1")
    machine.write("run/udev/data/b259:1", "E:ID_FS_UUID=1a-2b")
    filesystem = machine.write("dev/disk/by-uuid/1a-2b", "")
    machine.save()
    assert machine.login() == ""
    filesystem.unlink()
    erase(disk)
    assert NOT_BACK in machine.login()
    during = []
    on_ec2.meddle = lambda *_: (
        during.append((machine.login(), machine.run("restore", onlyProgress=1))) or (403, "$(id)")
    )
    assert machine.restore()["error"] == "S3 answered $(id)"
    assert ("being fetched: 0%" in during[0][0], during[0][1]) == (True, {"percent": 0})
    assert "S3 answered $(id)" in machine.login()
    on_ec2.meddle = lambda method, path, body: body
    machine.restore()
    assert machine.login() == ""


def test_where_a_name_is_taken_both_are_kept_and_it_says_so(machine, disk, on_ec2):
    for name in ("same", "run/old", "was a folder/a"):
        machine.write(disk / name, name)
    machine.save()
    erase(disk)
    live = {"model": "newer", "same": "same", "run/new": "new", "was a folder": "a file"}
    for name, text in live.items():
        machine.write(disk / name, text)
    answer = machine.restore()
    beside = {f"model.saved-{BOOT}": "weights", f"was a folder.saved-{BOOT}/a": "was a folder/a"}
    assert contents(disk) == live | beside | {"run/old": "run/old"}
    assert f"{disk}/model.saved-{BOOT} and 1 more" in answer["kept_both"]
    assert machine.by_hand(answer["done"][0]["address"]).returncode == 0
    assert (disk / f"model.saved-{BOOT}-2").exists() is False


def test_a_link_where_a_folder_was_is_not_followed(machine, disk, on_ec2, tmp_path):
    machine.write(disk / "run/planted", "x")
    machine.save()
    erase(disk)
    (tmp_path / "outside").mkdir()
    (disk / "run").symlink_to(tmp_path / "outside")
    machine.restore()
    assert contents(tmp_path / "outside") == {}
    assert (disk / f"run.saved-{BOOT}/planted").exists()


@as_root
def test_nobodys_files_become_readable_by_more_people(machine, disk, on_ec2):
    machine.write(disk / "private/a", "x").parent.chmod(0o700)
    machine.write(disk / "open/a", "x").parent.chmod(0o755)
    os.chown(machine.write(disk / "theirs/a", "x").parent, 1001, 1001)
    machine.save()
    erase(disk)
    for name, mode in {"private": 0o755, "open": 0o700, "theirs": 0o755}.items():
        machine.write(disk / name / "b", "y").parent.chmod(mode)
    machine.restore()
    assert [stat.S_IMODE((disk / name).stat().st_mode) for name in ("private", "open")] == [0o700, 0o700]
    assert (disk / f"theirs.saved-{BOOT}").stat().st_uid == 1001
    assert contents(disk / "theirs") == {"b": "y"}


def test_dockers_store_is_never_mixed_with_the_one_that_docker_has_made_since(machine, disk, on_ec2):
    machine.write(disk / "docker/overlay2/a/diff/file", "layer")
    machine.save()
    erase(disk)
    machine.write(disk / "docker/overlay2/b/diff/file", "newer")
    assert f"docker.saved-{BOOT}" in machine.restore()["kept_both"]
    assert contents(disk / "docker") == {"overlay2/b/diff/file": "newer"}
    assert contents(disk / f"docker.saved-{BOOT}") == {"overlay2/a/diff/file": "layer"}


def test_each_of_several_disks_gets_its_own_files(machine, disk, on_ec2, tmp_path):
    inner = machine.mount(disk / "inner", machine.disk("nvme2n1"), numbers="259:2")
    other = machine.mount(tmp_path / "nvme [2]*", machine.disk("nvme3n1"), numbers="259:3")
    for folder in (inner, other):
        machine.write(folder / "run/a", folder.name)
    before = described(disk), described(other)
    machine.save()
    for folder in (disk, other):
        erase(folder)
    inner.mkdir()
    assert machine.restore()["error"] == ""
    assert (described(disk), described(other)) == before


@pytest.mark.parametrize("how", ["restore", "by_hand"])
def test_a_second_stop_forgets_nothing_and_the_newer_file_keeps_its_name(machine, disk, address, how):
    machine.write(disk / "model", "newer")
    machine.write(disk / "boot.log", "up")
    machine.save(NEXT_BOOT)
    assert NOT_BACK in machine.login()
    erase(disk)
    getattr(machine, how)()
    assert contents(disk) == {"model": "newer", "boot.log": "up", f"model.saved-{BOOT}": "weights"}


def test_one_copy_that_is_missing_is_a_failure_even_if_the_other_is_back(machine, disk, address, on_ec2):
    machine.write(disk / "boot.log", "up")
    machine.save(NEXT_BOOT)
    erase(disk)
    on_ec2.meddle = lambda method, path, body: (403, "AccessDenied") if BOOT in path else body
    assert machine.restore()["error"] == "S3 answered AccessDenied"
    done = machine.by_hand()
    assert (done.returncode, address in done.stderr, contents(disk)) == (1, True, {"boot.log": "up"})
    assert machine.by_hand(address, "--give-up").returncode == 0
    assert (machine.restore()["error"], machine.login()) == ("", "")


def test_after_somebody_elses_stop_the_latest_copy_can_be_had_again(machine, disk, address):
    machine.restore()
    erase(disk)
    assert (machine.by_hand().returncode, contents(disk)) == (0, {"model": "weights"})


def test_it_does_not_fill_the_root_volume_if_the_local_disk_is_not_mounted(machine, disk, address):
    machine.write("proc/self/mountinfo", "")
    assert machine.restore()["error"] == f"no local disk is mounted at {disk}"
    assert (machine.by_hand().returncode, list(disk.iterdir())) == (1, [])


def test_a_restore_that_was_cut_short_leaves_nothing_and_can_be_run_again(machine, disk, on_ec2):
    grow_tree(disk)
    before = described(disk)
    machine.save()
    erase(disk)
    allowed = iter([True, True])
    on_ec2.meddle = lambda method, path, body: body if next(allowed, False) else (403, "AccessDenied")
    assert (machine.restore()["error"], list(disk.iterdir())) == ("S3 answered AccessDenied", [])
    on_ec2.meddle = lambda method, path, body: body
    machine.write(disk / ".gpu-warden-restoring-x/files/half", "as a power cut leaves it")
    assert machine.check()["local_bytes"] == 0
    machine.restore()
    assert described(disk) == before


def test_a_replaced_copy_is_never_unpacked(machine, disk, address, on_ec2):
    key = stored(on_ec2)[0]
    changed = bytearray(on_ec2.s3.get_object(Bucket="saved", Key=key)["Body"].read())
    changed[-1] ^= 1
    on_ec2.s3.put_object(Bucket="saved", Key=key, Body=bytes(changed))
    assert "has been changed" in machine.restore()["error"]
    assert (machine.by_hand(address).returncode, list(disk.iterdir())) == (1, [])


def test_an_administrator_can_unpack_it_elsewhere_without_the_host(machine, disk, address, on_ec2, tmp_path):
    assert machine.by_hand("--to", tmp_path / "here").returncode == 0
    assert NOT_BACK in machine.login()
    shutil.rmtree(machine.root / "var")
    assert machine.by_hand(f" {address}\n", "--to", tmp_path / "there").returncode == 0
    for folder in ("here", "there"):
        assert contents(tmp_path / folder) == {f"{disk}/model".lstrip("/"): "weights"}
    on_ec2.meddle = lambda method, path, body: (403, "AccessDenied") if path.endswith(".key") else body
    refused = machine.by_hand(address, "--to", tmp_path / "never")
    assert (refused.returncode, "administrator's credentials" in refused.stderr) == (1, True)


def test_a_copy_of_format_1_opens(machine, on_ec2, tmp_path):
    """Never make these two files anew: every later release must open them. The tar's padding was cut off."""
    key = f"{ARN}/{BOOT}-00000001.tar.enc"
    for ending in ("", ".key"):
        body = Path(__file__).with_name(f"format-1.tar.enc{ending}").read_bytes()
        on_ec2.s3.put_object(Bucket="saved", Key=key + ending, Body=body)
    assert machine.by_hand(f"s3://saved/{key}", "--to", tmp_path / "old").returncode == 0
    assert contents(tmp_path / "old") == {"nvme/model": "weights"}


def plain_copy(machine, on_ec2, members, boot=BOOT):
    """As release 0.1.0 made and listed it."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, traits in members.items():
            member = tarfile.TarInfo(str(name).lstrip("/"))
            for trait, value in {"uid": os.geteuid(), "gid": os.getegid(), **traits}.items():
                setattr(member, trait, value)
            tar.addfile(member, io.BytesIO(b"x" * member.size))
    on_ec2.s3.put_object(Bucket="saved", Key=f"{ARN}/{boot}.tar", Body=packed.getvalue())
    listing = machine.root / "var/lib/gpu-warden/copies"
    return machine.write(
        listing, (listing.read_text() if listing.exists() else "") + f"s3://saved/{ARN}/{boot}.tar 1\n"
    )


def test_copies_of_release_0_1_come_back_and_one_that_has_expired_is_no_failure(machine, disk, on_ec2):
    erase(disk)
    for day in (10, 11, 12):
        plain_copy(machine, on_ec2, {disk / f"day {day}": {"size": 1}}, f"202701{day}T020000Z")
    on_ec2.s3.delete_object(Bucket="saved", Key=stored(on_ec2)[0])
    assert machine.restore()["error"] == ""
    assert contents(disk) == {"day 11": "x", "day 12": "x"}


def test_one_of_those_that_is_newer_than_its_listing_is_not_unpacked(machine, disk, on_ec2):
    erase(disk)
    os.utime(plain_copy(machine, on_ec2, {disk / "planted": {}}), (time.time() - 3600,) * 2)
    assert ("has been changed" in machine.restore()["error"], list(disk.iterdir())) == (True, [])


@pytest.mark.parametrize("way", ["through a link", "by dots", "a hard link", "by its name"])
def test_nor_can_one_reach_outside_the_disk(machine, disk, on_ec2, tmp_path, way):
    secret = machine.write(tmp_path / "outside/secret", "x")
    link = {disk / "out": {"type": tarfile.SYMTYPE, "linkname": str(secret.parent)}}
    members = {
        "through a link": link | {disk / "out/planted": {}},
        "by dots": {disk / "../outside/planted": {}},
        "a hard link": {disk / "stolen": {"type": tarfile.LNKTYPE, "linkname": str(secret)}},
        "by its name": {disk / "a": {}, secret.parent / "planted": {}},
    }
    plain_copy(machine, on_ec2, members[way])
    assert machine.restore()["error"]
    assert (list(secret.parent.iterdir()), secret.stat().st_nlink) == ([secret], 1)


def test_or_make_a_setuid_program(machine, disk, on_ec2):
    plain_copy(machine, on_ec2, {disk / "shell": {"mode": 0o4755}})
    machine.restore()
    assert stat.S_IMODE((disk / "shell").stat().st_mode) == 0o755
