"""EC2 Auto Scaling, with the refusals that moto lacks, and the launch templates and images that groups depend on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import GROUP_NAME
from gpu_warden.core.units import DAY

from .base import Json, Refused, arn, paged
from .hosts.machine import IDLE, Layout, Load, Machine
from .storage import Ec2WithStorage

TEMPLATE = "lt-0a1b2c3d4e5f60718"
IMAGE = "ami-0a1b2c3d4e5f60718"
MOST_TAGS = 50
NO_CAPACITY = "We currently do not have sufficient capacity in the Availability Zone you requested."


class Ec2WithTemplates(Ec2WithStorage):
    def __init__(self, on_launch: Callable[[Machine], None]) -> None:
        super().__init__(on_launch)
        self.templates = {TEMPLATE: IMAGE}  # each has one version, with that image
        self.group_images = {IMAGE: "available"}

    def describe_launch_template_versions(self, request: Json) -> Json:
        if request["LaunchTemplateId"] not in self.templates:
            raise Refused("InvalidLaunchTemplateId.NotFound")
        if set(request["Versions"]) - {"1", "$Latest", "$Default"}:
            raise Refused("InvalidLaunchTemplateId.VersionNotFound")
        data = {"ImageId": self.templates[request["LaunchTemplateId"]]}
        return {"LaunchTemplateVersions": [{"VersionNumber": 1, "LaunchTemplateData": data}]}

    def describe_images(self, request: Json) -> Json:
        ids = request.get("ImageIds", [])
        if not ids or self.images.keys() & ids:
            return super().describe_images(request)
        if set(ids) - self.group_images.keys():
            raise Refused("InvalidAMIID.NotFound")
        return {"Images": [{"ImageId": image, "State": self.group_images[image]} for image in ids]}


@dataclass(eq=False, kw_only=True)
class ScalingGroup:
    name: str
    tags: dict[str, str]
    type: str = "g5.xlarge"
    minimum: int = 1
    desired: int = 2
    maximum: int = 4
    created: datetime = field(default_factory=lambda: now() - 30 * DAY)
    member_tags: dict[str, str] = field(default_factory=dict)  # of new members, as are the next two
    load: Load = IDLE
    layout: Layout = "rollup"
    draining: timedelta = timedelta()  # how long a lifecycle hook holds a member that is to go
    suspended: list[str] = field(default_factory=list)
    policies: list[str] = field(default_factory=list)
    schedules: list[str] = field(default_factory=list)
    one_time: dict[str, Json] = field(default_factory=dict)  # the requests of the scheduled actions that will run
    refreshes: list[str] = field(default_factory=list)  # their statuses
    more: Json = field(default_factory=lambda: {"LaunchTemplate": {"LaunchTemplateId": TEMPLATE, "Version": "$Latest"}})
    members: list[Machine] = field(default_factory=list)
    protected: set[str] = field(default_factory=set)  # from scale-in
    lifecycles: dict[str, str] = field(default_factory=dict)  # of the members that are not in service
    leaving: dict[str, datetime] = field(default_factory=dict)
    failed_at: datetime | None = None  # its last launch that failed

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.minimum, self.desired, self.maximum

    def describe(self) -> Json:
        own = {"ResourceId": self.name, "ResourceType": "auto-scaling-group", "PropagateAtLaunch": False}
        return {
            "AutoScalingGroupName": self.name,
            "AutoScalingGroupARN": arn("autoscaling", f"autoScalingGroup:0a-0b:autoScalingGroupName/{self.name}"),
            "CreatedTime": self.created,
            "MinSize": self.minimum,
            "DesiredCapacity": self.desired,
            "MaxSize": self.maximum,
            "Tags": [own | {"Key": key, "Value": value} for key, value in self.tags.items()],
            "SuspendedProcesses": [{"ProcessName": name} for name in self.suspended],
            "Instances": [
                {
                    "InstanceId": member.id,
                    "LifecycleState": self.lifecycles.get(member.id, "InService"),
                    "ProtectedFromScaleIn": member.id in self.protected,
                }
                for member in self.members
            ],
        } | self.more


class Ec2AutoScaling:
    def __init__(self, ec2: Ec2WithTemplates) -> None:
        self.groups: dict[str, ScalingGroup] = {}
        self.configurations: dict[str, str] = {}  # the image of each launch configuration
        self._ec2 = ec2

    def add(self, group: ScalingGroup, launched: datetime) -> ScalingGroup:
        self.groups[group.name] = group
        self._follow(group, launched)
        return group

    def catch_up(self) -> None:
        for group in self.groups.values():
            for name, action in list(group.one_time.items()):
                if action["StartTime"] <= now():
                    del group.one_time[name]
                    if action["MinSize"] <= group.maximum and "ScheduledActions" not in group.suspended:
                        group.minimum, group.desired = action["MinSize"], max(group.desired, action["MinSize"])
                        self._follow(group, action["StartTime"])
            self._follow(group, now())

    def describe_auto_scaling_groups(self, request: Json) -> Json:
        """A name that it does not know is left out, and is no error."""
        names = request.get("AutoScalingGroupNames")
        if request.get("MaxRecords", 50) > 100 or len(names or ()) > request.get("MaxRecords", 50):
            raise Refused("ValidationError")
        found = [group.describe() for name, group in self.groups.items() if not names or name in names]
        return paged("AutoScalingGroups", found, {"MaxRecords": 50} | request, most=100)

    def describe_policies(self, request: Json) -> Json:
        return paged("ScalingPolicies", [{"PolicyName": name} for name in self._named(request).policies], request, 50)

    def describe_scheduled_actions(self, request: Json) -> Json:
        group = self._named(request)
        actions = [{"ScheduledActionName": name} for name in (*group.schedules, *group.one_time)]
        return paged("ScheduledUpdateGroupActions", actions, request, most=50)

    def put_scheduled_update_group_action(self, request: Json) -> Json:
        if request["StartTime"] <= now():
            raise Refused("ValidationError", "Given start time is in the past")
        self._named(request).one_time[request["ScheduledActionName"]] = request
        return {}

    def delete_scheduled_action(self, request: Json) -> Json:
        if not self._named(request).one_time.pop(request["ScheduledActionName"], None):
            raise Refused("ValidationError", "Scheduled action name not found")
        return {}

    def describe_instance_refreshes(self, request: Json) -> Json:
        return {"InstanceRefreshes": [{"Status": status} for status in self._named(request).refreshes]}

    def describe_launch_configurations(self, request: Json) -> Json:
        names = (name for name in request["LaunchConfigurationNames"] if name in self.configurations)
        return {"LaunchConfigurations": [{"ImageId": self.configurations[name]} for name in names]}

    def describe_scaling_activities(self, request: Json) -> Json:
        at = self._named(request).failed_at
        return {"Activities": [{"StatusCode": "Failed", "StatusMessage": NO_CAPACITY, "StartTime": at}] if at else []}

    def update_auto_scaling_group(self, request: Json) -> Json:
        """A new limit moves the desired capacity, unless the request names that too."""
        group = self._named(request)
        minimum, maximum = request.get("MinSize", group.minimum), request.get("MaxSize", group.maximum)
        within_limits: int = min(max(group.desired, minimum), maximum)
        desired = request.get("DesiredCapacity", within_limits)
        if not 0 <= minimum <= desired <= maximum:
            raise Refused("ValidationError", "Desired capacity must be between the min size and the max size")
        if "Operator" in group.more:
            raise Refused("ValidationError", "Only its operator can change this group")
        group.minimum, group.desired, group.maximum = minimum, desired, maximum
        self._follow(group, now())
        return {}

    def create_or_update_tags(self, request: Json) -> Json:
        for tag in request["Tags"]:
            group = self._tagged(tag)
            if "PropagateAtLaunch" not in tag or tag["Key"].startswith("aws:") or len(tag.get("Value", "")) > 256:
                raise Refused("ValidationError")
            if len({*group.tags, tag["Key"]}) > MOST_TAGS:
                raise Refused("LimitExceeded")
            group.tags[tag["Key"]] = tag.get("Value", "")
        return {}

    def delete_tags(self, request: Json) -> Json:
        for tag in request["Tags"]:
            self._tagged(tag).tags.pop(tag["Key"], None)
        return {}

    def _named(self, request: Json) -> ScalingGroup:
        if request["AutoScalingGroupName"] not in self.groups:
            raise Refused("ValidationError", "AutoScalingGroup name not found")
        return self.groups[request["AutoScalingGroupName"]]

    def _tagged(self, tag: Json) -> ScalingGroup:
        if tag.get("ResourceType") != "auto-scaling-group":
            raise Refused("ValidationError")
        return self._named({"AutoScalingGroupName": tag["ResourceId"]})

    def _follow(self, group: ScalingGroup, at: datetime) -> None:
        """Scaling in honours its own protection, but not EC2's. A member on standby still counts here."""
        staying = [
            member for member in group.members if member.state != "terminated" and member.id not in group.leaving
        ]
        unprotected = [member for member in staying if member.id not in group.protected]
        surplus = 0 if "Terminate" in group.suspended else max(0, len(staying) - group.desired)
        for member in unprotected[:surplus]:
            group.leaving[member.id] = at + group.draining
            group.lifecycles[member.id] = "Terminating:Wait"
        for member in group.members:
            if member.state != "terminated" and (due := group.leaving.get(member.id)) and due <= at:
                member.become("terminated", due, "autoscaling")
        group.members = [member for member in group.members if member.state != "terminated"]
        for _ in range(0 if "Launch" in group.suspended else group.desired - len(staying)):
            if self._ec2.sold_out:
                group.failed_at = at
                return
            member = self._ec2.add(group.type, group.member_tags | {GROUP_NAME: group.name}, at, layout=group.layout)
            member.work(group.load, at)
            group.members.append(member)
