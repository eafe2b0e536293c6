"""Turning rights into the CDK's statements, and the rights of hosts and of their owners.

A function's rights are in each kind's access.py. docs/permissions.md gives the reasons.
"""

import json
from collections.abc import Sequence
from typing import Any

from aws_cdk import Aws
from aws_cdk.aws_iam import Effect, PolicyStatement

from gpu_warden.aws.access import ACCOUNT, PARTITION, REGION, TABLE, Rights, Statement, allow, arn, describe
from gpu_warden.aws.names import AGENT_CONFIG, PARAMETER, RESTORE_DOCUMENT
from gpu_warden.core.tags import FINISHED, HOST_ROLES, OWNER, ROLE
from gpu_warden.kinds.host.access import INSTANCES, also_needed_to_start

_PSEUDO_PARAMETERS = {PARTITION: Aws.PARTITION, REGION: Aws.REGION, ACCOUNT: Aws.ACCOUNT_ID}


def granted(rights: Rights, table_arn: str) -> list[PolicyStatement]:
    text = json.dumps([right._asdict() for right in rights if isinstance(right, Statement)])
    for placeholder, value in {**_PSEUDO_PARAMETERS, TABLE: table_arn}.items():
        text = text.replace(placeholder, value)
    return [
        PolicyStatement(actions=terms["actions"], resources=terms["resources"], conditions=terms["conditions"] or None)
        for terms in json.loads(text)
    ]


def report_from_host(namespace: str) -> Rights:
    only_its_own_marker: dict[str, Any] = {
        "ForAllValues:StringEquals": {"aws:TagKeys": [FINISHED]},
        "Null": {"aws:TagKeys": "false"},
        "ArnEquals": {"ec2:SourceInstanceARN": arn("ec2", "instance/${ec2:InstanceID}")},
    }
    return [
        allow("cloudwatch", "PutMetricData", StringEquals={"cloudwatch:namespace": namespace}),
        allow("ssm", "GetParameter", arn("ssm", f"parameter/{AGENT_CONFIG}")),
        allow("ec2", "CreateTags", INSTANCES, **only_its_own_marker),
    ]


def reach_own_hosts(kms_keys: Sequence[str]) -> Rights:
    """A person's `owner` principal tag must equal the host's owner. As everywhere, our own tag beats `owner`."""
    caller = "${aws:PrincipalTag/owner}"

    def as_owner(tag: str) -> list[dict[str, Any]]:
        opted_in = {f"{tag}/{ROLE}": [str(role) for role in HOST_ROLES]}
        return [
            {"StringEqualsIgnoreCase": {**opted_in, f"{tag}/{OWNER}": caller}},
            {"StringEqualsIgnoreCase": {**opted_in, f"{tag}/owner": caller}, "Null": {f"{tag}/{OWNER}": "true"}},
        ]

    only_named_documents: dict[str, Any] = {"BoolIfExists": {"ssm:SessionDocumentAccessCheck": "true"}}
    own_sessions = {"ssm:resourceTag/aws:ssmmessages:session-id": "${aws:userid}*"}
    return [
        describe("ec2", "Instances"),
        *(allow("ec2", "StartInstances", INSTANCES, **condition) for condition in as_owner("aws:ResourceTag")),
        *also_needed_to_start(kms_keys),
        *(
            allow("ssm", "GetConnectionStatus SendCommand", INSTANCES, **condition)
            for condition in as_owner("ssm:resourceTag")
        ),
        *(
            allow("ssm", "StartSession", INSTANCES, **condition, **only_named_documents)
            for condition in as_owner("ssm:resourceTag")
        ),
        allow("ssm", "StartSession", f"arn:{PARTITION}:ssm:{REGION}::document/AWS-StartSSHSession"),
        allow("ssm", "TerminateSession ResumeSession", arn("ssm", "session/*"), StringLike=own_sessions),
        allow("ssmmessages", "OpenDataChannel"),
        *_wait_for_files(),
    ]


def _wait_for_files() -> Rights:
    """A command's output can be read only with its id, which nobody but its sender gets."""
    only_hosts: dict[str, Any] = {"ForAllValues:StringEquals": {"dynamodb:LeadingKeys": ["host"]}}
    return [
        allow("ssm", "GetParameter", arn("ssm", f"parameter{PARAMETER}*")),
        allow("dynamodb", "GetItem", TABLE, **only_hosts),
        allow("ssm", "SendCommand", arn("ssm", f"document/{RESTORE_DOCUMENT}")),
        allow("ssm", "GetCommandInvocation"),
    ]


def forbid_changing_owners() -> PolicyStatement:
    """Or any host could be made one's own. Naming an owner at launch stays possible."""
    return PolicyStatement(
        effect=Effect.DENY,
        actions=["ec2:CreateTags", "ec2:DeleteTags"],
        resources=[f"arn:{Aws.PARTITION}:ec2:{Aws.REGION}:{Aws.ACCOUNT_ID}:instance/*"],
        conditions={
            "ForAnyValue:StringEqualsIgnoreCase": {"aws:TagKeys": [OWNER, "owner"]},
            "Null": {"ec2:CreateAction": "true"},
        },
    )
