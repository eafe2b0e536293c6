"""What `doctor --deep` asks IAM's simulator, answered by the offline evaluator from the stack's real policies."""

import json

import pytest

from gpu_warden.operations.doctor.deep.roles import check_roles
from gpu_warden.simulator.account import SimulatedAccount
from tests.conftest import TUESDAY
from tests.infra.conftest import EVERYTHING
from tests.infra.iam.evaluator import ACCOUNT, FUNCTIONS, arn, evaluated, policies_of, role_arn


@pytest.fixture
def account():
    with SimulatedAccount(TUESDAY, EVERYTHING, memory_table=True, account_id=ACCOUNT) as aws:
        for name in FUNCTIONS:
            function = {"FunctionArn": arn("lambda", f"function:Warden{name.title()}Function"), "Role": role_arn(name)}
            variables = {"Variables": {"GPU_WARDEN_SCHEDULE_ROLE": role_arn("scheduler")}}
            handler = f"gpu_warden.handlers.{name}.handler"
            aws.wakeups.functions.append(function | {"Handler": handler, "Environment": variables})
        aws.wakeups.functions.append({"FunctionArn": arn("lambda", "function:an-image"), "Role": role_arn("other")})
        aws.iam.profiles["gpu"] = role_arn("host")
        aws.host("training", more={"IamInstanceProfile": {"Arn": f"arn:aws:iam::{ACCOUNT}:instance-profile/ml/gpu"}})
        yield aws


def as_question(request, action):
    context = {
        entry["ContextKeyName"]: entry["ContextKeyValues"]
        if "List" in entry["ContextKeyType"]
        else entry["ContextKeyValues"][0]
        for entry in request["ContextEntries"]
    }
    resource = request["ResourceArns"][0].replace("table/gpu-warden", "table/WardenTable")
    role = request["PolicySourceArn"].rpartition("/")[2]
    return json.dumps({"role": role, "action": action, "resource": resource, "context": context})


def checks_under(aws, policies):
    """The first pass only collects the questions, so that the evaluator starts once."""
    asked = []
    aws.iam.judge = lambda *question: asked.append(as_question(*question)) or {"EvalDecision": "allowed"}
    list(check_roles(aws.as_a_person()))
    answers = dict(zip(asked, evaluated(policies, list(map(json.loads, asked))), strict=True))
    aws.iam.judge = lambda *call: {"EvalDecision": "allowed" if answers[as_question(*call)] else "implicitDeny"}
    return list(check_roles(aws.as_a_person()))


def test_every_role_of_the_stack_passes(account, full):
    checks = checks_under(account, policies_of(full))
    assert [(check.headline, check.reason) for check in checks if check.advice] == []
    roles = {*FUNCTIONS, "follow-up", "training hosts with the profile gpu"}
    assert {check.headline.removeprefix("role of ") for check in checks} == roles


def test_a_right_too_few_and_a_right_too_many_are_named(account, full):
    policies = policies_of(full)
    policies["jobs"]["Statement"].append({"Effect": "Deny", "Action": "sagemaker:Search", "Resource": "*"})
    policies["sweep"]["Statement"].append({"Effect": "Allow", "Action": "ec2:TerminateInstances", "Resource": "*"})
    assert [(check.headline, check.reason) for check in checks_under(account, policies) if check.advice] == [
        ("role of sweep", "It can terminate a dev host (ec2:TerminateInstances), but must not."),
        ("role of jobs", "It cannot find jobs (sagemaker:Search: implicitDeny)."),
    ]


@pytest.mark.parametrize(
    ("detail", "words"),
    [
        ({"OrganizationsDecisionDetail": {"AllowedByOrganizations": False}}, "a service control policy"),
        ({"PermissionsBoundaryDecisionDetail": {"AllowedByPermissionsBoundary": False}}, "a permissions boundary"),
    ],
)
def test_a_denial_from_outside_the_stack_is_named_as_that(account, detail, words):
    account.iam.judge = lambda *_: {"EvalDecision": "explicitDeny", **detail}
    first = next(check_roles(account.as_a_person()))
    assert (words in first.reason, "administrator" in first.advice) == (True, True)


def test_a_deleted_instance_profile_is_named(account):
    account.iam.judge = lambda *_: {"EvalDecision": "allowed"}
    account.iam.profiles.clear()
    *_, last = check_roles(account.as_a_person())
    assert (last.reason, bool(last.advice)) == ("That instance profile is deleted, or has no role.", True)
