"""IAM statements and triggers as plain data. The stack grants them, and `doctor --deep` tries them.

docs/permissions.md gives the reason for each right.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import ROLE, Role

from .names import SECRET

# These stand for what only a deployed stack knows. They are spelt as in CloudFormation.
PARTITION = "${AWS::Partition}"
REGION = "${AWS::Region}"
ACCOUNT = "${AWS::AccountId}"
TABLE = "${Table.Arn}"
SNAPSHOTS = f"arn:{PARTITION}:ec2:{REGION}::snapshot/*"  # their ARNs have no account


class Statement(NamedTuple):
    actions: list[str]
    resources: list[str]
    conditions: dict[str, Any]
    purpose: str  # follows "It can". `doctor --deep` tries the statements that have one.


class Never(NamedTuple):
    """A request that a role must be refused. `doctor --deep` tries it."""

    purpose: str
    action: str
    resource: str
    context: Mapping[str, str | list[str]] = {}


class EventRule(NamedTuple):
    handler: str
    source: str
    detail_types: list[str]
    detail: dict[str, Any] | None = None


Rights = Sequence[Statement | Never]


@dataclass(frozen=True)
class Access:
    """What one kind needs of the stack. Every handler that has rights gets a function."""

    rights: Mapping[str, Rights]  # by handler
    every_minutes: Mapping[str, int] = field(default_factory=dict)  # by handler
    events: Mapping[str, EventRule] = field(default_factory=dict)  # by the id of the rule's construct


def arn(service: str, resource: str) -> str:
    return f"arn:{PARTITION}:{service}:{REGION}:{ACCOUNT}:{resource}"


def allow(service: str, actions: str, *resources: str, to: str = "", **conditions: Any) -> Statement:
    """`actions` have spaces between them. In the purpose `to`, {name} stands for each resource's name."""
    return Statement([f"{service}:{action}" for action in actions.split()], list(resources or ["*"]), conditions, to)


def describe(service: str, nouns: str) -> Statement:
    return allow(service, " ".join(f"Describe{noun}" for noun in nouns.split()))


def tagged(*roles: Role) -> dict[str, Any]:
    return {"StringEqualsIgnoreCase": {f"aws:ResourceTag/{ROLE}": [str(role) for role in roles]}}


def only_tag(key: str, also: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Without `Null`, a request that names no key would pass, and such a one removes every tag."""
    null = {"aws:TagKeys": "false", **also.get("Null", {})}
    return {**also, "Null": null, "ForAllValues:StringEquals": {"aws:TagKeys": [key]}}


def put_alarms(prefix: str, *, only_action: str, to: str) -> Statement:
    """CloudWatch itself carries out an alarm's actions, so one that terminates a host would get round our tag rules."""
    condition = {"ForAllValues:StringLike": {"cloudwatch:AlarmActions": [only_action]}}
    return allow("cloudwatch", "PutMetricAlarm", arn("cloudwatch", f"alarm:{prefix}*"), to=to, **condition)


def tag_changes(handler: str, service: str, resource_type: str) -> EventRule:
    detail = {"service": [service], "resource-type": [resource_type], "changed-tag-keys": [{"prefix": ROLE}]}
    return EventRule(handler, "aws.tag", ["Tag Change on Resource"], detail)


SECRET_ARN = arn("secretsmanager", f"secret:{SECRET}-??????")
READ_SECRET = allow("secretsmanager", "GetSecretValue", SECRET_ARN, to="read the Slack secret")
USE_TABLE = allow("dynamodb", "GetItem Query PutItem DeleteItem", TABLE, to="use the table")
KEEP_UPTIMES = allow("dynamodb", "BatchWriteItem", TABLE)
_BASICS = [
    USE_TABLE,
    READ_SECRET,
    allow("iam", "ListAccountAliases"),
    describe("ec2", "InstanceTypes SpotPriceHistory"),
    allow("pricing", "GetProducts", to="read prices"),
]
_READ_COSTS = [
    allow("ce", "GetCostAndUsage GetSavingsPlansUtilization GetReservationUtilization", to="read the bill"),
]
_READ_COMMITMENTS = [describe("savingsplans", "SavingsPlans SavingsPlanRates"), describe("ec2", "ReservedInstances")]


def combine(kinds: Sequence[Access], settings: Settings) -> Access:
    """Joins what the kinds need, and adds what belongs to no kind."""
    digest = Access(
        {"digest": [KEEP_UPTIMES, *_READ_COMMITMENTS, *(_READ_COSTS if settings.digest.cost_explorer else [])]}
    )
    rights: dict[str, Rights] = {}
    for part in (*kinds, digest):
        for handler, more in part.rights.items():
            rights[handler] = [*rights.get(handler, _BASICS), *more]
    return Access(
        rights=rights,
        every_minutes={handler: minutes for kind in kinds for handler, minutes in kind.every_minutes.items()},
        events={name: rule for kind in kinds for name, rule in kind.events.items()},
    )
