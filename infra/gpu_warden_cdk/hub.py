"""What joins stacks: the hub's function, and in every stack the one role that it may assume."""

from collections.abc import Mapping
from typing import NamedTuple

from aws_cdk import Aws, Stack
from aws_cdk import aws_iam as iam
from constructs import Construct

from gpu_warden.aws.access import READ_SECRET, USE_TABLE, allow
from gpu_warden.aws.names import HUB_ROLE, SPOKE_ROLE
from gpu_warden.core.chunks import chunks
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.stack import Target

from .functions import DIGEST_SECONDS, Handler, Shared, invoking

ASKED = ("react", "digest")  # the hub knows these by name


class Membership(NamedTuple):
    hub: Target
    own: Target


def membership_of(scope: Construct, settings: Settings) -> Membership | None:
    hub = settings.stack.hub_target
    if not hub:
        return None
    stack = Stack.of(scope)
    own = settings.stack.target_at(stack.account, stack.region)
    if not own:
        raise Unreadable(f"With stack.hub, the env of {stack.node.id} must be an account and region of stack.targets.")
    return Membership(hub=hub, own=own)


def admit_hub(scope: Construct, membership: Membership, handlers: Mapping[str, Handler]) -> None:
    """The hub's role is named in a condition. As a principal it would have to exist first, and never be made again."""
    only_its_function = {"ArnEquals": {"aws:PrincipalArn": _role_arn(HUB_ROLE, membership.hub)}}
    role = iam.Role(
        scope,
        "SpokeRole",
        role_name=SPOKE_ROLE.format(region=membership.own.region),
        assumed_by=iam.AccountPrincipal(membership.hub.account).with_conditions(only_its_function),
    )
    role.add_to_policy(invoking(*(handlers[name] for name in ASKED)))


def add_hub(scope: Construct, shared: Shared, settings: Settings, hub: Target) -> Handler:
    rights = [USE_TABLE, READ_SECRET]
    for targets in chunks(settings.stack.targets, size=50):  # the CDK can split a large policy only between statements
        rights.append(allow("sts", "AssumeRole", *(_role_arn(SPOKE_ROLE, target) for target in targets)))
    seconds = DIGEST_SECONDS + 60  # it waits for digests
    return Handler(scope, "hub", shared, rights, seconds=seconds, role_name=HUB_ROLE.format(region=hub.region))


def _role_arn(name: str, target: Target) -> str:
    return f"arn:{Aws.PARTITION}:iam::{target.account}:role/{name.format(region=target.region)}"
