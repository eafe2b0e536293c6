"""Each case names exactly the roles that may make a call, so it also shows that no other role may."""

import pytest

from gpu_warden.core.settings import Settings
from gpu_warden.kinds.group.access import access
from gpu_warden.operations.doctor.deep.roles import requests_for
from tests.faults.groups import WRITES
from tests.infra.iam.evaluator import Request, arn, roles_allowed

GROUP = arn("autoscaling", "autoScalingGroup:0a-0b:autoScalingGroupName/serving")
MARKER = "gpu-warden:own-sizes"
NOBODY = set()
RESIZERS = {"sweep", "cleanup"}
READERS = {"sweep", "react"}
INFERENCE = {"aws:ResourceTag/gpu-warden": "inference"}
MARKED = {f"aws:ResourceTag/{MARKER}": "min=1 desired=2"}
MORE_THAN_SIZES = {
    "LaunchTemplateVersionSpecified": "false",
    "LaunchConfigurationName": "other",
    "ImageId": "ami-0a",
    "InstanceTypes": ["p5.48xlarge"],
    "VPCZoneIdentifiers": ["subnet-0a"],
    "MaxSize": "99",
}


def update(context):
    return Request("autoscaling:UpdateAutoScalingGroup", GROUP, {"autoscaling:MinSize": "0", **context})


def tagging(action, context, *keys):
    return Request(f"autoscaling:{action}", GROUP, context | ({"aws:TagKeys": list(keys)} if keys else {}))


def scheduling(action, context):
    return Request(f"autoscaling:{action}", GROUP, context)


CASES = {
    "schedule an inference group": ({"sweep"}, scheduling("PutScheduledUpdateGroupAction", INFERENCE)),
    "schedule a group that has opted out": (NOBODY, scheduling("PutScheduledUpdateGroupAction", MARKED)),
    "schedule a maximum": (
        NOBODY,
        scheduling("PutScheduledUpdateGroupAction", INFERENCE | {"autoscaling:MaxSize": "9"}),
    ),
    "unschedule an inference group": (RESIZERS, scheduling("DeleteScheduledAction", INFERENCE)),
    "unschedule a marked group": (RESIZERS, scheduling("DeleteScheduledAction", MARKED)),
    "unschedule an untagged group": (NOBODY, scheduling("DeleteScheduledAction", {})),
    "resize an inference group": (RESIZERS, update(INFERENCE)),
    "resize one tagged in capitals": (RESIZERS, update({"aws:ResourceTag/gpu-warden": "Inference"})),
    "resize an untagged group": (NOBODY, update({})),
    "resize a watched group": (NOBODY, update({"aws:ResourceTag/gpu-warden": "watch"})),
    "resize a marked group that has opted out": (RESIZERS, update(MARKED | {"aws:ResourceTag/gpu-warden": "off"})),
    **{
        f"change the {key} of a group with {next(iter(tags))}": (NOBODY, update(tags | {f"autoscaling:{key}": value}))
        for key, value in MORE_THAN_SIZES.items()
        for tags in (INFERENCE, MARKED)
    },
    "mark an inference group": ({"sweep"}, tagging("CreateOrUpdateTags", INFERENCE, MARKER)),
    "mark an untagged group": (NOBODY, tagging("CreateOrUpdateTags", {}, MARKER)),
    "mark again a group that has opted out": (NOBODY, tagging("CreateOrUpdateTags", MARKED, MARKER)),
    "write another tag too": (NOBODY, tagging("CreateOrUpdateTags", INFERENCE, MARKER, "gpu-warden:hours")),
    "opt a group in": (NOBODY, tagging("CreateOrUpdateTags", MARKED, "gpu-warden")),
    "remove the marker": (RESIZERS, tagging("DeleteTags", MARKED, MARKER)),
    "remove another tag": (NOBODY, tagging("DeleteTags", INFERENCE | MARKED, "gpu-warden:snooze-until")),
    "remove tags without naming any": (NOBODY, tagging("DeleteTags", INFERENCE | MARKED)),
    **{
        action: (NOBODY, Request(f"autoscaling:{action}", GROUP, INFERENCE | MARKED))
        for action in ("DeleteAutoScalingGroup", "TerminateInstanceInAutoScalingGroup", "SetInstanceProtection")
    },
    "list groups": (READERS | {"cleanup"}, Request("autoscaling:DescribeAutoScalingGroups")),
    **{
        f"read {noun}": (READERS, Request(f"autoscaling:Describe{noun}"))
        for noun in ("Policies", "ScheduledActions", "InstanceRefreshes", "LaunchConfigurations", "ScalingActivities")
    },
    **{f"read {noun}": (READERS, Request(f"ec2:Describe{noun}")) for noun in ("LaunchTemplateVersions", "Images")},
}


@pytest.fixture(scope="module")
def allowed(full):
    return roles_allowed(full, {name: [request] for name, (_, request) in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_only_these_roles_may(allowed, name):
    assert allowed[name] == CASES[name][0]


def test_the_deep_doctor_tries_each_write_and_a_limit_of_each(aws):
    requests = list(requests_for(aws.deployment, access(Settings()).rights["sweep"]))
    writes = {f"autoscaling:{action}" for action in WRITES}
    assert writes <= {request.action for request in requests if request.is_wanted}
    assert writes == {request.action for request in requests if not request.is_wanted}
