import json
import os
from pathlib import Path

import pytest

from tests.infra.conftest import listed

HANDLERS = ["sweep", "react", "endpoints", "jobs", "clusters", "digest", "slack", "cleanup"]
IAM_NAMES = {
    "resourcegroupstaggingapi": "tag",
    "Invoke": "InvokeFunction",
    "ListObjectsV2": "ListBucket",
    "TransactWriteItems": "PutItem",
}
READS = ("Describe", "Get", "List", "Query", "Search")
# AWS needs these for the call or feature named, though our code never makes them itself.
INDIRECT = {
    "logs:CreateLogStream": "Lambda's logging",
    "logs:PutLogEvents": "Lambda's logging",
    "sqs:SendMessage": "Lambda's dead letters",
    "ec2:CreateTags": "CreateSnapshots",
    "sagemaker:AddTags": "CreateEndpoint",
    "kms:CreateGrant": "StartInstances",
    "ec2:CreateNetworkInterface": "Lambda in subnets",
    "ec2:DeleteNetworkInterface": "Lambda in subnets",
    "ec2:AssignPrivateIpAddresses": "Lambda in subnets",
    "ec2:UnassignPrivateIpAddresses": "Lambda in subnets",
    "iam:PassRole": "CreateSchedule",
    "iam:CreateServiceLinkedRole": "RegisterScalableTarget",
}


def grants(template, action):
    return [
        statement
        for name in HANDLERS
        for statement in template.statements(name)
        if action in listed(statement["Action"])
    ]


@pytest.mark.after_the_rest
@pytest.mark.skipif("CALLS_MADE" not in os.environ, reason="It needs the calls that `make test` collects.")
@pytest.mark.parametrize("handler", [*HANDLERS, "hub"])
def test_a_role_has_every_call_that_the_suite_saw_and_no_write_that_it_did_not(full, with_hub, handler):
    template = with_hub["platform"] if handler == "hub" else full
    calls = [call for file in Path(os.environ["CALLS_MADE"]).iterdir() for call in json.loads(file.read_text())]
    made = {":".join(IAM_NAMES.get(part, part) for part in call) for caller, *call in calls if caller == handler}
    in_a_spoke = with_hub["research"].statements(handler) if handler == "sweep" else []
    own = [
        statement
        for statement in template.statements(handler) + in_a_spoke
        if "aws:ViaAWSService" not in json.dumps(statement)
    ]
    granted = {action for statement in own for action in listed(statement["Action"])}
    assert made - granted - {"sts:GetCallerIdentity"} == set()  # AWS needs no right for that one
    unused = granted - made - INDIRECT.keys()
    assert {action for action in unused if not action.split(":")[1].startswith(READS)} == set()


def test_only_our_snapshots_and_alarms_can_be_deleted(full):
    (snapshots,) = grants(full, "ec2:DeleteSnapshot")
    assert snapshots["Condition"] == {"Null": {"aws:ResourceTag/gpu-warden:snapshot-of": "false"}}
    for text in map(json.dumps, grants(full, "cloudwatch:DeleteAlarms")):
        assert "alarm:gpu-warden-" in text or "aws:ViaAWSService" in text


def test_no_function_can_opt_anything_in_or_destroy_a_space(full):
    for statement in grants(full, "ec2:CreateTags"):
        keys = statement["Condition"].get("ForAllValues:StringEquals")
        assert "::snapshot/*" in json.dumps(statement["Resource"]) or keys == {"aws:TagKeys": ["gpu-warden:next-type"]}
    actions = {
        action for name in HANDLERS for statement in full.statements(name) for action in listed(statement["Action"])
    }
    assert not any("*" in action for action in actions)
    assert "sagemaker:DeleteSpace" not in actions
    for statement in grants(full, "sagemaker:AddTags"):
        assert statement["Condition"] == {"StringEquals": {"sagemaker:TaggingAction": "CreateEndpoint"}}


def test_a_host_gets_no_other_right(plain):
    statements = plain.of_type("IAM::ManagedPolicy")[0]["PolicyDocument"]["Statement"]
    actions = {action for statement in statements for action in listed(statement["Action"])}
    for_its_copies = {"s3:PutObject", "s3:GetObject", "s3:AbortMultipartUpload", "kms:GenerateDataKey"}
    for_the_rest = {"cloudwatch:PutMetricData", "ssm:GetParameter", "ec2:CreateTags"}
    assert actions == for_its_copies | for_the_rest
