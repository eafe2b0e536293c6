"""Reading how a host was launched, so that `restore` can launch it again."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpu_warden.aws.clients import FAILURES, Clients, describe, is_lasting
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.log import log

from ..model.state import Blueprint, SavedVolume

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceNetworkInterfaceTypeDef


def read_blueprint(clients: Clients, host: Host, snapshot_of: dict[str, str], was_public: bool) -> Blueprint:
    """What EC2 forgets an hour after a termination. `snapshot_of` maps each saved volume to its snapshot."""
    ec2 = clients.ec2
    instance = ec2.describe_instances(InstanceIds=[host.id])["Reservations"][0]["Instances"][0]
    details = {volume["VolumeId"]: volume for volume in ec2.describe_volumes(VolumeIds=list(snapshot_of))["Volumes"]}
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
        uefi_data=_uefi_data(clients, host) if boot_mode == "uefi" else "",
    )


def _uefi_data(clients: Clients, host: Host) -> str:
    """Empty if AWS refuses for good, and `restore` then says what is not kept."""
    try:
        return clients.ec2.get_instance_uefi_data(InstanceId=host.id).get("UefiData", "")
    except FAILURES as error:
        if not is_lasting(error):
            raise
        log.warning("Could not read the UEFI variables of %s: %s", host.id, describe(error))
        return ""


def _is_primary(card: InstanceNetworkInterfaceTypeDef) -> bool:
    attachment = card.get("Attachment", {})
    return attachment.get("DeviceIndex") == 0 and not attachment.get("NetworkCardIndex")
