"""The instance that this process runs on: who it is, and whether a folder lies on its instance store."""

import os
from pathlib import Path
from typing import NamedTuple

from gpu_warden.on_host.instance_store import is_instance_store
from gpu_warden.on_host.metadata import read_metadata

BLOCK_DEVICES = Path("/sys/dev/block")


class ThisHost(NamedTuple):
    id: str
    region: str


def this_host() -> ThisHost | None:
    """Returns None off EC2."""
    host_id = read_metadata("meta-data/instance-id")
    region = read_metadata("meta-data/placement/region") if host_id else ""
    return ThisHost(id=host_id, region=region) if region else None


def has_interruption_notice() -> bool:
    return bool(read_metadata("meta-data/spot/instance-action"))


def is_on_instance_store(folder: Path) -> bool:
    device = folder.stat().st_dev
    return is_instance_store(BLOCK_DEVICES / f"{os.major(device)}:{os.minor(device)}")
