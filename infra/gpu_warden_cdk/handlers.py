"""A function for each handler, and what each may reach: the others, follow-up schedules and EKS clusters."""

from collections.abc import Sequence
from typing import Any

from aws_cdk import Aws
from aws_cdk import aws_eks as eks
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_scheduler as scheduler
from constructs import Construct

from gpu_warden.aws.access import READ_SECRET, SECRET_ARN, Access, allow, arn
from gpu_warden.aws.names import ASKED_FUNCTION, FOLLOW_UPS
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.clusters import Cluster
from gpu_warden.kinds.workload.cluster_api.rbac import GROUP

from .functions import DIGEST_SECONDS, Handler, Shared, invoking
from .hub import ASKED, add_hub, admit_hub, membership_of

_OPTIONS: dict[str, dict[str, Any]] = {
    "digest": {"seconds": DIGEST_SECONDS},
    "cleanup": {"seconds": 900, "queued": False},
}


def add_handlers(scope: Construct, shared: Shared, access: Access, settings: Settings) -> dict[str, Handler]:
    membership = membership_of(scope, settings)
    fixed_names = {name: ASKED_FUNCTION.format(handler=name) for name in ASKED} if membership else {}
    handlers = {
        name: Handler(scope, name, shared, rights, function_name=fixed_names.get(name), **_OPTIONS.get(name, {}))
        for name, rights in access.rights.items()
    }
    if settings.cluster:
        _connect_clusters(handlers["clusters"], settings.cluster)
        for caller in ("cleanup", "react") if settings.slack.app else ("cleanup",):
            handlers[caller].may_invoke(handlers["clusters"], "GPU_WARDEN_CLUSTERS")
    _follow_ups(scope, handlers["react"])
    if membership:
        admit_hub(scope, membership, handlers)
        if membership.own == membership.hub:
            handlers["hub"] = add_hub(scope, shared, settings, membership.hub)
        else:  # to take the signing secret out
            handlers["sweep"].grant([allow("secretsmanager", "PutSecretValue UpdateSecretVersionStage", SECRET_ARN)])
    if settings.slack.app and (answering := handlers.get("hub" if membership else "react")):
        # It faces the internet, so it can do nothing but check a signature and hand the request on.
        handlers["slack"] = Handler(scope, "slack", shared, [READ_SECRET], seconds=10, queued=False)
        handlers["slack"].may_invoke(answering, "GPU_WARDEN_REACT")
    return handlers


def _follow_ups(scope: Construct, react: Handler) -> None:
    group = scheduler.CfnScheduleGroup(scope, "FollowUps", name=FOLLOW_UPS)
    this_account = {"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}}
    principal = iam.ServicePrincipal("scheduler.amazonaws.com", conditions=this_account)
    role = iam.Role(scope, "FollowUpRole", assumed_by=principal)
    role.add_to_policy(invoking(react))
    book = allow("scheduler", "CreateSchedule", arn("scheduler", f"schedule/{FOLLOW_UPS}/*"))
    pass_role = allow("iam", "PassRole", role.role_arn, StringEquals={"iam:PassedToService": "scheduler.amazonaws.com"})
    react.grant([book, pass_role])
    react.function.add_environment("GPU_WARDEN_SCHEDULE_GROUP", group.ref)
    react.function.add_environment("GPU_WARDEN_SCHEDULE_ROLE", role.role_arn)


def _connect_clusters(handler: Handler, clusters: Sequence[Cluster]) -> None:
    subnets = sorted({subnet for cluster in clusters for subnet in cluster.subnets})
    groups = sorted({group for cluster in clusters for group in cluster.security_groups})
    if subnets:  # CDK's own `vpc` needs the VPC's id, and so a look-up at synth
        function = handler.function.node.default_child
        assert isinstance(function, lambda_.CfnFunction)
        function.vpc_config = lambda_.CfnFunction.VpcConfigProperty(subnet_ids=subnets, security_group_ids=groups)
    for cluster in clusters:
        eks.CfnAccessEntry(
            handler,
            f"Access {cluster.name}",
            cluster_name=cluster.name,
            principal_arn=handler.role.role_arn,
            kubernetes_groups=[GROUP],
        )
