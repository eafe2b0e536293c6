"""The function that watches EKS clusters, and its way into each."""

from collections.abc import Sequence

from aws_cdk import Aws
from aws_cdk import aws_eks as eks
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from gpu_warden.core.settings.clusters import Cluster, workspace_of
from gpu_warden.kinds.workload.admission import GROUP

from . import permissions as may
from .functions import Handler, Shared


def add_clusters(scope: Construct, shared: Shared, basics: may.Statements, clusters: Sequence[Cluster]) -> Handler:
    subnets = sorted({subnet for one in clusters for subnet in one.subnets})
    groups = sorted({group for one in clusters for group in one.security_groups})
    rights = basics + _reading(clusters) + (may.join_subnets() if subnets else [])
    handler = Handler(scope, "clusters", shared=shared, statements=rights)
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
    return handler


def allow_invoking_clusters(caller: Handler, clusters: Handler) -> None:
    caller.role.add_to_policy(may.allow("lambda", "InvokeFunction", clusters.function.function_arn))
    caller.function.add_environment("GPU_WARDEN_CLUSTERS", clusters.function.function_name)


def _reading(clusters: Sequence[Cluster]) -> may.Statements:
    statements = [
        may.allow("eks", "DescribeCluster", *(may.arn("eks", f"cluster/{one.name}") for one in clusters)),
        may.describe("ec2", "Instances"),
    ]
    workspaces = [
        f"arn:{Aws.PARTITION}:aps:{workspace.region or Aws.REGION}:{Aws.ACCOUNT_ID}:workspace/{workspace.id}"
        for one in clusters
        if (workspace := workspace_of(one.prometheus))
    ]
    if workspaces:
        statements.append(may.allow("aps", "QueryMetrics", *workspaces))
    if not all(one.prometheus for one in clusters):
        statements.append(may.allow("cloudwatch", "GetMetricData ListMetrics"))
    return statements
