"""Launching a terminated host again from its snapshots."""

import time
from typing import Any

from gpu_warden.aws.clients import FAILURES, Clients, as_tags, describe, log
from gpu_warden.core.tags import Tags

from .rules.state import Blueprint


def relaunch(clients: Clients, old_id: str, instance_type: str, blueprint: Blueprint, tags: Tags) -> str:
    """A root volume can come from a snapshot only by way of an image, which is removed again afterwards."""
    ec2 = clients.ec2
    image = _register(clients, old_id, blueprint)
    request: dict[str, Any] = {}
    if blueprint.subnet:
        request["SubnetId"] = blueprint.subnet
    if blueprint.security_groups:
        request["SecurityGroupIds"] = list(blueprint.security_groups)
    if blueprint.instance_profile:
        request["IamInstanceProfile"] = {"Arn": blueprint.instance_profile}
    if blueprint.key_name:
        request["KeyName"] = blueprint.key_name
    if tags:
        request["TagSpecifications"] = [{"ResourceType": "instance", "Tags": as_tags(tags)}]
    request["MetadataOptions"] = {"HttpTokens": "required", "HttpPutResponseHopLimit": blueprint.hop_limit}
    try:
        # The second waiter gives up at once on an image that EC2 does not list yet.
        ec2.get_waiter("image_exists").wait(ImageIds=[image], WaiterConfig={"Delay": 3})
        ec2.get_waiter("image_available").wait(ImageIds=[image], WaiterConfig={"Delay": 3})
        launched = ec2.run_instances(ImageId=image, InstanceType=instance_type, MinCount=1, MaxCount=1, **request)  # type: ignore[arg-type]
        return launched["Instances"][0]["InstanceId"]
    finally:
        try:
            ec2.deregister_image(ImageId=image)
        except FAILURES as error:
            log.warning("The image %s is left behind, and keeps its snapshots: %s", image, describe(error))


def _register(clients: Clients, old_id: str, blueprint: Blueprint) -> str:
    mappings = []
    for volume in blueprint.volumes:
        tuning = {key: value for key, value in (("Iops", volume.iops), ("Throughput", volume.throughput)) if value}
        ebs = {"SnapshotId": volume.snapshot, "VolumeType": volume.type, "DeleteOnTermination": True, **tuning}
        mappings.append({"DeviceName": volume.device, "Ebs": ebs})
    request: dict[str, Any] = {
        "Name": f"gpu-warden-restore-{old_id}-{time.time():.0f}",
        "Architecture": blueprint.architecture,
        "RootDeviceName": next(volume.device for volume in blueprint.volumes if volume.is_root),
        "BlockDeviceMappings": mappings,
        **({"BootMode": blueprint.boot_mode} if blueprint.boot_mode else {}),
    }
    return clients.ec2.register_image(VirtualizationType="hvm", EnaSupport=True, **request)["ImageId"]
