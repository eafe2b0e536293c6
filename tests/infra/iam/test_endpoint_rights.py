"""The rights of the off switch, and their limits. Each case names exactly the roles that may make a call."""

import json

from gpu_warden.core.settings import Settings
from gpu_warden.kinds.endpoint.access import access
from gpu_warden.operations.doctor.deep.roles import requests_for
from tests.infra.iam.evaluator import Request, arn, policies_of, roles_allowed
from tests.infra.iam.test_deep_doctor import account, checks_under  # noqa: F401

NOBODY = set()
MAKERS = {"endpoints", "cleanup"}
ENDPOINT = arn("sagemaker", "endpoint/chat")
CONFIG = arn("sagemaker", "endpoint-config/chat-3")
ROLES = ("dev", "Dev", "inference", "training", "watch", "off", None)
WHILE_MAKING = {"sagemaker:TaggingAction": "CreateEndpoint"}


def having(role):
    return {"aws:ResourceTag/gpu-warden": role} if role else {}


def asking_for(role):
    return {"aws:RequestTag/team": "search"} | ({"aws:RequestTag/gpu-warden": role} if role else {})


def test_only_a_dev_endpoint_can_be_deleted_and_only_by_the_function_that_warns(full):
    calls = {role: [Request("sagemaker:DeleteEndpoint", ENDPOINT, having(role))] for role in ROLES}
    assert roles_allowed(full, calls) == dict.fromkeys(ROLES, NOBODY) | {"dev": {"endpoints"}, "Dev": {"endpoints"}}


def test_only_a_dev_endpoint_can_be_made(full):
    calls = {
        role: [
            Request("sagemaker:CreateEndpoint", ENDPOINT, asking_for(role)),
            Request("sagemaker:CreateEndpoint", CONFIG, asking_for(role)),
            Request("sagemaker:AddTags", ENDPOINT, asking_for(role) | WHILE_MAKING),
        ]
        for role in ROLES
    }
    assert roles_allowed(full, calls) == dict.fromkeys(ROLES, NOBODY) | {"dev": MAKERS, "Dev": MAKERS}


def test_nothing_can_be_retagged_and_what_an_endpoint_is_made_from_cannot_be_changed(full):
    notebook = arn("sagemaker", "notebook-instance/lab")
    model = arn("sagemaker", "model/chat")
    forbidden = [
        Request("sagemaker:AddTags", ENDPOINT, having("inference") | asking_for("dev")),
        Request("sagemaker:AddTags", ENDPOINT, asking_for("dev")),
        Request("sagemaker:AddTags", notebook, asking_for("dev") | WHILE_MAKING),
        Request("sagemaker:DeleteTags", ENDPOINT, having("dev")),
        Request("sagemaker:UpdateEndpoint", ENDPOINT, having("dev")),
        Request("sagemaker:CreateEndpointConfig", CONFIG, asking_for("dev")),
        Request("sagemaker:DeleteEndpointConfig", CONFIG, having("dev")),
        Request("sagemaker:CreateModel", model, asking_for("dev")),
        Request("sagemaker:DeleteModel", model, having("dev")),
        Request("sagemaker:DeleteInferenceComponent", arn("sagemaker", "inference-component/chat"), having("dev")),
    ]
    calls = {repr(request): [request] for request in forbidden}
    assert roles_allowed(full, calls) == dict.fromkeys(calls, NOBODY)


def test_whoever_judges_an_endpoint_can_read_what_forbids_deleting_it(full):
    reads = [
        Request("sagemaker:GetEndpointPolicy", ENDPOINT),
        Request("sagemaker:ListMonitoringSchedules"),
        Request("sagemaker:DescribeEndpointConfig", CONFIG),
        Request("sagemaker:DescribeModel", arn("sagemaker", "model/chat")),
        Request("cloudwatch:GetMetricData"),
    ]
    assert roles_allowed(full, {"reads": reads}) == {"reads": {*MAKERS, "digest", "react"}}


def test_doctor_tries_each_right_and_its_limit(account):  # noqa: F811
    requests = list(requests_for(account.deployment, access(Settings()).rights["endpoints"]))
    writes = {"sagemaker:DeleteEndpoint", "sagemaker:CreateEndpoint", "sagemaker:AddTags"}
    reads = {"sagemaker:GetEndpointPolicy", "sagemaker:ListMonitoringSchedules", "cloudwatch:GetMetricData"}
    assert {request.action for request in requests if request.is_wanted} >= writes | reads
    assert {request.action for request in requests if not request.is_wanted} == writes


def test_doctor_names_a_role_that_could_delete_an_inference_endpoint_or_could_not_make_one_again(account, full):  # noqa: F811
    policies = policies_of(full)
    any_tagged = {"Null": {"aws:ResourceTag/gpu-warden": "false"}}
    too_wide = {"Effect": "Allow", "Action": "sagemaker:DeleteEndpoint", "Resource": "*", "Condition": any_tagged}
    policies["endpoints"]["Statement"].append(too_wide)
    kept = [statement for statement in policies["cleanup"]["Statement"] if "AddTags" not in json.dumps(statement)]
    policies["cleanup"]["Statement"] = kept
    assert {(check.headline, check.reason) for check in checks_under(account, policies) if check.advice} == {
        ("role of endpoints", "It can delete an inference endpoint (sagemaker:DeleteEndpoint), but must not."),
        ("role of cleanup", "It cannot give a new endpoint its tags (sagemaker:AddTags: implicitDeny)."),
    }
