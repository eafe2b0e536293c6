"""Which of the host's filesystems lie on instance store."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterator, NamedTuple

from .system import ROOT, Unseen, text_of

_MODEL = "Instance Storage"  # in the model name of such an NVMe disk
_EBS_MODEL = "Elastic Block Store"
STAGING = ".gpu-warden-restoring"  # begins the name of the folder in which a copy is unpacked


class LocalDisk(NamedTuple):
    mounts: list[str]
    not_data: set[str]  # other filesystems mounted inside those, swap files, lost+found and half-unpacked copies
    filesystems: list[str]  # their links in /dev/disk/by-uuid, which outlast a reboot but not a stop


def find_local_disk() -> LocalDisk:
    mounts: list[str] = []
    not_data = set()
    devices: list[Path] = []
    lines = [line.split() for line in text_of(ROOT / "proc/self/mountinfo").splitlines()]
    for fields in sorted(lines, key=lambda fields: len(fields[3])):
        mount = _unescaped(fields[4])
        device = _device(numbers=fields[2], source=fields[fields.index("-") + 2])
        if device in devices:  # a second view may cover the very folder it shows, so it is walked like any folder
            continue
        not_data |= {mount, f"{mount}/lost+found"}
        if is_instance_store(device):
            if fields[3].rstrip("/"):  # the folder of it that is mounted
                raise Unseen(f"only a part of the local disk {device.name} is mounted")
            devices.append(device)
            mounts.append(mount)
            not_data |= set(map(str, Path(mount).glob(f"{STAGING}*")))
    swaps = [_unescaped(line.split()[0]) for line in text_of(ROOT / "proc/swaps").splitlines()[1:]]
    _check_every_disk_is_recognised()
    _check_nothing_is_hidden([*devices, *map(_named, swaps)])
    ids = (re.search(r"^E:ID_FS_UUID=([\w-]+)$", _as_udev_saw_it(device), re.MULTILINE) for device in devices)
    filesystems = [str(ROOT / "dev/disk/by-uuid" / found.group(1)) for found in ids if found]
    return LocalDisk(mounts=sorted(mounts), not_data=not_data.union(swaps), filesystems=filesystems)


def is_instance_store(device: Path) -> bool:
    """`device` is its folder in /sys."""
    return any(_MODEL in text_of(disk / "device/model") for disk in _disks_under(device.resolve()))


def _check_every_disk_is_recognised() -> None:
    """Loop, RAID and LVM devices have no `device`."""
    for hardware in ROOT.glob("sys/block/*/device"):
        model = text_of(hardware / "model").strip()
        if _MODEL not in model and _EBS_MODEL not in model:
            raise Unseen(f'the disk {hardware.parent.name} is of a model that the check does not know ("{model}")')


def _check_nothing_is_hidden(in_use: list[Path]) -> None:
    """A disk, partition or volume that was set up but is under no mount, as with ZFS, may hold anything."""
    known = {disk for device in in_use for disk in _disks_under(device)}
    partitions = (marker.parent for marker in ROOT.glob("sys/block/*/*/partition"))
    for disk in map(Path.resolve, (*ROOT.glob("sys/block/*"), *partitions)):
        is_formatted = re.search(r"^E:ID_FS_TYPE=(?!swap$).", _as_udev_saw_it(disk), re.MULTILINE)
        is_set_up = is_formatted or any(disk.glob("holders/*")) or any(disk.glob("*/partition"))
        if is_set_up and disk not in known and is_instance_store(disk):
            raise Unseen(f"the local disk {disk.name} was set up, but is not mounted")


def _as_udev_saw_it(device: Path) -> str:
    return text_of(ROOT / f"run/udev/data/b{text_of(device / 'dev').strip()}")


def _device(numbers: str, source: str) -> Path:
    by_numbers = ROOT / "sys/dev/block" / numbers
    return by_numbers.resolve() if by_numbers.exists() else _named(source)  # btrfs makes its numbers up


def _named(source: str) -> Path:
    name = Path(source).resolve().name if source.startswith("/dev/") else "none"
    return (ROOT / "sys/class/block" / name).resolve()


def _disks_under(device: Path) -> Iterator[Path]:
    """Looks through partitions, RAID and LVM, which the Deep Learning AMI uses."""
    yield device
    if (device / "partition").exists():
        yield from _disks_under(device.parent)
    for member in device.glob("slaves/*"):
        yield from _disks_under(member.resolve())


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code.group(1), 8)), path)
