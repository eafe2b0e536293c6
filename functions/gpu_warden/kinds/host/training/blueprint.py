"""Reading how a host was launched, and launching it that way again from its snapshots."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, Clients, as_tags, code_of, describe, is_lasting
from gpu_warden.core.facts.ec2 import Host, Volume
from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import Tags
from gpu_warden.log import log

from ..model.state import Blueprint, SavedVolume
from ..resize.rules.fit import Needs, why_unfit
from ..resize.specs import limits_of, no_such_type


def read_blueprint(clients: Clients, host: Host, snapshot_of: dict[str, str], was_public: bool) -> Blueprint:
    """What EC2 forgets an hour after a termination. `snapshot_of` maps each saved volume to its snapshot."""
    ec2 = clients.ec2
    instance = ec2.describe_instances(InstanceIds=[host.id])["Reservations"][0]["Instances"][0]
    details = {volume["VolumeId"]: volume for volume in ec2.describe_volumes(VolumeIds=list(snapshot_of))["Volumes"]}
    volumes = (volume for volume in host.volumes if volume.id in snapshot_of)
    cards = instance.get("NetworkInterfaces", [])
    card: Mapping[str, Any] = next(filter(_is_primary, cards), {})
    groups = card.get("Groups", instance.get("SecurityGroups", []))
    metadata = instance.get("MetadataOptions", {})
    cpu = instance.get("CpuOptions", {})
    takes_cpu_options = instance["Architecture"] == "x86_64" and not host.type.startswith("t2.")
    unthreaded = takes_cpu_options and cpu.get("ThreadsPerCore") == 1
    boot_mode = instance.get("CurrentInstanceBootMode", "")
    return Blueprint(
        volumes=tuple(_saved(volume, snapshot_of[volume.id], details[volume.id]) for volume in volumes),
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


def _saved(volume: Volume, snapshot: str, detail: Mapping[str, Any]) -> SavedVolume:
    kind = detail["VolumeType"]
    return SavedVolume(
        device=volume.device,
        snapshot=snapshot,
        is_root=volume.is_root,
        type=kind,
        iops=detail.get("Iops") if kind in ("gp3", "io1", "io2") else None,  # reported for gp2, but not settable
        throughput=detail.get("Throughput"),
        dies_with_host=volume.dies_with_host,
    )


def _uefi_data(clients: Clients, host: Host) -> str:
    """Returns nothing if AWS refuses for good, and `restore` then says what is not kept."""
    try:
        return clients.ec2.get_instance_uefi_data(InstanceId=host.id).get("UefiData", "")
    except FAILURES as error:
        if not is_lasting(error):
            raise
        log.warning("Could not read the UEFI variables of %s: %s", host.id, describe(error))
        return ""


def _is_primary(card: Mapping[str, Any]) -> bool:
    attachment = card.get("Attachment", {})
    return attachment.get("DeviceIndex") == 0 and not attachment.get("NetworkCardIndex")


def for_another_type(account: Account, blueprint: Blueprint, own_type: str, new_type: str) -> Blueprint:
    """Refuses a type on which it could not boot. Its count of cores was that of its own type."""
    if not account.instance_types.hardware_of(new_type):
        raise Refused(no_such_type(account, new_type))
    needs = Needs(
        architecture=blueprint.architecture,
        boot_mode=blueprint.boot_mode,
        has_tpm=bool(blueprint.tpm),
        has_enclave=blueprint.enclave,
        volumes=len(blueprint.volumes),
    )
    if fault := why_unfit(needs, limits_of(account, own_type), limits_of(account, new_type)):
        raise Refused(f"Nothing was launched: {new_type} {fault}.")
    return replace(blueprint, unthreaded_cores=0)


def relaunch(clients: Clients, old_id: str, instance_type: str, blueprint: Blueprint, tags: Tags) -> str:
    """A root volume can come from a snapshot only by way of an image, which is removed again afterwards."""
    ec2 = clients.ec2
    image = _register(clients, old_id, blueprint)
    cores = blueprint.unthreaded_cores
    request = _given(
        NetworkInterfaces=[_card(blueprint)],
        Placement=_given(Tenancy=blueprint.tenancy),
        EnclaveOptions=_given(Enabled=blueprint.enclave),
        CpuOptions=_given(AmdSevSnp=blueprint.sev_snp and "enabled", CoreCount=cores, ThreadsPerCore=cores and 1),
        IamInstanceProfile=_given(Arn=blueprint.instance_profile),
        KeyName=blueprint.key_name,
        TagSpecifications=[{"ResourceType": "instance", "Tags": as_tags(tags)}] if tags else None,
    )
    request["MetadataOptions"] = {
        "HttpEndpoint": _switch(blueprint.metadata),
        "HttpProtocolIpv6": _switch(blueprint.metadata_ipv6),
        "InstanceMetadataTags": _switch(blueprint.metadata_tags),
        "HttpTokens": "required",
        "HttpPutResponseHopLimit": blueprint.hop_limit,
    }
    try:
        # The second waiter gives up at once on an image that EC2 does not list yet.
        ec2.get_waiter("image_exists").wait(ImageIds=[image], WaiterConfig={"Delay": 3})
        ec2.get_waiter("image_available").wait(ImageIds=[image], WaiterConfig={"Delay": 3})
        launched = ec2.run_instances(ImageId=image, InstanceType=instance_type, MinCount=1, MaxCount=1, **request)  # type: ignore[arg-type]
    except FAILURES as error:
        if code_of(error) != "InsufficientInstanceCapacity":
            raise
        raise Refused(f"AWS has no room for it now: {describe(error)} Try another with --type or --subnet.") from None
    finally:
        try:
            ec2.deregister_image(ImageId=image)
        except FAILURES as error:
            log.warning("The image %s is left behind, and keeps its snapshots: %s", image, describe(error))
    new_id = launched["Instances"][0]["InstanceId"]
    if not blueprint.source_dest_check:  # a launch cannot turn it off
        try:
            ec2.get_waiter("instance_exists").wait(InstanceIds=[new_id])
            ec2.modify_instance_attribute(InstanceId=new_id, SourceDestCheck={"Value": False})
        except FAILURES as error:
            log.warning("The source/destination check of %s is still on: %s", new_id, describe(error))
    return new_id


def _switch(on: bool) -> str:
    return "enabled" if on else "disabled"


def _card(blueprint: Blueprint) -> dict[str, Any]:
    """Both kinds of address are always stated, or the subnet would choose."""
    return {
        "DeviceIndex": 0,
        "DeleteOnTermination": True,
        "AssociatePublicIpAddress": blueprint.public_address,
        "Ipv6AddressCount": blueprint.ipv6_addresses,
        **_given(SubnetId=blueprint.subnet, Groups=list(blueprint.security_groups)),
    }


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _register(clients: Clients, old_id: str, blueprint: Blueprint) -> str:
    mappings = []
    for volume in blueprint.volumes:
        tuning = _given(Iops=volume.iops, Throughput=volume.throughput)
        ebs = {"SnapshotId": volume.snapshot, "VolumeType": volume.type, "DeleteOnTermination": volume.dies_with_host}
        mappings.append({"DeviceName": volume.device, "Ebs": ebs | tuning})
    request: dict[str, Any] = {
        "Name": f"gpu-warden-restore-{old_id}-{time.time():.0f}",
        "Architecture": blueprint.architecture,
        "RootDeviceName": next(volume.device for volume in blueprint.volumes if volume.is_root),
        "BlockDeviceMappings": mappings,
        **_given(BootMode=blueprint.boot_mode, TpmSupport=blueprint.tpm, UefiData=blueprint.uefi_data),
    }
    return clients.ec2.register_image(VirtualizationType="hvm", EnaSupport=True, **request)["ImageId"]
