"""The way of the `clusters` function into each EKS cluster."""

from collections.abc import Sequence

from aws_cdk import aws_eks as eks
from aws_cdk import aws_lambda as lambda_

from gpu_warden.core.settings.clusters import Cluster
from gpu_warden.kinds.workload.cluster_api.rbac import GROUP

from .functions import Handler


def connect_clusters(handler: Handler, clusters: Sequence[Cluster]) -> None:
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
