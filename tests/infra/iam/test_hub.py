"""Who may invoke whom, across the three stacks of a company."""

from itertools import product

import pytest

from gpu_warden.core.settings.checking import parse_settings
from tests.company import SETTINGS
from tests.infra.iam.evaluator import evaluated

TARGETS = {target.name: target for target in parse_settings(SETTINGS).stack.targets}
HUB = ("platform", "WardenHubRole")
ANYTHING = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}


class Company:
    """Roles and functions are known by their stack and their logical id, less its hash."""

    def __init__(self, templates):
        self.templates = templates
        self.arns = {"Role": {}, "Function": {}}
        self.policies = {}
        self.trust = {}
        for stack, template in templates.items():
            for key, resource in template["Resources"].items():
                self._add(stack, key, resource["Type"], resource.get("Properties"))
        for stack, target in TARGETS.items():  # whose own policy is no limit
            self.arns["Role"][stack, "Admin"] = f"arn:aws:iam::{target.account}:role/Admin"
            self.policies[stack, "Admin"] = ANYTHING

    def _add(self, stack, key, kind, properties):
        if kind in ("AWS::IAM::Role", "AWS::Lambda::Function"):
            self.arns[kind.rpartition(":")[2]][stack, key[:-8]] = self._arn(stack, key)
        if kind == "AWS::IAM::Role":
            self.trust[stack, key[:-8]] = self._resolved(stack, properties["AssumeRolePolicyDocument"])
        if kind in ("AWS::IAM::Policy", "AWS::IAM::ManagedPolicy") and "Roles" in properties:
            policy = self._resolved(stack, properties["PolicyDocument"])
            role = stack, properties["Roles"][0]["Ref"][:-8]
            self.policies.setdefault(role, policy | {"Statement": []})["Statement"] += policy["Statement"]

    def _arn(self, stack, key):
        target = TARGETS[stack]
        resource = self.templates[stack]["Resources"][key]
        properties = resource.get("Properties", {})
        if resource["Type"] == "AWS::IAM::Role":
            return f"arn:aws:iam::{target.account}:role/{properties.get('RoleName', key)}"
        service = resource["Type"].split("::")[1].lower()
        name = f"function:{properties.get('FunctionName', key)}" if service == "lambda" else key
        return f"arn:aws:{service}:{target.region}:{target.account}:{name}"

    def _resolved(self, stack, node):
        target = TARGETS[stack]
        match node:
            case {"Ref": name}:
                return {"AWS::Partition": "aws", "AWS::Region": target.region, "AWS::AccountId": target.account}[name]
            case {"Fn::GetAtt": [key, "Arn"]}:
                return self._arn(stack, key)
            case {"Fn::Join": [separator, parts]}:
                return separator.join(self._resolved(stack, parts))
            case dict():
                return {key: self._resolved(stack, value) for key, value in node.items()}
            case list():
                return [self._resolved(stack, item) for item in node]
        return node

    def allowed(self, action, kind, callers, objects):
        pairs = list(product(callers, objects))
        requests = [
            {
                "role": self.arns["Role"][caller].rpartition("/")[2] + "-" + caller[0],
                "caller": TARGETS[caller[0]].account,
                "action": action,
                "resource": self.arns[kind][thing],
                "context": {"aws:PrincipalArn": self.arns["Role"][caller]},
                **({"trust": self.trust[thing]} if kind == "Role" else {}),
            }
            for caller, thing in pairs
        ]
        policies = {
            request["role"]: self.policies[caller] for request, (caller, _) in zip(requests, pairs, strict=True)
        }
        return {pair for pair, answer in zip(pairs, evaluated(policies, requests), strict=True) if answer}


@pytest.fixture(scope="module")
def joined(with_hub):
    return Company(with_hub)


def test_only_the_hubs_function_may_assume_a_stacks_role(joined):
    spokes = [(name, "WardenSpokeRole") for name in TARGETS]
    assert joined.allowed("sts:AssumeRole", "Role", joined.policies, spokes) == {(HUB, spoke) for spoke in spokes}


def test_the_hub_may_assume_no_other_role(joined):
    roles = {role for _, role in joined.allowed("sts:AssumeRole", "Role", [HUB], joined.trust)}
    assert roles == {(name, "WardenSpokeRole") for name in TARGETS}


def test_a_stacks_role_may_invoke_two_of_its_own_functions_and_the_url_only_the_hub(joined):
    receiver = ("platform", "WardenSlackRole")
    callers = [HUB, receiver, *((name, "WardenSpokeRole") for name in TARGETS)]
    assert joined.allowed("lambda:InvokeFunction", "Function", callers, joined.arns["Function"]) == {
        (receiver, ("platform", "WardenHubFunction")),
        *(
            ((name, "WardenSpokeRole"), (name, f"Warden{handler}Function"))
            for name in TARGETS
            for handler in ("React", "Digest")
        ),
    }


def test_neither_role_has_any_right_over_hosts_and_no_function_admits_another_account(joined, with_hub):
    for role in (HUB, ("research", "WardenSpokeRole")):
        assert "ec2" not in str(joined.policies[role])
    for template in with_hub.values():
        others = [
            permission
            for permission in template.of_type("Lambda::Permission")
            if permission["Principal"] != "events.amazonaws.com"
        ]
        assert all(
            permission["FunctionName"]["Fn::GetAtt"][0].startswith("WardenSlackFunction") for permission in others
        )


@pytest.mark.parametrize("action", ["PutSecretValue", "UpdateSecretVersionStage"])
def test_only_a_spokes_sweep_may_write_a_secret_and_only_its_own_slack_secret(joined, plain, action):
    secrets = {
        (stack, name): f"arn:aws:secretsmanager:{target.region}:{target.account}:secret:{name}-AbC123"
        for stack, target in TARGETS.items()
        for name in ("gpu-warden/slack", "database")
    }
    joined.arns["Secret"] = secrets
    ours = [role for role in joined.policies if role[1] != "Admin"]
    assert joined.allowed(f"secretsmanager:{action}", "Secret", ours, secrets) == {
        ((name, "WardenSweepRole"), (name, "gpu-warden/slack")) for name in ("research", "product")
    }
    assert action not in str(plain)


def test_nothing_else_in_a_spoke_can_send_react_an_event_that_looks_like_the_hubs(joined, with_hub):
    """Follow-ups are booked by react itself. A rule passes on only AWS's own events, and does not reshape them."""
    ours = [role for role in joined.policies if role[1] != "Admin"]
    pairs = joined.allowed("lambda:InvokeFunction", "Function", ours, [("research", "WardenReactFunction")])
    assert {caller for caller, _ in pairs} == {("research", "WardenSpokeRole"), ("research", "WardenFollowUpRole")}
    spoke = with_hub["research"]
    assert [role for role in ours if role[0] == "research" and "CreateSchedule" in str(joined.policies[role])] == [
        ("research", "WardenReactRole")
    ]
    for rule in spoke.of_type("Events::Rule"):
        assert all(source.startswith("aws.") for source in rule["EventPattern"]["source"])
        assert not any(key.startswith("Input") for target in rule["Targets"] for key in target)
    for permission in spoke.of_type("Lambda::Permission"):
        assert spoke["Resources"][permission["SourceArn"]["Fn::GetAtt"][0]]["Type"] == "AWS::Events::Rule"
