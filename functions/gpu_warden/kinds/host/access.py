"""The rights and triggers that hosts need."""

from collections.abc import Sequence
from typing import Any

from gpu_warden.aws.access import (
    ACCOUNT,
    KEEP_UPTIMES,
    PARTITION,
    REGION,
    SNAPSHOTS,
    Access,
    EventRule,
    Never,
    Rights,
    Statement,
    allow,
    arn,
    describe,
    only_tag,
    put_alarms,
    tag_changes,
    tagged,
)
from gpu_warden.aws.names import HOST_DOCUMENTS, IDLE_ALARM, RESTORED_AS, SPOT_INTERRUPTION
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import NEXT_TYPE, ROLE, STOPPED_ROLES, Role

INSTANCES = arn("ec2", "instance/*")
_ROLE_TAG = f"aws:ResourceTag/{ROLE}"
_IF_DEV_OR_TRAINING = tagged(*STOPPED_ROLES)
_NEW_TYPE = "ec2:Attribute/InstanceType"  # a request for any other attribute lacks this key
_IF_TRAINING = tagged(Role.TRAINING)

_READ = [
    allow("ec2", "DescribeInstances", to="read hosts and metrics"),
    allow("cloudwatch", "GetMetricData ListMetrics", to="read hosts and metrics"),
    describe("ec2", "InstanceAttribute SpotInstanceRequests Fleets Snapshots Volumes RouteTables VpcEndpoints"),
    describe("ssm", "InstanceInformation"),
    describe("cloudwatch", "Alarms"),
]
_REMOVE_ALARMS = allow("cloudwatch", "DeleteAlarms", arn("cloudwatch", f"alarm:{IDLE_ALARM}*"), to="manage idle alarms")
_ACT: Rights = [
    allow("ec2", "StopInstances StartInstances", INSTANCES, to="stop and start a dev host", **_IF_DEV_OR_TRAINING),
    Never("stop an untagged host", "ec2:StopInstances", INSTANCES),
    Never("stop a watched host", "ec2:StopInstances", INSTANCES, {_ROLE_TAG: Role.WATCH}),
    allow("ec2", "TerminateInstances CreateSnapshots", INSTANCES, to="terminate a training host", **_IF_TRAINING),
    Never("terminate a dev host", "ec2:TerminateInstances", INSTANCES, {_ROLE_TAG: Role.DEV}),
    allow("ec2", "GetInstanceUefiData", INSTANCES, **_IF_TRAINING),
    allow("ec2", "CancelSpotInstanceRequests", arn("ec2", "spot-instances-request/*"), **_IF_TRAINING),
    allow("ec2", "CreateSnapshots", arn("ec2", "volume/*"), SNAPSHOTS, to="snapshot a volume"),
    allow(
        "ec2", "CreateTags", SNAPSHOTS, to="tag a new snapshot", StringEquals={"ec2:CreateAction": "CreateSnapshots"}
    ),
    Never("opt a host in", "ec2:CreateTags", INSTANCES, {_ROLE_TAG: Role.DEV, "aws:TagKeys": [ROLE]}),
    put_alarms(IDLE_ALARM, only_action="none", to="manage idle alarms"),  # which no action matches
    _REMOVE_ALARMS,
]
_MODIFY = "ec2:ModifyInstanceAttribute"
_RESIZE: Rights = [
    describe("ec2", "Instances InstanceTypeOfferings"),
    Never("change the type of an untagged host", _MODIFY, INSTANCES, {_NEW_TYPE: "g5.xlarge"}),
    Never("change a host's user data", _MODIFY, INSTANCES, {_ROLE_TAG: Role.DEV, "ec2:Attribute/UserData": "x"}),
]
_OPTED_IN = {f"ssm:resourceTag/{ROLE}": list(map(str, STOPPED_ROLES))}
_ASK: Rights = [
    allow("ssm", "SendCommand", *(arn("ssm", f"document/{name}") for name in HOST_DOCUMENTS), to="run {name}"),
    allow("ssm", "SendCommand", INSTANCES, to="ask a dev host", StringEqualsIgnoreCase=_OPTED_IN),
    Never("send a command to an untagged host", "ssm:SendCommand", INSTANCES),
    allow("ssm", "ListCommandInvocations GetCommandInvocation"),
]

