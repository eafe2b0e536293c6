"""EC2 instances: finding, describing and tagging them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, Literal

from gpu_warden.core.chunks import chunks
from gpu_warden.core.facts.ec2 import CAPACITY_BLOCK, DEDICATED_HOST, Host, Power, Volume
from gpu_warden.core.tags import Tags

from .clients import ODD_REPLY, Clients, Pace, as_tags, tag_map

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef, InstanceTypeDef

# Filters are case-sensitive. These patterns are wide enough to find misspelt keys too.
_OUR_KEYS = ["gpu*", "Gpu*", "GPU*", "*arden*", "*ARDEN*"]
_ACCELERATED = ["p*", "g*", "inf*", "trn*", "dl*"]
_OTHER_TYPES = [f"{letter}*" for letter in ascii_lowercase if f"{letter}*" not in _ACCELERATED]
_LIVE: FilterTypeDef = {"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped"]}
_DELIBERATE = ("Client.UserInitiatedShutdown", "Client.InstanceInitiatedShutdown", "Client.UserInitiatedHibernate")


class Instances:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self.reads = Pace(per_second=20, burst=100)  # EC2 counts all Describe calls together
        self._tags = Pace(per_second=10, burst=100)

    def tagged(self, accelerated: list[Host] | None = None) -> list[Host]:
        """Every live host with a tag key that looks like ours. Given `accelerated()`, it lists only the other types."""
        ours: FilterTypeDef = {"Name": "tag-key", "Values": _OUR_KEYS}
        if accelerated is None:
            return self.live(ours)
        others = self.live(ours, {"Name": "instance-type", "Values": _OTHER_TYPES})
        hosts = [*filter(_is_live_and_tagged, accelerated), *others]
        return list({host.id: host for host in hosts}.values())

    def live(self, *filters: FilterTypeDef) -> list[Host]:
        return self.matching([*filters, _LIVE])

    def with_tag(self, *keys: str) -> list[Host]:
        """Lists the live hosts that have any of the keys."""
        return self.live({"Name": "tag-key", "Values": keys})

    def by_id(self, ids: Collection[str]) -> list[Host]:
        """Lists those that still exist. A filter is used because one unknown id fails a call that names ids."""
        batches = chunks(sorted(ids), size=200)
        return [host for batch in batches for host in self.matching([{"Name": "instance-id", "Values": batch}])]

    def accelerated(self, ids: Collection[str] | None = None) -> list[Host]:
        """Lists the hosts whose type may have GPUs, also if they were terminated in the last hour or so."""
        with_gpus: FilterTypeDef = {"Name": "instance-type", "Values": _ACCELERATED}
        return self.matching([with_gpus] if ids is None else [with_gpus, {"Name": "instance-id", "Values": list(ids)}])

    def matching(self, filters: list[FilterTypeDef]) -> list[Host]:
        self.reads.wait()
        paginator = self._clients.ec2.get_paginator("describe_instances")
        pages = paginator.paginate(Filters=filters, PaginationConfig={"PageSize": 500})
        reservations = (reservation for page in pages for reservation in page["Reservations"])
        return [_host(instance) for reservation in reservations for instance in reservation.get("Instances", [])]

    def volume_sizes(self, host: Host) -> list[tuple[str, int]]:
        """Returns the type and gigabytes of each of its volumes."""
        if not host.volumes:
            return []
        self.reads.wait()
        volumes = self._clients.ec2.describe_volumes(VolumeIds=[volume.id for volume in host.volumes])["Volumes"]
        return [(volume["VolumeType"], volume["Size"]) for volume in volumes]

    def is_protected(self, host_id: str, attribute: Literal["disableApiStop", "disableApiTermination"]) -> bool:
        self.reads.wait()
        answer: Any = self._clients.ec2.describe_instance_attribute(InstanceId=host_id, Attribute=attribute)
        return any(answer.get(key, {}).get("Value") for key in ("DisableApiStop", "DisableApiTermination"))

    def tag(self, host_id: str, tags: Tags) -> None:
        self._tags.wait()
        self._clients.ec2.create_tags(Resources=[host_id], Tags=as_tags(tags))


def _is_live_and_tagged(host: Host) -> bool:
    return host.power is not Power.GONE and any(fnmatchcase(key, ours) for ours in _OUR_KEYS for key in host.tags)


def _host(instance: InstanceTypeDef) -> Host:
    """A host that is described oddly is taken to be running, so that it still holds its group."""
    try:
        return _parse(instance)
    except ODD_REPLY as error:
        return Host(
            id=instance.get("InstanceId", "i-"),
            type="",
            power=Power.RUNNING,
            booted=datetime.fromtimestamp(0, UTC),
            tags=tag_map(tag for tag in instance.get("Tags") or [] if "Key" in tag),
            problem=f"EC2's description of it is unreadable ({error!r}).",
        )


def _parse(instance: InstanceTypeDef) -> Host:
    state = instance["State"]["Name"]
    cpu = instance.get("CpuOptions", {})
    placement = instance.get("Placement", {})
    stopped = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)", instance.get("StateTransitionReason", ""))
    return Host(
        id=instance["InstanceId"],
        type=instance["InstanceType"],
        power=Power.GONE if state in ("shutting-down", "terminated") else Power(state),
        booted=instance["LaunchTime"].astimezone(UTC),
        tags=tag_map(instance.get("Tags", [])),
        vcpus=cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 1) or None,
        zone=placement.get("AvailabilityZone", ""),
        private_address=instance.get("PrivateIpAddress") or instance.get("Ipv6Address", ""),
        public_address=instance.get("PublicIpAddress", ""),
        has_elastic_address=_has_elastic_address(instance),
        subnet=instance.get("SubnetId", ""),
        vpc=instance.get("VpcId", ""),
        instance_profile=instance.get("IamInstanceProfile", {}).get("Arn", ""),
        spot_request=instance.get("SpotInstanceRequestId", ""),
        is_spot=instance.get("InstanceLifecycle") == "spot",
        prepaid=_prepaid(instance),
        operator_managed=instance.get("Operator", {}).get("Managed", False),
        is_windows=instance.get("Platform", "").lower() == "windows",
        operation=instance.get("UsageOperation", "RunInstances"),
        dedicated=placement.get("Tenancy") == "dedicated",
        stopped_at=datetime.fromisoformat(f"{stopped[1]}Z") if stopped else None,
        failed_to_start=_failure(instance),
        lacked_capacity="Insufficient" in instance.get("StateReason", {}).get("Code", ""),
        volumes=tuple(_volumes(instance)),
    )


def _has_elastic_address(instance: InstanceTypeDef) -> bool:
    """An address that comes with a start belongs to "amazon", and an Elastic IP to an account."""
    associations = (card.get("Association", {}) for card in instance.get("NetworkInterfaces", []))
    public = instance.get("PublicIpAddress", "")
    return any(address.get("PublicIp") == public and address.get("IpOwnerId", "").isdigit() for address in associations)


def _failure(instance: InstanceTypeDef) -> str:
    cause = instance.get("StateReason", {})
    code = cause.get("Code", "")
    return "" if not code or code in _DELIBERATE else cause.get("Message", code)


def _volumes(instance: InstanceTypeDef) -> Iterator[Volume]:
    for mapping in instance.get("BlockDeviceMappings", []):
        if ebs := mapping.get("Ebs"):
            yield Volume(
                id=ebs["VolumeId"],
                device=mapping["DeviceName"],
                dies_with_host=ebs.get("DeleteOnTermination", True),
                is_root=mapping["DeviceName"] == instance.get("RootDeviceName"),
                attached_at=ebs.get("AttachTime"),
            )


def _prepaid(instance: InstanceTypeDef) -> str:
    if instance.get("InstanceLifecycle") == "capacity-block" or instance.get("CapacityBlockId"):
        return CAPACITY_BLOCK
    if instance.get("CapacityReservationId"):
        return "a Capacity Reservation"
    return DEDICATED_HOST if instance.get("Placement", {}).get("Tenancy") == "host" else ""
