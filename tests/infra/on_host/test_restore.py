"""The document `gpu-warden-restore`, and `restore-local`, which does the same by hand."""

import shutil
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpu_warden.on_host.copies.copy_notes import Note
from gpu_warden.on_host.copies.unpacking import put_on_disk, put_under
from gpu_warden.on_host.names import number_of
from gpu_warden.on_host.system import CopyFailed
from tests.infra.on_host.machine import BOOT, NEXT_BOOT, erase, stored
from tests.infra.on_host.trees import contents, described, grow_tree
from tests.loopback_host import ARN, HOST

NOT_BACK = "not back yet"


@pytest.fixture
def address(machine, disk, on_ec2):
    """Of a copy that waits, after the next start."""
    saved = machine.save()
    erase(disk)
    return saved["address"]


def test_by_hand_a_real_tree_comes_back_as_it_was(machine, disk, on_ec2):
    grow_tree(disk)
    before = described(disk)
    address = machine.save()["address"]
    erase(disk)
    done = machine.by_hand()
    assert (done.returncode, done.stderr, address in done.stdout) == (0, "", True)
    assert described(disk) == before
    assert "No copy waits" in machine.by_hand().stdout
    assert [copy["address"] for copy in machine.restore()["done"]] == [address]


def test_a_login_is_told_from_the_stop_until_the_files_are_back(machine, disk, on_ec2):
    machine.format("1a")
    machine.save()
    assert machine.login() == ""
    machine.format("2b")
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


@pytest.mark.parametrize("who", ["the stack", "a person"])
def test_a_copy_that_was_back_in_an_earlier_boot_is_not_called_back_until_it_is(machine, disk, address, who):
    machine.restore()
    erase(disk)
    machine.write(disk / "boot.log", "up")
    table = (machine.root / "proc/self/mountinfo").read_text()
    machine.write("proc/self/mountinfo", "")
    as_the_stack_asks = {"bootedAt": int(time.time()) + 5, "wanted": f"0,{number_of(address)}"}
    assert machine.restore(**as_the_stack_asks)["done"] == []
    machine.write("proc/self/mountinfo", table)
    machine.save(f"{datetime.now(UTC) + timedelta(seconds=2):%Y%m%dT%H%M%SZ}")  # it does not have that copy's files
    erase(disk)
    if who == "a person":
        assert machine.by_hand().returncode == 0
    else:
        assert address in [copy["address"] for copy in machine.restore(**as_the_stack_asks)["done"]]
    assert contents(disk) == {"boot.log": "up", "model": "weights"}


def test_a_copy_that_has_been_back_comes_again_only_if_the_stack_names_it(machine, disk, address):
    machine.restore()
    erase(disk)
    machine.restore(bootedAt=int(time.time()) + 5, wanted="0")
    assert contents(disk) == {}


def test_by_hand_a_copy_that_may_have_expired_is_a_failure_but_tells_no_login(machine, disk, address, on_ec2):
    machine.restore()
    erase(disk)
    on_ec2.meddle = lambda *_: (403, "AccessDenied")
    done = machine.by_hand()
    assert (done.returncode, "expired since" in done.stderr, machine.login()) == (1, True, "")


@pytest.mark.parametrize("has_been_back", [False, True])
def test_a_deleted_copy_fails_restores_only_while_the_stack_wants_it(machine, disk, address, on_ec2, has_been_back):
    if has_been_back:
        machine.restore()
        erase(disk)
    on_ec2.meddle = lambda method, path, body: (403, "AccessDenied") if BOOT in path else body
    ask = partial(machine.restore, bootedAt=int(time.time()) + 5)
    assert ask(wanted=number_of(address))["error"]
    machine.write(disk / "work", "x")
    later = number_of(machine.save(NEXT_BOOT)["address"])
    erase(disk)
    assert ask(wanted=f"{number_of(address)},{later}")["error"]
    assert (ask(wanted=later)["error"], machine.login(), contents(disk)) == ("", "", {"work": "x"})
    on_ec2.meddle = lambda method, path, body: body
    ask(wanted=later)
    assert contents(disk) == {"work": "x", "model": "weights"}


