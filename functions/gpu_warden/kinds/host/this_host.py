"""The instance that this process runs on: who it is, and whether a folder lies on its instance store."""

import os
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

BLOCK_DEVICES = Path("/sys/dev/block")
_INSTANCE_STORE = "Instance Storage"  # in the model name of such an NVMe disk


class ThisHost(NamedTuple):
    id: str
    region: str


def metadata_is_disabled() -> bool:
    return os.environ.get("AWS_EC2_METADATA_DISABLED", "").strip().lower() == "true"


def this_host() -> ThisHost | None:
    """None off EC2. It speaks IMDSv2 only, and never through a proxy."""
    if metadata_is_disabled():
        return None
    endpoint = (os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or "http://169.254.169.254").rstrip("/")

    def ask(path: str, headers: dict[str, str], method: str = "GET") -> str:
        request = Request(f"{endpoint}/latest/{path}", headers=headers, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=2) as answer:
            return str(answer.read().decode().strip())

    try:
        token = {"X-aws-ec2-metadata-token": ask("api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"}, "PUT")}
        return ThisHost(ask("meta-data/instance-id", token), ask("meta-data/placement/region", token))
    except (OSError, HTTPException):
        return None


def is_on_instance_store(folder: Path) -> bool:
    device = folder.stat().st_dev
    disks = _disks_under((BLOCK_DEVICES / f"{os.major(device)}:{os.minor(device)}").resolve())
    return any(_INSTANCE_STORE in model.read_text() for disk in disks for model in disk.glob("device/model"))


def _disks_under(device: Path) -> Iterator[Path]:
    """Through partitions, RAID and LVM, which the Deep Learning AMI uses."""
    device = device.parent if (device / "partition").exists() else device
    yield device
    for member in device.glob("slaves/*"):
        yield from _disks_under(member.resolve())
