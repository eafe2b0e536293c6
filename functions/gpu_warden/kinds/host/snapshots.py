"""The snapshots that make a termination reversible."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC
from typing import TYPE_CHECKING

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, Json, Pace, chunks, code_of, describe, is_lasting, log, parse_each, tag_map
from gpu_warden.core.ec2 import Host, Snapshot

from .rules.state import Blueprint, SavedVolume

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceNetworkInterfaceTypeDef, InstanceSpecificationTypeDef, TagTypeDef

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


def _is_primary(card: InstanceNetworkInterfaceTypeDef) -> bool:
    attachment = card.get("Attachment", {})
    return attachment.get("DeviceIndex") == 0 and not attachment.get("NetworkCardIndex")


class Snapshots:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._pace = Pace(per_second=5, burst=50)

    def ours(self) -> list[Snapshot]:
        described = self._where("tag-key", [SNAPSHOT_OF])
        return list(filter(None, parse_each(described, _snapshot, lambda _, why: log.warning(why), name="SnapshotId")))

    def of(self, host_id: str) -> list[Snapshot]:
        """With our tag or without it, the oldest first."""
        found = (_snapshot(described, host_id) for described in self._where("description", [_description(host_id)]))
        return sorted(filter(None, found), key=lambda snapshot: snapshot.began)

    def existing(self, ids: Collection[str]) -> set[str]:
        """With our tag or without it."""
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
        tags: list[TagTypeDef] = [
            {"Key": SNAPSHOT_OF, "Value": host.id},
            {"Key": "Name", "Value": host.tags.get("Name", host.id)},
        ]
        self._pace.wait()
        answer = self._clients.ec2.create_snapshots(
            InstanceSpecification=which,
            Description=_description(host.id),
            TagSpecifications=[{"ResourceType": "snapshot", "Tags": tags}],
        )
        return [snapshot["SnapshotId"] for snapshot in answer["Snapshots"]]

    def delete(self, snapshot: Snapshot) -> bool:
        """False if an image needs it, or it is gone already."""
        self._pace.wait()
        try:
            self._clients.ec2.delete_snapshot(SnapshotId=snapshot.id)
        except FAILURES as error:
            if code_of(error) not in ("InvalidSnapshot.InUse", "InvalidSnapshot.NotFound"):
                raise
            return False
        return True

    def blueprint(self, host: Host, snapshot_of: dict[str, str], was_public: bool) -> Blueprint:
        """What EC2 forgets an hour after a termination. `snapshot_of` maps each saved volume to its snapshot."""
        ec2 = self._clients.ec2
        instance = ec2.describe_instances(InstanceIds=[host.id])["Reservations"][0]["Instances"][0]
        details = {
            volume["VolumeId"]: volume for volume in ec2.describe_volumes(VolumeIds=list(snapshot_of))["Volumes"]
        }
        saved = []
        for volume in (volume for volume in host.volumes if volume.id in snapshot_of):
            detail = details[volume.id]
            kind = detail["VolumeType"]
            iops = detail.get("Iops") if kind in ("gp3", "io1", "io2") else None  # reported for gp2, but not settable
            saved.append(
                SavedVolume(
                    device=volume.device,
                    snapshot=snapshot_of[volume.id],
                    is_root=volume.is_root,
                    type=kind,
                    iops=iops,
                    throughput=detail.get("Throughput"),
                    dies_with_host=volume.dies_with_host,
                )
            )
        cards = instance.get("NetworkInterfaces", [])
        card: InstanceNetworkInterfaceTypeDef = next(filter(_is_primary, cards), None) or {}
        groups = card.get("Groups", instance.get("SecurityGroups", []))
        metadata = instance.get("MetadataOptions", {})
        cpu = instance.get("CpuOptions", {})
        takes_cpu_options = instance["Architecture"] == "x86_64" and not host.type.startswith("t2.")
        unthreaded = takes_cpu_options and cpu.get("ThreadsPerCore") == 1
        boot_mode = instance.get("CurrentInstanceBootMode", "")
        return Blueprint(
            volumes=tuple(saved),
            architecture=instance["Architecture"],
            subnet=instance.get("SubnetId", ""),
            security_groups=tuple(group["GroupId"] for group in groups),
            instance_profile=instance.get("IamInstanceProfile", {}).get("Arn", ""),
            key_name=instance.get("KeyName", ""),
            boot_mode=boot_mode,
            hop_limit=metadata.get("HttpPutResponseHopLimit", 2),
            surviving_volumes=tuple(volume.id for volume in host.volumes if not volume.dies_with_host),
            public_address=was_public or "PublicIpAddress" in instance,
            ipv6_addresses=len(card.get("Ipv6Addresses", [])),
            source_dest_check=instance.get("SourceDestCheck", True),
            metadata=metadata.get("HttpEndpoint") != "disabled",
            metadata_ipv6=metadata.get("HttpProtocolIpv6") == "enabled",
            metadata_tags=metadata.get("InstanceMetadataTags") == "enabled",
            tenancy=instance.get("Placement", {}).get("Tenancy", "default"),
            enclave=instance.get("EnclaveOptions", {}).get("Enabled", False),
            tpm=instance.get("TpmSupport", ""),
            sev_snp=cpu.get("AmdSevSnp") == "enabled",
            unthreaded_cores=cpu.get("CoreCount", 0) if unthreaded else 0,
            uefi_data=self._uefi_data(host) if boot_mode == "uefi" else "",
        )

    def _uefi_data(self, host: Host) -> str:
        """Empty if AWS refuses for good, and `restore` then says what is not kept."""
        try:
            return self._clients.ec2.get_instance_uefi_data(InstanceId=host.id).get("UefiData", "")
        except FAILURES as error:
            if not is_lasting(error):
                raise
            log.warning("Could not read the UEFI variables of %s: %s", host.id, describe(error))
            return ""
