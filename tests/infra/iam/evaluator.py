"""Asks an evaluator that we did not write what the stack's policies allow."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ACCOUNT = "111122223333"
REGION = "us-east-1"
PSEUDO_PARAMETERS = {"AWS::Partition": "aws", "AWS::Region": REGION, "AWS::AccountId": ACCOUNT}
FUNCTIONS = ("sweep", "react", "endpoints", "jobs", "clusters", "digest", "slack", "cleanup")
EVERYTHING_ALLOWED = {"Effect": "Allow", "Action": "*", "Resource": "*"}
ROLES = (*FUNCTIONS, "host", "scheduler", "researcher")
# AWS's list of actions lacks these so far. Each is judged as an action on the same resource that no role has.
TOO_NEW = {'"sagemaker:GetEndpointPolicy"': '"sagemaker:InvokeEndpointAsync"'}


def arn(service, resource):
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


def role_arn(name):
    return f"arn:aws:iam::{ACCOUNT}:role/{name}"


# By type. Each resource is named after its logical id, less the hash at its end.
ARNS = {
    "AWS::DynamoDB::Table": lambda name: arn("dynamodb", f"table/{name}"),
    "AWS::IAM::Role": role_arn,
    "AWS::Lambda::Function": lambda name: arn("lambda", f"function:{name}"),
    "AWS::Logs::LogGroup": lambda name: arn("logs", f"log-group:{name}:*"),
    "AWS::S3::Bucket": lambda _: "arn:aws:s3:::saved",
    "AWS::SQS::Queue": lambda name: arn("sqs", name),
}


class Request(NamedTuple):
    action: str
    resource: str = "*"
    context: dict | None = None


def resolved(template, node):
    match node:
        case {"Ref": name}:
            return PSEUDO_PARAMETERS.get(name, name[:-8])
        case {"Fn::GetAtt": [name, "Arn"]}:
            return ARNS[template["Resources"][name]["Type"]](name[:-8])
        case {"Fn::Join": [separator, parts]}:
            return separator.join(resolved(template, parts))
        case dict():
            return {key: resolved(template, value) for key, value in node.items()}
        case list():
            return [resolved(template, item) for item in node]
    return node


def policies_of(template):
    statements = {name: template.statements(name) for name in FUNCTIONS}
    for role, name in {"host": "HostsPolicy", "researcher": "HostsResearcherPolicy"}.items():
        statements[role] = template.of_type("IAM::ManagedPolicy", name)[0]["PolicyDocument"]["Statement"]
    statements["scheduler"] = template.of_type("IAM::Policy", "FollowUpRole")[0]["PolicyDocument"]["Statement"]
    return {
        role: {"Version": "2012-10-17", "Statement": resolved(template, granted)}
        for role, granted in statements.items()
    }


def evaluated(policies, requests):
    question = {"account": ACCOUNT, "region": REGION, "policies": policies, "requests": requests}
    command = [Path(sys.executable).with_name("node"), Path(__file__).with_name("evaluate.mjs")]
    asked = json.dumps(question).replace("::document/", ":aws:document/")  # it cannot read an ARN with no account
    for action, stand_in in TOO_NEW.items():
        assert stand_in not in asked
        asked = asked.replace(action, stand_in)
    answered = subprocess.run(command, input=asked, capture_output=True, text=True)
    assert answered.returncode == 0, answered.stderr
    return json.loads(answered.stdout)


def roles_allowed(template, calls):
    """For each call, the roles that may make it. A call is all the requests that AWS authorises for it."""
    asked = [(name, role, request) for name, requests in calls.items() for role in ROLES for request in requests]
    answers = evaluated(policies_of(template), [{"role": role, **request._asdict()} for _, role, request in asked])
    allowed = {name: set(ROLES) for name in calls}
    for (name, role, _), is_allowed in zip(asked, answers, strict=True):
        if not is_allowed:
            allowed[name].discard(role)
    return allowed
