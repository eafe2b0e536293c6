"""The rights that Auto Scaling groups need."""

from gpu_warden.aws.access import Access, Never, Rights, allow, arn, describe, only_tag, tagged
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import OWN_SIZES, ROLE, Role

_GROUPS = arn("autoscaling", "autoScalingGroup:*:autoScalingGroupName/*")
_UPDATE = "autoscaling:UpdateAutoScalingGroup"
_IS_INFERENCE = {f"aws:ResourceTag/{ROLE}": Role.INFERENCE}
# A request has each of these keys only if it names that part of the group.
_NOT_OURS = (
    "LaunchTemplateVersionSpecified",
    "LaunchConfigurationName",
    "ImageId",
    "InstanceTypes",
    "VPCZoneIdentifiers",
    "MaxSize",
)
_ONLY_SIZES = {f"autoscaling:{key}": "true" for key in _NOT_OURS}

_LIST = allow("autoscaling", "DescribeAutoScalingGroups", to="list Auto Scaling groups")
_READ: Rights = [
    _LIST,
    allow(
        "autoscaling",
        "DescribePolicies DescribeScheduledActions DescribeInstanceRefreshes DescribeLaunchConfigurations",
        to="see what sizes a group",
    ),
    allow("ec2", "DescribeLaunchTemplateVersions DescribeImages", to="see whether a group could come back"),
    describe("autoscaling", "ScalingActivities"),
]
_RESIZE: Rights = [
    allow(
        "autoscaling",
        "UpdateAutoScalingGroup",
        _GROUPS,
        to="resize an inference group",
        Null=_ONLY_SIZES,
        **tagged(Role.INFERENCE),
    ),
    allow(
        "autoscaling",
        "UpdateAutoScalingGroup",
        _GROUPS,
        to="give a group that has opted out its sizes back",
        Null={**_ONLY_SIZES, f"aws:ResourceTag/{OWN_SIZES}": "false"},
    ),
    allow("autoscaling", "DeleteScheduledAction", _GROUPS, to="delete its scheduled action", **tagged(Role.INFERENCE)),
    allow(
        "autoscaling",
        "DeleteScheduledAction",
        _GROUPS,
        to="delete its scheduled action after an opt-out",
        Null={f"aws:ResourceTag/{OWN_SIZES}": "false"},
    ),
    Never("delete an untagged group's scheduled actions", "autoscaling:DeleteScheduledAction", _GROUPS),
    allow("autoscaling", "DeleteTags", _GROUPS, to="remove its note of a group's sizes", **only_tag(OWN_SIZES)),
    Never("remove a group's other tags", "autoscaling:DeleteTags", _GROUPS, {**_IS_INFERENCE, "aws:TagKeys": [ROLE]}),
    Never("resize an untagged group", _UPDATE, _GROUPS),
    Never("resize a watched group", _UPDATE, _GROUPS, {f"aws:ResourceTag/{ROLE}": Role.WATCH}),
    Never(
        "change a group's launch template",
        _UPDATE,
        _GROUPS,
        {**_IS_INFERENCE, "autoscaling:LaunchTemplateVersionSpecified": "true"},
    ),
]
_MARK: Rights = [
    allow(
        "autoscaling",
        "CreateOrUpdateTags",
        _GROUPS,
        to="note an inference group's sizes",
        **only_tag(OWN_SIZES, tagged(Role.INFERENCE)),
    ),
    allow(
        "autoscaling",
        "PutScheduledUpdateGroupAction",
        _GROUPS,
        to="schedule an inference group's way back",
        Null={"autoscaling:MaxSize": "true"},
        **tagged(Role.INFERENCE),
    ),
    Never("schedule an untagged group", "autoscaling:PutScheduledUpdateGroupAction", _GROUPS),
    Never("mark an untagged group", "autoscaling:CreateOrUpdateTags", _GROUPS, {"aws:TagKeys": [OWN_SIZES]}),
    Never("change a group's role", "autoscaling:CreateOrUpdateTags", _GROUPS, {**_IS_INFERENCE, "aws:TagKeys": [ROLE]}),
]


def access(settings: Settings) -> Access:
    """The sweep and `react` already read hosts and their metrics."""
    return Access(
        {
            "sweep": [*_READ, *_RESIZE, *_MARK],
            "react": _READ if settings.slack.app else [],
            "cleanup": [_LIST, describe("ec2", "Instances"), *_RESIZE],
        }
    )
