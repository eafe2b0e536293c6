"""EC2 instances: finding them, what protects them, and stopping, starting and terminating one at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from gpu_warden.core.ec2 import Hardware, Host, Power, Protection, Volume
from gpu_warden.core.tags import Tags

from .clients import FAILURES, Clients, Pace, as_tags, chunks, code_of, describe, log, tag_map

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef, InstanceTypeDef, InstanceTypeInfoTypeDef

# Filters are case-sensitive. These patterns are wide enough to find misspelt keys too.
_OUR_KEYS = ["gpu*", "Gpu*", "GPU*", "*arden*", "*ARDEN*"]
_LIVE: FilterTypeDef = {"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped"]}
_DELIBERATE = ("Client.UserInitiatedShutdown", "Client.InstanceInitiatedShutdown")


class Instances:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._hardware: dict[str, Hardware] = {}
        self._not_in_ec2: set[str] = set()
        self._reads, self._stops, self._starts, self._tags = Pace(20, 100), Pace(5, 50), Pace(2, 5), Pace(10, 100)

    def tagged(self) -> list[Host]:
        """Every live host with a tag key that looks like ours."""
        return self.live({"Name": "tag-key", "Values": _OUR_KEYS})

    def live(self, *filters: FilterTypeDef) -> list[Host]:
        return self.matching([*filters, _LIVE])

    def with_tag(self, key: str) -> list[Host]:
        return self.live({"Name": "tag-key", "Values": [key]})

    def by_id(self, ids: Collection[str]) -> list[Host]:
        """Those that still exist. A filter is used because one unknown id fails a call that names ids."""
        batches = chunks(sorted(ids), 200)
        return [host for batch in batches for host in self.matching([{"Name": "instance-id", "Values": batch}])]

    def matching(self, filters: list[FilterTypeDef]) -> list[Host]:
        return [_host(instance) for instance in self.described(filters)]

    def described(self, filters: list[FilterTypeDef]) -> Iterator[InstanceTypeDef]:
        self._reads.wait()
        paginator = self._clients.ec2.get_paginator("describe_instances")
        for page in paginator.paginate(Filters=filters, PaginationConfig={"PageSize": 500}):
            for reservation in page["Reservations"]:
                yield from reservation["Instances"]

    def hardware(self, types: Collection[str]) -> dict[str, Hardware]:
        """One call a type, since one type that EC2 does not know would fail them all. Failures are left out."""
        for name in set(types) - self._hardware.keys() - self._not_in_ec2:
            try:
                answer = self._clients.ec2.describe_instance_types(InstanceTypes=[name])  # type: ignore[list-item]
            except FAILURES as error:
                log.warning("Could not describe the type %s: %s", name, describe(error))
                self._not_in_ec2 |= {name} if code_of(error) == "InvalidInstanceType" else set()
            else:
                self._hardware |= {info["InstanceType"]: _hardware(info) for info in answer["InstanceTypes"]}
        return self._hardware

    def hardware_of_ml(self, ml_type: str) -> Hardware | None:
        """SageMaker's types are EC2's with a prefix."""
        name = ml_type.removeprefix("ml.")
        return self.hardware([name]).get(name)

    def gpus_of_ml(self, ml_type: str) -> int | None:
        if ml_type and not re.match(r"ml\.(p|g|gr|inf|trn|dl)\d", ml_type):
            return 0  # saves asking EC2 about each of many CPU types, some of which it lacks
        hardware = self.hardware_of_ml(ml_type) if ml_type else None
        return hardware.gpus if hardware else None

    def nvidia_types(self) -> dict[str, Hardware]:
        """Every type in the region with whole NVIDIA cards."""
        pages = self._clients.ec2.get_paginator("describe_instance_types").paginate(PaginationConfig={"PageSize": 100})
        infos = (info for page in pages for info in page["InstanceTypes"])
        whole = (info for info in infos if any(card.get("Count") for card in info.get("GpuInfo", {}).get("Gpus", [])))
        return {info["InstanceType"]: found for info in whole if (found := _hardware(info)).maker == "NVIDIA"}

    def volume_sizes(self, host: Host) -> list[tuple[str, int]]:
        """The type and gigabytes of each."""
        if not host.volumes:
            return []
        self._reads.wait()
        volumes = self._clients.ec2.describe_volumes(VolumeIds=[volume.id for volume in host.volumes])["Volumes"]
        return [(volume["VolumeType"], volume["Size"]) for volume in volumes]

    def protection(self, host: Host, *, terminable: bool, was_denied: bool) -> Protection:
        try:
            protection = Protection(
                stop_protected=self._protected(host, "disableApiStop"),
                termination_protected=terminable and self._protected(host, "disableApiTermination"),
                one_time_spot=host.is_spot and not self._has_persistent_request(host),
            )
        except FAILURES as error:
            return Protection(failure=describe(error))
        return replace(protection, stop_denied=self._stop_denied(host)) if was_denied else protection

    def stop(self, host: Host) -> bool:
        """False if somebody else had just stopped it."""
        self._stops.wait()
        answer = self._clients.ec2.stop_instances(InstanceIds=[host.id])
        retried = bool(answer["ResponseMetadata"].get("RetryAttempts"))  # our own first try may have worked
        return retried or answer["StoppingInstances"][0]["PreviousState"]["Name"] == "running"

    def start(self, host: Host) -> None:
        self._starts.wait()
        self._clients.ec2.start_instances(InstanceIds=[host.id])

    def terminate(self, host: Host) -> None:
        self._stops.wait()
        if host.is_spot and self._has_persistent_request(host):
            # A live request would launch a replacement. Cancelling it already terminates a stopped instance.
            self._clients.ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[host.spot_request])
        self._clients.ec2.terminate_instances(InstanceIds=[host.id])

    def tag(self, host_id: str, tags: Tags) -> None:
        """For commands only: no function may tag an instance."""
        self._tags.wait()
        self._clients.ec2.create_tags(Resources=[host_id], Tags=as_tags(tags))

    def untag(self, host_id: str, key: str) -> None:
        self._clients.ec2.delete_tags(Resources=[host_id], Tags=[{"Key": key}])  # with no Tags, it removes them all

    def _protected(self, host: Host, attribute: str) -> bool:
        self._reads.wait()
        answer = self._clients.ec2.describe_instance_attribute(InstanceId=host.id, Attribute=attribute)  # type: ignore[arg-type]
        return any(answer.get(key, {}).get("Value") for key in ("DisableApiStop", "DisableApiTermination"))  # type: ignore[attr-defined]

    def _has_persistent_request(self, host: Host) -> bool:
        if not host.spot_request:
            return False
        filters: list[FilterTypeDef] = [{"Name": "spot-instance-request-id", "Values": [host.spot_request]}]
        requests = self._clients.ec2.describe_spot_instance_requests(Filters=filters)["SpotInstanceRequests"]
        return any(one["Type"] == "persistent" and one["State"] not in ("cancelled", "closed") for one in requests)

    def _stop_denied(self, host: Host) -> str:
        try:
            self._clients.ec2.stop_instances(InstanceIds=[host.id], DryRun=True)
        except FAILURES as error:
            return "" if code_of(error) == "DryRunOperation" else describe(error)
        return ""


def _host(instance: InstanceTypeDef) -> Host:
    state, cpu, placement = instance["State"]["Name"], instance.get("CpuOptions", {}), instance.get("Placement", {})
    cause = instance.get("StateReason", {})
    stopped = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)", instance.get("StateTransitionReason", ""))
    return Host(
        id=instance["InstanceId"],
        type=instance["InstanceType"],
        power=Power.GONE if state in ("shutting-down", "terminated") else Power(state),
        booted=instance["LaunchTime"].astimezone(UTC),
        tags=tag_map(instance.get("Tags", [])),
        vcpus=cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 1) or None,
        zone=placement.get("AvailabilityZone", ""),
        spot_request=instance.get("SpotInstanceRequestId", ""),
        is_spot=instance.get("InstanceLifecycle") == "spot",
        prepaid=_prepaid(instance),
        operator_managed=instance.get("Operator", {}).get("Managed", False),
        operation=instance.get("UsageOperation", "RunInstances"),
        dedicated=placement.get("Tenancy") == "dedicated",
        stopped_at=datetime.fromisoformat(f"{stopped[1]}Z") if stopped else None,
        failed_to_start="" if cause.get("Code", _DELIBERATE[0]) in _DELIBERATE else cause.get("Message", cause["Code"]),
        volumes=tuple(
            Volume(
                mapping["Ebs"]["VolumeId"],
                mapping["DeviceName"],
                mapping["Ebs"].get("DeleteOnTermination", True),
                mapping["DeviceName"] == instance.get("RootDeviceName"),
            )
            for mapping in instance.get("BlockDeviceMappings", [])
            if "Ebs" in mapping
        ),
    )


def _prepaid(instance: InstanceTypeDef) -> str:
    if instance.get("InstanceLifecycle") == "capacity-block" or instance.get("CapacityBlockId"):
        return "a Capacity Block"
    if instance.get("CapacityReservationId"):
        return "a Capacity Reservation"
    return "a Dedicated Host" if instance.get("Placement", {}).get("Tenancy") == "host" else ""


def _hardware(info: InstanceTypeInfoTypeDef) -> Hardware:
    vcpus, architecture = info["VCpuInfo"]["DefaultVCpus"], info["ProcessorInfo"]["SupportedArchitectures"][-1]
    if cards := info.get("GpuInfo", {}).get("Gpus"):
        count = max(1, sum(card.get("Count", 0) for card in cards))  # a fraction of a card reports a count of 0
        card, memory = cards[0], cards[0].get("MemoryInfo", {}).get("SizeInMiB", 0)
        return Hardware(count, vcpus, card.get("Manufacturer", ""), card.get("Name", ""), memory, architecture)
    if chips := info.get("NeuronInfo", {}).get("NeuronDevices"):
        return Hardware(sum(chip.get("Count", 1) for chip in chips), vcpus, "AWS", chips[0].get("Name", ""))
    return Hardware(0, vcpus)
