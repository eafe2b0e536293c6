"""Asks IAM's policy simulator about each role. It also knows the account's SCPs and permissions boundaries."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from gpu_warden.aws.access import Never, Statement
from gpu_warden.aws.clients import Json, Pace
from gpu_warden.core.finding import Finding
from gpu_warden.core.tags import HOST_ROLES, ROLE, value_of
from gpu_warden.core.units import plural
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run

from .rights import FOLLOW_UP, Request, requests_for, rights_by_role, rights_of_host

_HANDLERS = "gpu_warden.handlers."
_REDEPLOY = "Deploy this release with `make deploy`. If that does not help, report it as a bug."
_ATTACH = "Attach the stack's GpuWardenHostPolicyArn output to this role."
_check = partial(Finding, "iam")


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
    """By handler. An account has one stack in each region."""
    pages = deployment.clients.functions.get_paginator("list_functions").paginate()
    ours = (
        function
        for page in pages
        for function in page["Functions"]
        if function.get("Handler", "").startswith(_HANDLERS)
    )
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
    if isinstance(value, str):
        return {"ContextKeyName": key, "ContextKeyType": "string", "ContextKeyValues": [str(value)]}
    return {"ContextKeyName": key, "ContextKeyType": "stringList", "ContextKeyValues": value}


def _blocker(result: Json) -> str:
    if result.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations") is False:
        return "a service control policy"
    if result.get("PermissionsBoundaryDecisionDetail", {}).get("AllowedByPermissionsBoundary") is False:
        return "a permissions boundary"
    return ""