_NAMES_A_HOST = {"InstanceId": [{"exists": True}]}
_ALARM_ABOUT_A_HOST = {
    "state": {"value": ["ALARM"]},
    "$or": [
        {"alarmName": [{"prefix": IDLE_ALARM}]},
        {"alarmContributor": {"attributes": _NAMES_A_HOST}},
        {"configuration": {"metrics": {"metricStat": {"metric": {"dimensions": _NAMES_A_HOST}}}}},
    ],
}
_ALARM_CHANGES = ["CloudWatch Alarm State Change", "CloudWatch Alarm Contributor State Change"]
_SETTLED = {"state": ["running", "stopped", "terminated"]}
_EVENTS = {
    "Alarms": EventRule("react", "aws.cloudwatch", _ALARM_CHANGES, _ALARM_ABOUT_A_HOST),
    "HostStates": EventRule("react", "aws.ec2", ["EC2 Instance State-change Notification"], _SETTLED),
    "SpotInterruptions": EventRule("react", "aws.ec2", [SPOT_INTERRUPTION]),
    "HostTags": tag_changes("react", "ec2", "instance"),
}


def access(settings: Settings) -> Access:
    manage = [*_READ, *_ACT, *also_needed_to_start(settings.stack.kms_keys), *_look_after_copies(), KEEP_UPTIMES]
    resize = [set_type(_IF_DEV_OR_TRAINING), forget_next_type({}), *_RESIZE]
    manage += [*resize, note_next_type(_IF_DEV_OR_TRAINING)]
    if settings.host_check.enabled:
        manage += _ASK
    return Access(
        rights={"sweep": manage, "react": manage, "digest": _READ, "cleanup": [_REMOVE_ALARMS, *resize]},
        every_minutes={"sweep": 5},
        events=_EVENTS,
    )


def set_type(of_these_hosts: dict[str, Any]) -> Statement:
    """No other attribute may change: whoever writes a host's user data is root on it."""
    only_its_type = {"StringLike": {_NEW_TYPE: "*.*"}, **of_these_hosts}
    return allow("ec2", "ModifyInstanceAttribute", INSTANCES, to="change the type of a dev host", **only_its_type)


def note_next_type(of_these_hosts: dict[str, Any]) -> Statement:
    only_that_tag = only_tag(NEXT_TYPE, of_these_hosts)
    return allow("ec2", "CreateTags", INSTANCES, to="note a dev host's next type", **only_that_tag)


def forget_next_type(of_these_hosts: dict[str, Any]) -> Statement:
    only_that_tag = only_tag(NEXT_TYPE, of_these_hosts)
    return allow("ec2", "DeleteTags", INSTANCES, to="remove its note of a host's next type", **only_that_tag)


def also_needed_to_start(kms_keys: Sequence[str]) -> list[Statement]:
    licences = f"arn:{PARTITION}:license-manager:{REGION}:*:license-configuration:*"  # they can be shared
    statements = [allow("ec2", "StartInstances", licences)]
    if kms_keys:
        statements.append(allow("kms", "CreateGrant", *kms_keys, Bool={"kms:GrantIsForAWSResource": "true"}))
    return statements


def _look_after_copies() -> list[Statement]:
    """These hold in any of the account's buckets, since an earlier `save_bucket` may have copies. None can be read."""
    buckets = f"arn:{PARTITION}:s3:::*"
    copies = f"{buckets}/{INSTANCES}.tar*"
    in_this_account = {"s3:ResourceAccount": ACCOUNT}
    only_that_tag: dict[str, Any] = {"ForAllValues:StringEquals": {"s3:RequestObjectTagKeys": [RESTORED_AS]}}
    return [
        allow("s3", "DeleteObject", copies, StringEquals=in_this_account),
        allow("s3", "PutObjectTagging", copies, StringEquals=in_this_account, **only_that_tag),
        allow("s3", "ListBucket", buckets, StringEquals=in_this_account, StringLike={"s3:prefix": INSTANCES}),
    ]
