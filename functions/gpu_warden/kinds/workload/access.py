"""The rights in AWS, and the schedule, that watching clusters needs. A stack with no cluster has neither."""

from gpu_warden.aws.access import ACCOUNT, PARTITION, REGION, Access, allow, arn, describe
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.clusters import workspace_of

_INTERFACES = "CreateNetworkInterface DeleteNetworkInterface AssignPrivateIpAddresses UnassignPrivateIpAddresses"
# Lambda does this in the function's name. The function's own code may not.
_JOIN_SUBNETS = [
    describe("ec2", "NetworkInterfaces Subnets"),
    allow("ec2", _INTERFACES, Null={"lambda:SourceFunctionArn": "true"}),
]


def access(settings: Settings) -> Access:
    if not settings.cluster:
        return Access({})
    clusters = [arn("eks", f"cluster/{cluster.name}") for cluster in settings.cluster]
    rights = [allow("eks", "DescribeCluster", *clusters, to="describe {name}"), describe("ec2", "Instances")]
    workspaces = [
        f"arn:{PARTITION}:aps:{workspace.region or REGION}:{ACCOUNT}:workspace/{workspace.id}"
        for cluster in settings.cluster
        if (workspace := workspace_of(cluster.prometheus))
    ]
    if workspaces:
        rights.append(allow("aps", "QueryMetrics", *workspaces))
    if not all(cluster.prometheus for cluster in settings.cluster):
        rights.append(allow("cloudwatch", "GetMetricData ListMetrics"))
    if any(cluster.subnets for cluster in settings.cluster):
        rights += _JOIN_SUBNETS
    return Access({"clusters": rights}, every_minutes={"clusters": 5})
