"""EC2, with the refusals that moto lacks: one-time Spot, protection, capacity, and snapshots that take time."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import count
from typing import Any

from gpu_warden.aws.clients import as_tags, tag_map
from gpu_warden.clock import now
from gpu_warden.core.money.list_prices import FALLBACK
from gpu_warden.core.units import HOUR, MINUTE, SECOND

from ..base import REGION, Json, Refused, moment_of, paged
from ..catalog import BLOCK_SHARE, BLOCK_TYPES, MODELS, SPOT_SHARE, describe_type
from .machine import SUBNET, ZONE, Copy, Inside, Machine


@dataclass
class Snapshot:
    id: str
    volume: str
    began: datetime
    ends: datetime
    fails: bool
    description: str
    tags: dict[str, str]
    copies: list[Copy] = field(default_factory=list)  # what its host had noted of them by then

    @property
    def state(self) -> str:
        if now() < self.ends:
            return "pending"
        return "error" if self.fails else "completed"


class Ec2:
    def __init__(self, watch: Callable[[Machine], None]) -> None:
        self.machines: dict[str, Machine] = {}
        self.snapshots: dict[str, Snapshot] = {}
        self.images: dict[str, Json] = {}
        self._listed_from: dict[str, datetime] = {}  # a new image takes a moment to show
        self.fleets: dict[str, str] = {}  # their types
        self.spot_shares = {moment_of(0): SPOT_SHARE}  # of the on-demand price, from each time on
        self.reservations: list[Json] = []  # of capacity
        self.reserved_instances: list[Json] = []
        self.launches: list[Json] = []
        self.snapshot_time = 7 * MINUTE
        self.snapshots_fail = False
        self.sold_out = False  # of every type
        self.short_of: set[str] = set()
        self.is_short_at_once = True  # if not, a start is accepted, and the host stops again
        self.not_offered: set[str] = set()  # in the zone
        self.has_s3_endpoint = True  # if not, the way to S3 is through a NAT gateway
        self._numbers = count(1)
        self._watch = watch

    def add(self, instance_type: str, tags: dict[str, str], launched: datetime, **traits: Any) -> Machine:
        machine = Machine(id=self._new_id("i"), type=instance_type, tags=tags, launched=launched, **traits)
        self.machines[machine.id] = machine
        self._watch(machine)
        return machine

    def describe_instances(self, request: Json) -> Json:
        filters = _filters(request)
        if ids := filters.pop("instance-id", None):
            machines = [self.machines[host_id] for host_id in ids if host_id in self.machines]
        else:
            machines = [self._machine(host_id) for host_id in request.get("InstanceIds", self.machines)]
        found = [machine for machine in machines if _is_listed(machine, filters)]
        page = paged("Reservations", found, request, most=1000)
        return page | {"Reservations": [{"Instances": [machine.describe()]} for machine in page["Reservations"]]}

    def describe_instance_types(self, request: Json) -> Json:
        names = request.get("InstanceTypes", list(MODELS))
        if set(names) - MODELS.keys():
            raise Refused("InvalidInstanceType")
        patterns = _filters(request).get("instance-type", ["*"])
        found = [describe_type(name) for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
        return paged("InstanceTypes", found, request, most=100)

    def describe_instance_type_offerings(self, request: Json) -> Json:
        offered = (name for name in _filters(request)["instance-type"] if name in MODELS.keys() - self.not_offered)
        return {"InstanceTypeOfferings": [{"InstanceType": name, "Location": ZONE} for name in offered]}

    def describe_fleets(self, request: Json) -> Json:
        if set(request["FleetIds"]) - self.fleets.keys():
            raise Refused("InvalidFleetId.NotFound")
        return {"Fleets": [{"FleetId": fleet_id, "Type": self.fleets[fleet_id]} for fleet_id in request["FleetIds"]]}

    def describe_instance_attribute(self, request: Json) -> Json:
        machine = self._machine(request["InstanceId"])
        if request["Attribute"] == "disableApiStop":
            return {"DisableApiStop": {"Value": machine.stop_protected}}
        return {"DisableApiTermination": {"Value": machine.termination_protected}}

    def stop_instances(self, request: Json) -> Json:
        machine = self._changeable(request)
        if machine.stop_protected or machine.spot == "one-time":
            raise Refused("OperationNotPermitted" if machine.stop_protected else "UnsupportedOperation")
        previous = machine.state
        if previous == "running":
            machine.become("stopped", now(), "api")
        return {"StoppingInstances": [{"InstanceId": machine.id, "PreviousState": {"Name": previous}}]}

    def start_instances(self, request: Json) -> Json:
        machine = self._changeable(request)
        is_short = machine.state == "stopped" and self._is_short_of(machine.type)
        if is_short and self.is_short_at_once:
            raise Refused("InsufficientInstanceCapacity", "Insufficient capacity.", status=500)
        if machine.state == "stopped":
            machine.become("running", now(), "api")
            if is_short or machine.falls_back:
                machine.become("stopped", now(), "ec2")
                machine.cause = (
                    "Server.InsufficientInstanceCapacity" if is_short else "Client.InvalidKMSKey.InvalidState"
                )
        return {}

    def terminate_instances(self, request: Json) -> Json:
        machine = self._machine(*request["InstanceIds"])
        if request.get("DryRun"):
            raise Refused("DryRunOperation", status=412)
        if machine.stop_protected or machine.termination_protected:
            raise Refused("OperationNotPermitted")
        if machine.state != "terminated":
            machine.become("terminated", now(), "api")
            if machine.spot == "persistent" and not machine.spot_cancelled:
                self.add(machine.type, dict(machine.tags), now(), spot="persistent")
        return {}

    def create_tags(self, request: Json) -> Json:
        for resource in request["Resources"]:
            self._machine(resource).tags |= tag_map(request["Tags"])
        return {}

    def delete_tags(self, request: Json) -> Json:
        tags = self._machine(*request["Resources"]).tags
        for tag in request["Tags"]:
            if tag["Key"] in tags and tag.get("Value") in (None, tags[tag["Key"]]):
                del tags[tag["Key"]]
        return {}

    def describe_spot_instance_requests(self, request: Json) -> Json:
        machine = self._machine(request["Filters"][0]["Values"][0].replace("sir-", "i-"))
        state = "cancelled" if machine.spot_cancelled else "active"
        return {"SpotInstanceRequests": [{"Type": machine.spot, "State": state}]}

    def cancel_spot_instance_requests(self, request: Json) -> Json:
        machine = self._machine(request["SpotInstanceRequestIds"][0].replace("sir-", "i-"))
        machine.spot_cancelled = True
        if machine.state == "stopped":
            machine.become("terminated", now(), "api")
        return {}

    def describe_spot_price_history(self, request: Json) -> Json:
        """It begins with the last change before the start, and gives the newest first."""
        held = max(at for at in self.spot_shares if at <= request["StartTime"])
        changes = [
            {"Timestamp": at, "AvailabilityZone": ZONE, "SpotPrice": f"{FALLBACK[name] * share:.6f}"}
            for at, share in sorted(self.spot_shares.items(), reverse=True)
            for name in request["InstanceTypes"]
            if name in FALLBACK and held <= at <= request.get("EndTime", now())
        ]
        return paged("SpotPriceHistory", changes, request, most=1000)

    def describe_capacity_reservations(self, request: Json) -> Json:
        return paged("CapacityReservations", self.reservations, request, most=1000)

    def describe_reserved_instances(self, request: Json) -> Json:
        return {"ReservedInstances": self.reserved_instances}

    def describe_capacity_block_offerings(self, request: Json) -> Json:
        hours = request["CapacityDurationHours"]
        if hours % (24 if hours <= 14 * 24 else 7 * 24) or hours > 182 * 24 or request["InstanceCount"] > 64:
            raise Refused("InvalidParameterValue")
        start = now() + 18 * HOUR
        name = request["InstanceType"]
        offering = {
            "StartDate": start,
            "CapacityBlockDurationHours": hours,
            "UpfrontFee": f"{FALLBACK.get(name, 0) * BLOCK_SHARE * hours * request['InstanceCount']:.4f}",
        }
        is_offered = name in BLOCK_TYPES and start + hours * HOUR <= request.get("EndDateRange", start + hours * HOUR)
        return {"CapacityBlockOfferings": [offering] if is_offered else []}

    def describe_route_tables(self, request: Json) -> Json:
        routes = [{"DestinationCidrBlock": "0.0.0.0/0", "NatGatewayId": "nat-0a1b2c3d"}]
        return {"RouteTables": [{"RouteTableId": "rtb-1", "Associations": [{"SubnetId": SUBNET}], "Routes": routes}]}

    def describe_vpc_endpoints(self, request: Json) -> Json:
        services = ("dynamodb", "s3") if self.has_s3_endpoint else ("dynamodb",)
        gateway = {"VpcEndpointType": "Gateway", "State": "available", "RouteTableIds": ["rtb-1"]}
        return {"VpcEndpoints": [gateway | {"ServiceName": f"com.amazonaws.{REGION}.{name}"} for name in services]}

    def describe_volumes(self, request: Json) -> Json:
        ids = request.get("VolumeIds") or request["Filters"][0]["Values"]
        return {"Volumes": [{"VolumeId": volume, "VolumeType": "gp3", "Size": 500, "Iops": 3000} for volume in ids]}

    def create_snapshots(self, request: Json) -> Json:
        which = request["InstanceSpecification"]
        machine = self._machine(which["InstanceId"])
        made = [
            Snapshot(
                id=self._new_id("snap"),
                volume=volume,
                began=now(),
                ends=now() + self.snapshot_time,
                fails=self.snapshots_fail,
                description=request["Description"],
                tags=tag_map(request["TagSpecifications"][0]["Tags"]),
                copies=deepcopy(machine.inside.copies) if machine.inside else [],
            )
            for volume in map(machine.volume_id, machine.volumes)
            if volume not in which.get("ExcludeDataVolumeIds", [])
        ]
        self.snapshots |= {snapshot.id: snapshot for snapshot in made}
        return {"Snapshots": [{"SnapshotId": snapshot.id} for snapshot in made]}

    def describe_snapshots(self, request: Json) -> Json:
        wanted = set(request["Filters"][0]["Values"])  # ids, descriptions, or the keys of tags
        described = [
            {
                "SnapshotId": snapshot.id,
                "VolumeId": snapshot.volume,
                "StartTime": snapshot.began,
                "State": snapshot.state,
                "VolumeSize": 500,
                "Description": snapshot.description,
                "Tags": as_tags(snapshot.tags),
            }
            for snapshot in self.snapshots.values()
            if wanted & {snapshot.id, snapshot.description, *snapshot.tags}
        ]
        return paged("Snapshots", described, request, most=1000)

    def delete_snapshot(self, request: Json) -> Json:
        if any(request["SnapshotId"] in repr(image) for image in self.images.values()):
            raise Refused("InvalidSnapshot.InUse")
        if not self.snapshots.pop(request["SnapshotId"], None):
            raise Refused("InvalidSnapshot.NotFound")
        return {}

    def get_instance_uefi_data(self, request: Json) -> Json:
        return {"UefiData": f"variables of {self._machine(request['InstanceId']).id}"}

    def register_image(self, request: Json) -> Json:
        if any(mapping["Ebs"]["SnapshotId"] not in self.snapshots for mapping in request["BlockDeviceMappings"]):
            raise Refused("InvalidSnapshot.NotFound")
        self.images[image := self._new_id("ami")] = request
        self._listed_from[image] = now() + 5 * SECOND
        return {"ImageId": image}

    def describe_images(self, request: Json) -> Json:
        if any(now() < self._listed_from[image_id] for image_id in request["ImageIds"]):
            raise Refused("InvalidAMIID.NotFound")
        return {"Images": [{"ImageId": image_id, "State": "available"} for image_id in request["ImageIds"]]}

    def deregister_image(self, request: Json) -> Json:
        del self.images[request["ImageId"]]
        return {}

    def run_instances(self, request: Json) -> Json:
        if self._is_short_of(request["InstanceType"]):
            raise Refused("InsufficientInstanceCapacity", status=500)
        tags = tag_map(tag for group in request.get("TagSpecifications", []) for tag in group["Tags"])
        if any(key.startswith("aws:") for key in tags):
            raise Refused("InvalidParameterValue", "Tag keys starting with 'aws:' are reserved for internal use")
        self.launches.append(request | {"Image": self.images[request["ImageId"]]})
        root = self.snapshots[self.images[request["ImageId"]]["BlockDeviceMappings"][0]["Ebs"]["SnapshotId"]]
        machine = self.add(request["InstanceType"], tags, now(), inside=Inside(copies=deepcopy(root.copies)))
        return {"Instances": [machine.describe()]}

    def modify_instance_attribute(self, request: Json) -> Json:
        machine = self._machine(request["InstanceId"])
        if "InstanceType" not in request:
            machine.more = machine.more | {"SourceDestCheck": request["SourceDestCheck"]["Value"]}
        elif machine.state != "stopped":
            raise Refused("IncorrectInstanceState")
        elif machine.spot or request["InstanceType"]["Value"] not in MODELS:
            raise Refused("UnsupportedOperation" if machine.spot else "InvalidInstanceAttributeValue")
        else:
            self.resize(machine, request["InstanceType"]["Value"])
        return {}

    def resize(self, machine: Machine, instance_type: str) -> None:
        machine.type = instance_type
        self._watch(machine)

    def _is_short_of(self, instance_type: str) -> bool:
        return self.sold_out or instance_type in self.short_of

    def _new_id(self, prefix: str) -> str:
        return f"{prefix}-{next(self._numbers) * 0x9E3779B97F4A7C15 % 16**16:017x}"

    def _machine(self, machine_id: str) -> Machine:
        if machine_id not in self.machines:
            raise Refused("InvalidInstanceID.NotFound")
        return self.machines[machine_id]

    def _changeable(self, request: Json) -> Machine:
        machine = self._machine(*request["InstanceIds"])
        if request.get("DryRun"):
            raise Refused("DryRunOperation", status=412)
        if machine.state == "terminated":
            raise Refused("IncorrectInstanceState")
        return machine


def _filters(request: Json) -> dict[str, list[str]]:
    return {condition["Name"]: condition["Values"] for condition in request.get("Filters", [])}


def _is_listed(machine: Machine, filters: dict[str, list[str]]) -> bool:
    is_forgotten = machine.state == "terminated" and now() >= machine.changes[-1][0] + HOUR
    return not is_forgotten and all(_passes(machine, name, patterns) for name, patterns in filters.items())


def _passes(machine: Machine, name: str, patterns: list[str]) -> bool:
    known = {"instance-state-name": [machine.state], "tag-key": list(machine.tags), "instance-type": [machine.type]}
    tagged = [machine.tags[key]] if (key := name.removeprefix("tag:")) in machine.tags else []
    values = tagged if name.startswith("tag:") else known[name]
    return any(fnmatchcase(value, pattern) for value in values for pattern in patterns)
