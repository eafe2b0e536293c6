"""The requests that each role must be allowed, and those that it must be refused. The resources need not exist.

The allowed ones are examples of what this release grants. They are tried on the deployed roles, which may be older,
edited, or under an SCP. The refused ones are written by hand, so they also catch a grant that is too wide.
"""

from collections.abc import Iterable, Iterator, Mapping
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
from gpu_warden.aws.names import FOLLOW_UPS, SECRET, SPOKE_ROLE
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.tags import FINISHED, ROLE, Role, value_of
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds import all_access

FOLLOW_UP = "follow-up"  # the role with which EventBridge Scheduler invokes `react`
_GLOBAL = ("pricing:", "ce:")  # these are asked in us-east-1
_NO_STOPS = Never("stop a host", "ec2:StopInstances", arn("ec2", "instance/*"), {f"aws:ResourceTag/{ROLE}": Role.DEV})


class Request(NamedTuple):
    purpose: str  # follows "It can"
    action: str
    resource: str
    context: Mapping[str, str | list[str]]
    is_wanted: bool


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
    yield allow(
        "cloudwatch", "PutMetricData", to="publish GPU metrics", StringEquals={"cloudwatch:namespace": namespace}
    )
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
    """Yields a context that meets the conditions. Under `Null`, any value makes the key present."""
    for operator, terms in conditions.items():
        for key, allowed in terms.items():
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
