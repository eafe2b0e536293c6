"""The document `gpu-warden-restore`, and `restore-local`, which does the same by hand."""

import os
import shutil
import sqlite3
import stat
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpu_warden.on_host.copy_notes import Note
from gpu_warden.on_host.names import number_of
from gpu_warden.on_host.system import CopyFailed
from gpu_warden.on_host.unpacking import put_on_disk, put_under
from tests.infra.on_host.machine import BOOT, NEXT_BOOT, as_root, erase, stored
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
    assert [one["address"] for one in machine.restore()["done"]] == [address]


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


@pytest.mark.parametrize("mark", ["WiredTiger", "appendonly.aof.manifest", "MANIFEST-000005"])
def test_a_store_at_the_top_of_a_disk_comes_back_in_a_folder_of_its_own(machine, disk, on_ec2, mark):
    machine.write(disk / mark, "old")
    machine.save()
    erase(disk)
    machine.write(disk / mark, "new")
    answer = machine.restore()
    assert "It may hold other files too" in answer["kept_both"]
    assert machine.by_hand(answer["done"][0]["address"]).returncode == 0
    beside = f"{disk.name}.saved-{BOOT}"
    assert contents(disk) == {mark: "new", f"{beside}/{mark}": "old", f"{beside}/model": "weights"}


@as_root
def test_other_peoples_files_stay_out_of_that_folder_and_nothing_is_nested(machine, disk, on_ec2):
    os.chown(machine.write(disk / "theirs/thesis", "x").parent, 1001, 1001)
    machine.write(disk / "engine-id", "first")
    for boot in (BOOT, NEXT_BOOT):
        machine.save(boot)
        erase(disk)
        machine.write(disk / "engine-id", boot)
        machine.restore()
    stores = {"engine-id", *(f"{disk.name}.saved-{boot}/engine-id" for boot in (BOOT, NEXT_BOOT))}
    assert contents(disk).keys() == stores | {"theirs/thesis", f"{disk.name}.saved-{BOOT}/model"}


@as_root
def test_the_new_store_keeps_its_folder_and_gets_no_file_of_the_old_one(machine, disk, on_ec2):
    machine.write(disk / "PG_VERSION", "old")
    machine.write(disk / f"{disk.name}.saved-{BOOT}/earlier", "x")
    os.chown(disk / "model", 1001, 1001)
    disk.chmod(0o700)
    machine.save()
    erase(disk)
    machine.write(disk / "PG_VERSION", "new")
    os.chown(disk, 70, 70)
    assert machine.restore()["error"] == ""
    assert (disk.stat().st_uid, stat.S_IMODE(disk.stat().st_mode)) == (70, 0o700)
    assert contents(disk / f"{disk.name}.saved-{BOOT}-2") == {"PG_VERSION": "old", "model": "weights"}


def test_a_link_that_leads_nowhere_is_kept_like_any_file(machine, disk, on_ec2):
    (disk / "latest").symlink_to("x" * 300)
    machine.save()
    erase(disk)
    machine.write(disk / "latest", "new")
    assert f"latest.saved-{BOOT}" in machine.restore()["kept_both"]


@pytest.mark.parametrize("folder", ["", "database"])
def test_a_store_that_is_fetched_again_is_no_second_store(machine, disk, on_ec2, folder):
    for name in ("PG_VERSION", "table"):
        machine.write(disk / folder / name, name)
    address = machine.save()["address"]
    machine.write(disk / folder / "boot.log", "up")
    before = contents(disk)
    (disk / folder / "table").unlink()
    assert (machine.by_hand(address).returncode, contents(disk)) == (0, before)


def test_a_young_sqlite_database_keeps_the_rows_in_its_journal(machine, disk, on_ec2):
    def program(row):
        database = sqlite3.connect(disk / "runs.db")
        database.executescript(f"pragma journal_mode=wal; create table runs(name); insert into runs values('{row}')")
        return closing(database)

    with program("saved"):
        machine.save()
    erase(disk)
    with program("new"):
        machine.restore()
    for name, row in {"runs.db": "new", f"runs.db.saved-{BOOT}": "saved"}.items():
        with closing(sqlite3.connect(disk / name)) as database:
            assert database.execute("select name from runs").fetchall() == [(row,)]


@pytest.mark.parametrize("taken", ["runs.db", "runs.db-wal"])
def test_a_journal_follows_its_database(machine, disk, on_ec2, taken):
    for name in ("runs.db", "runs.db-wal", "other.db", "other.db-wal"):
        machine.write(disk / name, name)
    machine.save()
    erase(disk)
    machine.write(disk / taken, "new")
    machine.restore()
    beside = {f"runs.db.saved-{BOOT}": "runs.db", f"runs.db.saved-{BOOT}-wal": "runs.db-wal"}
    untouched = {"model": "weights", "other.db": "other.db", "other.db-wal": "other.db-wal"}
    assert contents(disk) == {taken: "new"} | beside | untouched


def test_dockers_store_is_never_mixed_with_the_one_that_docker_has_made_since(machine, disk, on_ec2):
    machine.write(disk / "docker/overlay2/a/diff/file", "layer")
    machine.save()
    erase(disk)
    machine.write(disk / "docker/overlay2/b/diff/file", "newer")
    assert f"docker.saved-{BOOT}. To use its store, stop the program" in machine.restore()["kept_both"]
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
        assert address in [one["address"] for one in machine.restore(**as_the_stack_asks)["done"]]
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
