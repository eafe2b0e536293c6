"""The snapshots that make a termination reversible."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC
from typing import TYPE_CHECKING

from gpu_warden.core.chunks import chunks
from gpu_warden.core.facts.ec2 import Host, Snapshot
from gpu_warden.log import log

from .account import Account
from .clients import FAILURES, Json, Pace, as_tags, code_of, parse_each, tag_map

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceSpecificationTypeDef

SNAPSHOT_OF = "gpu-warden:snapshot-of"


def _description(host_id: str) -> str:
    return f"gpu-warden: {host_id} before termination"


def _snapshot(described: Json, host_id: str = "") -> Snapshot | None:
    """A user's copy can inherit the tag, but has another description and no real volume."""
    tags = tag_map(described.get("Tags", []))
    host_id = host_id or tags[SNAPSHOT_OF]
    if described.get("Description") != _description(host_id) or described["VolumeId"] == "vol-ffffffff":
        return None
    return Snapshot(
        id=described["SnapshotId"],
        host_id=host_id,
        volume_id=described["VolumeId"],
        began=described["StartTime"].astimezone(UTC),
        status=described["State"] if described["State"] in ("completed", "error") else "pending",
        gigabytes=described.get("FullSnapshotSizeInBytes", 0) / 2**30 or described.get("VolumeSize", 0),
        is_tagged=SNAPSHOT_OF in tags,
    )


class Snapshots:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._pace = Pace(per_second=5, burst=50)

    def ours(self) -> list[Snapshot]:
        described = self._where("tag-key", [SNAPSHOT_OF])
        return list(filter(None, parse_each(described, _snapshot, lambda _, why: log.warning(why), name="SnapshotId")))

    def of(self, host_id: str) -> list[Snapshot]:
        """Lists our snapshots of that host, with our tag or without it, the oldest first."""
        found = (_snapshot(described, host_id) for described in self._where("description", [_description(host_id)]))
        return sorted(filter(None, found), key=lambda snapshot: snapshot.began)

    def existing(self, ids: Collection[str]) -> set[str]:
        """Returns the ids of those that still exist, with our tag or without it."""
        batches = chunks(sorted(ids), size=200)
        return {described["SnapshotId"] for batch in batches for described in self._where("snapshot-id", batch)}

    def _where(self, name: str, values: Sequence[str]) -> Iterator[Json]:
        pages = self._clients.ec2.get_paginator("describe_snapshots").paginate(
            OwnerIds=["self"], Filters=[{"Name": name, "Values": values}], PaginationConfig={"PageSize": 1000}
        )
        return (dict(snapshot) for page in pages for snapshot in page["Snapshots"])

    def take(self, host: Host) -> list[str]:
        which: InstanceSpecificationTypeDef = {"InstanceId": host.id}
        if survivors := [volume.id for volume in host.volumes if not volume.needs_snapshot]:
            which["ExcludeDataVolumeIds"] = survivors[:40]
        tags = as_tags({SNAPSHOT_OF: host.id, "Name": host.tags.get("Name", host.id)})
        self._pace.wait()
        answer = self._clients.ec2.create_snapshots(
            InstanceSpecification=which,
            Description=_description(host.id),
            TagSpecifications=[{"ResourceType": "snapshot", "Tags": tags}],
        )
        return [snapshot["SnapshotId"] for snapshot in answer["Snapshots"]]

    def delete(self, snapshot: Snapshot) -> bool:
        """Returns False if an image needs it, or it is gone already."""
        self._pace.wait()
        try:
            self._clients.ec2.delete_snapshot(SnapshotId=snapshot.id)
        except FAILURES as error:
            if code_of(error) not in ("InvalidSnapshot.InUse", "InvalidSnapshot.NotFound"):
                raise
            return False
        return True
