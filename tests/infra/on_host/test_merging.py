"""A restore onto a disk that has files of its own."""

import os
import sqlite3
import stat
from contextlib import closing

import pytest

from tests.infra.on_host.machine import BOOT, NEXT_BOOT, as_root, erase
from tests.infra.on_host.trees import contents, share_with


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
    machine.write(disk / f"{disk.name}.saved-{BOOT}/earlier", "x").parent.chmod(0o700)  # as we leave it
    os.chown(disk / "model", 1001, 1001)
    disk.chmod(0o700)
    machine.save()
    erase(disk)
    machine.write(disk / "PG_VERSION", "new")
    os.chown(disk, 70, 70)
    disk.chmod(0o700)  # as PostgreSQL sets it
    assert machine.restore()["error"] == ""
    assert (disk.stat().st_uid, stat.S_IMODE(disk.stat().st_mode)) == (70, 0o700)
    assert contents(disk / f"{disk.name}.saved-{BOOT}-2") == {"PG_VERSION": "old", "model": "weights"}


@as_root
@pytest.mark.parametrize("folder", ["theirs", "theirs.saved-1"])
def test_what_a_closed_disk_hid_stays_hidden_and_the_new_store_is_not_locked_out(machine, disk, on_ec2, folder):
    machine.write(disk / "WiredTiger", "old")
    os.chown(machine.write(disk / folder / "thesis", "x").parent, 1001, 1001)
    os.chown(disk, 0, 2000)
    disk.chmod(0o770)
    machine.save()
    erase(disk)
    machine.write(disk / "WiredTiger", "new")
    os.chown(disk, 0, 100)
    disk.chmod(0o1777)
    machine.restore()
    aside = disk / f"{disk.name}.saved-{BOOT}"
    assert contents(aside) == {"WiredTiger": "old", "model": "weights", f"{folder}/thesis": "x"}
    access = [(found.st_gid, stat.S_IMODE(found.st_mode)) for found in (aside.stat(), disk.stat())]
    assert access == [(2000, 0o770), (100, 0o1777)]


@as_root
@pytest.mark.parametrize(("kind", "is_moved"), [("access", True), ("default", False)])
def test_only_an_acl_that_can_hide_files_closes_a_disk(machine, disk, on_ec2, kind, is_moved):
    machine.write(disk / "WiredTiger", "old")
    os.chown(machine.write(disk / "theirs/thesis", "x").parent, 1001, 1001)
    share_with(disk, 1002, kind)
    disk.chmod(0o755)
    machine.save()
    erase(disk)
    machine.write(disk / "WiredTiger", "new")
    machine.restore()
    place = disk / f"{disk.name}.saved-{BOOT}" if is_moved else disk
    assert list(disk.rglob("thesis")) == [place / "theirs/thesis"]


@as_root
@pytest.mark.parametrize("is_link", [True, False])
def test_files_that_look_like_the_saved_ones_give_nobodys_folder_away(machine, disk, on_ec2, is_link):
    work = machine.write(disk / "work/notes", "x").parent
    (work / "out").symlink_to(work / "out") if is_link else machine.write(work / "out/same", "same")
    os.chown(work, 1001, 1001)
    machine.save()
    erase(disk)
    machine.write(work / "out/same", "same")
    os.chown(work, 1002, 1002)
    machine.restore()
    assert (work.stat().st_uid, contents(work)) == (1002, {"out/same": "same"})
    assert (disk / f"work.saved-{BOOT}/notes").read_text() == "x"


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
