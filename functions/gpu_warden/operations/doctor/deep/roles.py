"""Asks IAM's policy simulator, which knows SCPs and permissions boundaries, what each role may and may not do.

The allowed requests are examples of what this release grants, and their resources need not exist. The deployed roles
may be older, edited, or under an SCP. The refused ones are written by hand, so they also catch too wide a grant.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from gpu_warden.aws.access import (
    ACCOUNT,
    PARTITION,
    READ_SECRET,
    REGION,
    TABLE,
    USE_TABLE,
    Never,
    Rights,
    Statement,
    allow,
    arn,
)
from gpu_warden.aws.clients import Json, Pace
from gpu_warden.aws.names import FOLLOW_UPS, SECRET, SPOKE_ROLE
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.finding import Finding
from gpu_warden.core.tags import FINISHED, HOST_ROLES, ROLE, Role, value_of
from gpu_warden.core.units import plural
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run
from gpu_warden.kinds import all_access

_HANDLERS = "gpu_warden.handlers."
_REDEPLOY = "Deploy this release with `make deploy`. If that does not help, report it as a bug."
_ATTACH = "Attach the stack's GpuWardenHostPolicyArn output to this role."
_check = partial(Finding, "iam")
FOLLOW_UP = "follow-up"  # the role with which EventBridge Scheduler invokes `react`
_GLOBAL = ("pricing:", "ce:")  # these are asked in us-east-1
_NO_STOPS = Never("stop a host", "ec2:StopInstances", arn("ec2", "instance/*"), {f"aws:ResourceTag/{ROLE}": Role.DEV})


class Request(NamedTuple):
    purpose: str  # follows "It can"
    action: str
    resource: str
    context: Mapping[str, str | list[str]]
    is_wanted: bool


def check_roles(run: Run) -> Iterator[Finding]:
    deployment = run.deployment
    functions = _functions(deployment)
    if not functions:
        yield _check("IAM roles", "Not checked: no Lambda function of gpu-warden was found.", is_note=True)
        return
    roles = {handler: function["Role"] for handler, function in functions.items()}
    variables = functions.get("react", {}).get("Environment", {}).get("Variables", {})
    roles[FOLLOW_UP] = variables.get("GPU_WARDEN_SCHEDULE_ROLE")
    arns = {handler: function["FunctionArn"] for handler, function in functions.items()}
    simulator = PolicySimulator(deployment)
    for name, rights in rights_by_role(deployment, arns).items():
        if role := roles.get(name):
            yield from simulator.check(f"role of {name}", role, rights, fix=_REDEPLOY)
    yield from _roles_of_hosts(deployment, simulator)


def _functions(deployment: Deployment) -> dict[str, Json]:
    """Returns our functions by their handlers. An account has one stack in each region."""
    pages = deployment.clients.functions.get_paginator("list_functions").paginate()
    functions = (function for page in pages for function in page["Functions"])
    ours = (function for function in functions if function.get("Handler", "").startswith(_HANDLERS))
    return {function["Handler"].split(".")[2]: dict(function) for function in ours}


def _roles_of_hosts(deployment: Deployment, simulator: "PolicySimulator") -> Iterator[Finding]:
    """One host stands for all that have its instance profile and its gpu-warden tag."""
    hosts = {(host.instance_profile, value_of(host.tags, ROLE)): host for host in deployment.instances.tagged()}
    namespace = deployment.settings.metrics.namespace
    for (profile, opted_in_as), host in hosts.items():
        if profile and opted_in_as in HOST_ROLES:
            name = profile.rpartition("/")[2]
            title = f"role of {opted_in_as} hosts with the profile {name}"
            if role := simulator.role_in(name):
                yield from simulator.check(title, role, rights_of_host(host, namespace), fix=_ATTACH)
            else:
                yield _check(title, "That instance profile is deleted, or has no role.", "Give these hosts a role.")


class PolicySimulator:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._iam = deployment.clients.make("iam")  # the shared client gives up too soon
        self._pace = Pace(per_second=5, burst=5)
        self._always = {"aws:RequestedRegion": deployment.clients.region}  # many SCPs ask for it

    def role_in(self, profile: str) -> str:
        try:
            roles = self._iam.get_instance_profile(InstanceProfileName=profile)["InstanceProfile"]["Roles"]
        except self._iam.exceptions.NoSuchEntityException:
            return ""
        return next((role["Arn"] for role in roles), "")

    def check(self, name: str, role: str, rights: Iterable[Statement | Never], *, fix: str) -> Iterator[Finding]:
        requests = requests_for(self._deployment, rights)
        results = [(request, result) for request in requests for result in self._simulate(role, request)]
        wrong = [
            (request, result)
            for request, result in results
            if (result["EvalDecision"] == "allowed") != request.is_wanted
        ]
        for request, result in wrong:
            purpose, action = request.purpose, request.action
            if not request.is_wanted:
                yield _check(name, f"It can {purpose} ({action}), but must not.", "Remove the policy that allows it.")
            elif blocker := _blocker(result):
                found = f"It cannot {purpose}, because {blocker} denies {action}."
                yield _check(name, found, f"Ask your administrator to allow {action} for this role.")
            else:
                yield _check(name, f"It cannot {purpose} ({action}: {result['EvalDecision']}).", fix)
        if not wrong:
            yield _check(name, f"IAM's simulator gave the expected answer to {plural(len(results), 'request')}.")

    def _simulate(self, role: str, request: Request) -> Iterator[Json]:
        self._pace.wait()
        pages = self._iam.get_paginator("simulate_principal_policy").paginate(
            PolicySourceArn=role,
            ActionNames=[request.action],
            ResourceArns=[request.resource],
            ContextEntries=[_entry(key, value) for key, value in {**self._always, **request.context}.items()],
        )
        return (result for page in pages for result in page["EvaluationResults"])


def _entry(key: str, value: str | list[str]) -> dict[str, Any]:
    sort, values = ("string", [str(value)]) if isinstance(value, str) else ("stringList", value)
    return {"ContextKeyName": key, "ContextKeyType": sort, "ContextKeyValues": values}


def _blocker(result: Json) -> str:
    if result.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations") is False:
        return "a service control policy"
    if result.get("PermissionsBoundaryDecisionDetail", {}).get("AllowedByPermissionsBoundary") is False:
        return "a permissions boundary"
    return ""


def rights_by_role(deployment: Deployment, functions: Mapping[str, str]) -> dict[str, Rights]:
    """`functions` has the ARN of each handler's function."""

    def invoke(handler: str) -> Rights:
        function = functions.get(handler)
        return [allow("lambda", "InvokeFunction", function, to=f"invoke {handler}")] if function else []

    rights = dict(all_access(deployment.settings).rights)
    schedules = arn("scheduler", f"schedule/{FOLLOW_UPS}/*")
    rights["react"] = [*rights["react"], allow("scheduler", "CreateSchedule", schedules, to="book a follow-up")]
    rights["slack"] = [READ_SECRET, *invoke("hub" if "hub" in functions else "react")]
    rights["hub"] = [USE_TABLE, READ_SECRET, *_ask_spokes(deployment)]
    rights[FOLLOW_UP] = invoke("react")
    return {role: its if role in ("sweep", "react") else [*its, _NO_STOPS] for role, its in rights.items()}


