"""How each monthly price of storage is found in the price list, and what it is in us-east-1 if that does not answer."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from .own_cost import SNAPSHOT_GIGABYTE

_REGION_PREFIX = r"([A-Z]{2,4}\d?-)?"
_VOLUMES = {"gp2": 0.10, "gp3": 0.08, "io1": 0.125, "io2": 0.125, "st1": 0.045, "sc1": 0.015}
_IOPS = {"gp3": ("gp3", 0.005), "io1": ("piops", 0.065), "io2": ("io2", 0.065)}
_LUSTRE_SSD = {None: 0.14, 125: 0.145, 250: 0.21, 500: 0.34, 1000: 0.60}


class Rate(NamedTuple):
    service: str
    family: str
    fallback: float | None
    usage_type: str = ""  # without the region
    attributes: tuple[tuple[str, str], ...] = ()

    def fits(self, product: Mapping[str, str]) -> bool:
        if self.usage_type and not re.fullmatch(_REGION_PREFIX + self.usage_type, product.get("usagetype", "")):
            return False
        return all(product.get(name) == value for name, value in self.attributes)


# These are for a gigabyte, except for gp3's throughput, which is for a GiB/s.
GP3_THROUGHPUT = Rate("AmazonEC2", "Provisioned Throughput", 40.96, "EBS:VolumeP-Throughput.gp3")
SNAPSHOT = Rate("AmazonEC2", "Storage Snapshot", SNAPSHOT_GIGABYTE, "EBS:SnapshotUsage")
ARCHIVED_SNAPSHOT = Rate("AmazonEC2", "Storage Snapshot", 0.0125, "EBS:SnapshotArchiveStorage")
S3_STANDARD = Rate("AmazonS3", "Storage", 0.023, "TimedStorage-ByteHrs")
S3_COLDEST_INSTANT_TIER = Rate("AmazonS3", "Storage", 0.004, "TimedStorage-INT-AIA-ByteHrs")
STUDIO_SPACE = Rate("AmazonSageMaker", "Storage", 0.112, "Studio:VolumeUsage.gp3")


def volume_rate(volume_type: str) -> Rate:
    return Rate("AmazonEC2", "Storage", _VOLUMES.get(volume_type), attributes=(("volumeApiName", volume_type),))


def iops_rate(volume_type: str) -> Rate:
    """Only gp3, io1 and io2 have one."""
    ending, fallback = _IOPS[volume_type]
    return Rate("AmazonEC2", "System Operation", fallback, f"EBS:VolumeP-IOPS.{ending}")


def lustre_rate(storage_type: str, throughput: int | None) -> Rate:
    """`throughput` is in MB/s for each TiB. A scratch file system has none."""
    wanted = {"fileSystemType": "Lustre", "storageType": storage_type, "throughputCapacity": str(throughput or "N/A")}
    fallback = _LUSTRE_SSD.get(throughput) if storage_type == "SSD" else None
    return Rate("AmazonFSx", "Storage", fallback, attributes=tuple(wanted.items()))