def test_those_that_the_stack_names_are_listed_first(machine, disk, address):
    machine.restore()
    notes = machine.root / "var/lib/gpu-warden/notes"
    for number in range(1, 13):
        later = Note(f"s3://saved/{number}", BOOT, size=1, saved_ns=0, done_at=int(time.time()) + 5)
        machine.write(notes / f"{number}/note.json", later.as_json())
    assert machine.restore(wanted=f"0,{number_of(address)}")["done"][0]["address"] == address


def test_the_copy_of_this_very_disk_is_not_unpacked_onto_it(machine, disk, on_ec2):
    machine.format("1a")
    machine.save()
    (disk / "model").rename(disk / "better")
    answer = machine.restore(bootedAt=int(datetime.fromisoformat(BOOT).timestamp()))
    assert (answer["done"], answer["error"], machine.by_hand().returncode) == ([], "", 0)
    assert (contents(disk), machine.login()) == ({"better": "weights"}, "")
    machine.format("2b")
    assert NOT_BACK in machine.login()


def test_what_a_killed_restore_left_is_removed_before_the_room_is_measured(monkeypatch, tmp_path):
    left = tmp_path / ".gpu-warden-restoring-x"
    left.mkdir()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0 if left.exists() else 5))
    note = Note(address="s3://saved/a", boot=BOOT, size=9, saved_ns=0)
    for put in (partial(put_under, note, [], tmp_path), partial(put_on_disk, note, [], [str(tmp_path)])):
        left.mkdir(exist_ok=True)
        with pytest.raises(CopyFailed, match="only 5 bytes is free"):
            put()


def test_giving_up_comes_after_unpacking_elsewhere_and_is_not_called_back(machine, disk, address, on_ec2, tmp_path):
    on_ec2.meddle = lambda *_: (403, "AccessDenied")
    assert machine.by_hand(address, "--to", tmp_path / "old", "--give-up").returncode == 1
    assert NOT_BACK in machine.login()
    on_ec2.meddle = lambda method, path, body: body
    assert machine.by_hand(address, "--to", tmp_path / "old", "--give-up").returncode == 0
    assert list(contents(tmp_path / "old").values()) == ["weights"]
    assert (machine.restore()["given_up"], machine.login(), contents(disk)) == ([address], "", {})


def test_a_mistyped_address_tells_no_login_anything(machine, disk, address):
    machine.restore()
    done = machine.by_hand(address.removesuffix(".enc"))
    assert (done.returncode, f"{address} (7 bytes)" in done.stderr, machine.login()) == (1, True, "")


def test_a_host_from_an_image_of_this_one_lacks_nothing(machine, disk, on_ec2):
    machine.write("sys/devices/virtual/dmi/id/board_asset_tag", f"{HOST}\n")
    machine.save()
    erase(disk)
    assert NOT_BACK in machine.login()
    machine.write("sys/devices/virtual/dmi/id/board_asset_tag", "i-0b\n")
    on_ec2.metadata = {path: text.replace(HOST, "i-0b") for path, text in on_ec2.metadata.items()}
    on_ec2.meddle = lambda method, path, body: (403, "AccessDenied") if HOST in path else body
    assert machine.login() == ""
    machine.write(disk / "own", "x")
    machine.save(NEXT_BOOT)
    erase(disk)
    assert [machine.restore()["error"] for _ in range(2)] == ["", ""]
    assert (contents(disk), machine.login()) == ({"own": "x"}, "")


def test_the_check_names_the_copies_that_wait(machine, address):
    just_now = pytest.approx(time.time(), abs=600)
    assert machine.check()["copies"] == [{"address": address, "bytes": 7, "made": just_now, "boot": BOOT}]
    machine.restore()
    assert machine.check()["copies"] == []