def rights_of_host(host: Host, namespace: str) -> Iterator[Statement]:
    """A host's role is its owner's, and may rightly allow more."""
    only_ours = {"cloudwatch:namespace": namespace}
    yield allow("cloudwatch", "PutMetricData", to="publish GPU metrics", StringEquals=only_ours)
    if value_of(host.tags, ROLE) == Role.TRAINING:
        itself = arn("ec2", f"instance/{host.id}")
        conditions: dict[str, Any] = {
            "ForAllValues:StringEquals": {"aws:TagKeys": [FINISHED]},
            "StringEquals": {"ec2:SourceInstanceARN": itself, "ec2:InstanceID": host.id},
        }
        yield allow("ec2", "CreateTags", itself, to="mark its own job finished", **conditions)


def requests_for(deployment: Deployment, rights: Iterable[Statement | Never]) -> Iterator[Request]:
    """Each has one action, since IAM's simulator refuses some mixtures."""
    for right in rights:
        if isinstance(right, Never):
            yield Request(right.purpose, right.action, _example(deployment, right.resource), right.context, False)
        elif right.purpose:
            for action, resource in product(right.actions, right.resources):
                purpose = right.purpose.replace("{name}", resource.rpartition("/")[2])
                context = {"aws:RequestedRegion": "us-east-1"} if action.startswith(_GLOBAL) else {}
                met = context | dict(_meeting(deployment, right.conditions))
                yield Request(purpose, action, _example(deployment, resource), met, is_wanted=True)


def _meeting(deployment: Deployment, conditions: Mapping[str, Any]) -> Iterator[tuple[str, str | list[str]]]:
    """Yields a context that meets the conditions. Under `Null`, a key is left out if it must be absent."""
    for operator, terms in conditions.items():
        for key, allowed in terms.items():
            if (operator, allowed) == ("Null", "true"):
                continue
            value = _example(deployment, allowed if isinstance(allowed, str) else allowed[0])
            yield key, [value] if operator.startswith("ForAllValues:") else value


def _example(deployment: Deployment, pattern: str) -> str:
    """Returns a name in this stack that fits the pattern. A lone star stays, for actions that take no resource."""
    region = deployment.clients.region
    values = {
        TABLE: arn("dynamodb", f"table/{deployment.table.name}"),
        f"secret:{SECRET}-??????": f"secret:{deployment.secret}-AbCdEf",
        PARTITION: deployment.clients.session.get_partition_for_region(region),
        REGION: region,
        ACCOUNT: deployment.account_id,
    }
    for placeholder, value in values.items():
        pattern = pattern.replace(placeholder, value)
    return pattern if pattern == "*" else pattern.replace("*", "example")


def _ask_spokes(deployment: Deployment) -> Iterator[Statement]:
    """The simulator cannot read another account's trust policy, so only this account's stacks are tried."""
    for target in deployment.settings.stack.targets:
        if target.account == deployment.account_id:
            role = f"arn:{PARTITION}:iam::{target.account}:role/{SPOKE_ROLE.format(region=target.region)}"
            yield allow("sts", "AssumeRole", role, to=f"ask {target.label}")
