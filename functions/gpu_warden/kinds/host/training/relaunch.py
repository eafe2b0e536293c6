"""Launching a terminated host again from its snapshots."""

import time
from typing import Any

from gpu_warden.aws.clients import FAILURES, Clients, as_tags, describe
from gpu_warden.core.tags import Tags
from gpu_warden.log import log

from ..model.state import Blueprint


def relaunch(clients: Clients, old_id: str, instance_type: str, blueprint: Blueprint, tags: Tags) -> str:
    """A root volume can come from a snapshot only by way of an image, which is removed again afterwards."""
    ec2 = clients.ec2
    image = _register(clients, old_id, blueprint)
    request: dict[str, Any] = {"NetworkInterfaces": [_card(blueprint)], **_isolation(blueprint)}
    if blueprint.instance_profile:
        request["IamInstanceProfile"] = {"Arn": blueprint.instance_profile}
    if blueprint.key_name:
        request["KeyName"] = blueprint.key_name
    if tags:
        request["TagSpecifications"] = [{"ResourceType": "instance", "Tags": as_tags(tags)}]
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


def _isolation(blueprint: Blueprint) -> dict[str, Any]:
    cores = blueprint.unthreaded_cores
    return _given(
        Placement=_given(Tenancy=blueprint.tenancy),
        EnclaveOptions=_given(Enabled=blueprint.enclave),
        CpuOptions=_given(AmdSevSnp=blueprint.sev_snp and "enabled", CoreCount=cores, ThreadsPerCore=cores and 1),
    )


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
