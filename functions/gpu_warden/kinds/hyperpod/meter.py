"""The hours of HyperPod's GPU nodes. They run in AWS's own account, so EC2 does not list them."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import partial

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Json, Report
from gpu_warden.core.money.idle_cards import Readings
from gpu_warden.core.money.uptime import Key, Uptime
from gpu_warden.core.resource import Resource
from gpu_warden.engine.meter import Meter, ReadUptimes

from .readings import read_nodes

PREFIX = "hyperpod/"
USAGE = "Cluster:"
_NOT_BILLED = ("Pending", "ShuttingDown", "NotFound")


class HyperPodMeter(Meter):
    name = "hyperpod"

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self.with_training_plan: set[str] = set()  # the ids of such clusters, as last listed

    def list_current(self, report: Report, only: Collection[str] | None = None) -> dict[str, ReadUptimes]:
        listed = self.account.sagemaker.listing("list_clusters", "ClusterSummaries")
        clusters = {PREFIX + cluster["ClusterName"]: cluster for cluster in listed}
        self.with_training_plan = {name for name, cluster in clusters.items() if cluster.get("TrainingPlanArns")}
        return {name: partial(self._uptimes, cluster) for name, cluster in clusters.items()}

    def readings(self, uptimes: Sequence[Uptime], start: datetime, end: datetime) -> dict[Key, Readings]:
        return {key: node.idleness for key, node in read_nodes(self.account, uptimes, start, end)}

    def _uptimes(self, cluster: Json) -> list[Uptime]:
        name = cluster["ClusterName"]
        nodes = self.account.sagemaker.listing("list_cluster_nodes", "ClusterNodeSummaries", ClusterName=name)
        tags = self.account.sagemaker.tags(cluster["ClusterArn"])
        billed = ((node, node["InstanceType"]) for node in nodes if node["InstanceStatus"]["Status"] not in _NOT_BILLED)
        return [
            Uptime(
                resource=Resource(PREFIX + name, name, ml_type, self.account.prices.sagemaker(ml_type, USAGE), tags),
                part=node["InstanceId"],
                usage_type=USAGE + ml_type,
                gpus=gpus or 0,
                start=node["LaunchTime"].astimezone(UTC),
                created=cluster.get("CreationTime"),
            )
            for node, ml_type in billed
            if (gpus := self.account.instance_types.gpus_of_ml(ml_type)) != 0
        ]


METERS = (HyperPodMeter,)
