"""The copies that release 0.1.0 made."""

import io
import os
import stat
import tarfile
import time

import pytest

from tests.infra.on_host.machine import BOOT, erase, stored
from tests.infra.on_host.trees import contents
from tests.loopback_host import ARN


def plain_copy(machine, on_ec2, members, boot=BOOT):
    """As release 0.1.0 made and listed it."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, traits in members.items():
            member = tarfile.TarInfo(str(name).lstrip("/"))
            for trait, value in {"uid": os.geteuid(), "gid": os.getegid(), **traits}.items():
                setattr(member, trait, value)
            tar.addfile(member, io.BytesIO(b"x" * member.size))
    on_ec2.s3.put_object(Bucket="saved", Key=f"{ARN}/{boot}.tar", Body=packed.getvalue())
    size = sum(traits.get("size", 0) for traits in members.values())
    listing = machine.root / "var/lib/gpu-warden/copies"
    return machine.write(
        listing, (listing.read_text() if listing.exists() else "") + f"s3://saved/{ARN}/{boot}.tar {size}\n"
    )


def test_the_last_comes_back_and_an_earlier_one_if_it_was_plainly_never_put_back(machine, disk, on_ec2):
    erase(disk)
    for day, size in {10: 99, 11: 30, 12: 20, 13: 2}.items():
        plain_copy(machine, on_ec2, {disk / f"day {day}": {"size": size}}, f"202701{day}T020000Z")
    on_ec2.s3.delete_object(Bucket="saved", Key=stored(on_ec2)[0])  # it has expired
    assert [machine.restore()["error"] for _ in range(2)] == ["", ""]
    assert (contents(disk).keys(), machine.login()) == ({"day 12", "day 13"}, "")
    assert "20270111T020000Z.tar (30 bytes)" in machine.by_hand().stdout


def test_logins_after_a_new_copy_are_not_told_of_those(machine, disk, on_ec2):
    machine.format("1a")
    plain_copy(machine, on_ec2, {disk / "old": {}}, "20270101T020000Z")
    machine.save()
    assert machine.login() == ""


def test_one_that_is_newer_than_its_listing_is_not_unpacked(machine, disk, on_ec2):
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
