"""The calls to EC2 Auto Scaling: listing groups, resizing them, our one tag, and our one scheduled action."""

from datetime import UTC
from urllib.parse import unquote

from botocore.exceptions import ClientError

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Json, code_of, tag_map
from gpu_warden.core.facts.ec2 import GROUP_PREFIX
from gpu_warden.core.tags import OWN_SIZES, Tags

from .rules.facts import BACKSTOP, Backstop, Group, Place, Sizes, Template


def name_in(group_id: str) -> str:
    return unquote(group_id.removeprefix(GROUP_PREFIX))


class Groups:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients

    def described(self, name: str = "") -> dict[str, Json]:
        """Returns all, or the one named, by name. One unfiltered call also finds misspelt and untagged groups."""
        paginator = self._clients.auto_scaling.get_paginator("describe_auto_scaling_groups")
        pages = paginator.paginate(AutoScalingGroupNames=[name] if name else [], PaginationConfig={"PageSize": 100})
        groups = (group for page in pages for group in page["AutoScalingGroups"])
        return {group.get("AutoScalingGroupName", ""): group for group in groups}

    def fresh(self, name: str) -> Group | None:
        return parse_group(self.described(name).get(name))

    def resize(self, group: Group, sizes: Sizes) -> None:
        """It names only the sizes that change."""
        request = {"MinSize": sizes.minimum} if sizes.minimum != group.sizes.minimum else {}
        request |= {"DesiredCapacity": sizes.desired} if sizes.desired != group.sizes.desired else {}
        if request:
            self._clients.auto_scaling.update_auto_scaling_group(AutoScalingGroupName=group.name, **request)

    def mark(self, group: Group, own: Sizes) -> None:
        self.tag(group.name, {OWN_SIZES: group.marker(own)})

    def tag(self, name: str, tags: Tags) -> None:
        """Members do not get them."""
        request = [_tag_of(name, key) | {"Value": value, "PropagateAtLaunch": False} for key, value in tags.items()]
        self._clients.auto_scaling.create_or_update_tags(Tags=request)

    def unmark(self, group: Group) -> None:
        if OWN_SIZES in group.tags:
            self._clients.auto_scaling.delete_tags(Tags=[_tag_of(group.name, OWN_SIZES)])

    def put_backstop(self, group: Group, backstop: Backstop) -> None:
        self._clients.auto_scaling.put_scheduled_update_group_action(
            AutoScalingGroupName=group.name,
            ScheduledActionName=BACKSTOP,
            StartTime=backstop.at,
            MinSize=backstop.minimum,
        )

    def delete_backstop(self, group: Group) -> None:
        """Auto Scaling deletes a one-time action that has run."""
        try:
            self._clients.auto_scaling.delete_scheduled_action(
                AutoScalingGroupName=group.name, ScheduledActionName=BACKSTOP
            )
        except ClientError as error:
            if code_of(error) != "ValidationError":
                raise


def _tag_of(name: str, key: str) -> Json:
    return {"ResourceType": "auto-scaling-group", "ResourceId": name, "Key": key}


def tags_in(described: Json) -> Tags:
    return tag_map(tag for tag in described.get("Tags") or [] if "Key" in tag)


def member_ids_in(described: Json) -> list[str]:
    return [member["InstanceId"] for member in described.get("Instances") or [] if "InstanceId" in member]


def parse_group(described: Json | None) -> Group | None:
    """A group has a status only while it is being deleted."""
    if not described or described.get("Status"):
        return None
    mixed = described.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    overrides = mixed.get("Overrides", [])
    templates = (
        described.get("LaunchTemplate"),
        *(part.get("LaunchTemplateSpecification") for part in (mixed, *overrides)),
    )
    return Group(
        name=described["AutoScalingGroupName"],
        created=described["CreatedTime"].astimezone(UTC),
        sizes=Sizes(int(described["MinSize"]), int(described["DesiredCapacity"])),
        maximum=int(described["MaxSize"]),
        tags=tags_in(described),
        places={member["InstanceId"]: _place(member) for member in described.get("Instances", [])},
        operator=described.get("Operator", {}).get("Principal", ""),
        has_warm_pool="WarmPoolConfiguration" in described,
        suspended=frozenset(process["ProcessName"] for process in described.get("SuspendedProcesses", [])),
        templates=frozenset(
            Template(template["LaunchTemplateId"], template.get("Version", "$Default"))
            for template in filter(None, templates)
        ),
        launch_configuration=described.get("LaunchConfigurationName", ""),
        images=frozenset(override["ImageId"] for override in overrides if "ImageId" in override),
    )


def _place(member: Json) -> Place:
    return Place(member["LifecycleState"], member["ProtectedFromScaleIn"], int(member.get("WeightedCapacity", 1)))
