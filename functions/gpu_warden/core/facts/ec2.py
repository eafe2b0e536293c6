"""An EC2 host as AWS describes it, what manages it, and the snapshots that it leaves."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Protocol

from ..resource import Resource
from ..tags import ROLE, STOPPED_ROLES, Tags

ACCELERATED_FAMILY = r"(p|g|gr|inf|trn|dl)\d"  # how the name of such an instance type begins
LINUX = "RunInstances"  # its billing code
CAPACITY_BLOCK = "a Capacity Block"
DEDICATED_HOST = "a Dedicated Host"


class Power(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"
    GONE = "gone"


@dataclass(frozen=True)
class Hardware:
    gpus: int  # a fraction of a card counts as one; 0 without any accelerator
    vcpus: int
    maker: str = ""
    model: str = ""
    gpu_memory_mb: int = 0  # of one card
    architecture: str = "x86_64"
    has_local_disk: bool = True
    local_disk_gb: int = 0  # 0 also if unknown
    memory_mb: int = 0  # the host's own; 0 if unknown

    @property
    def has_mig(self) -> bool:
        """Whether its cards can be split, and then report no utilisation."""
        return self.model.startswith(("A100", "H100", "H200", "B200", "B300", "GB", "RTX PRO"))


@dataclass(frozen=True)
class Volume:
    id: str
    device: str
    dies_with_host: bool
    is_root: bool
    attached_at: datetime | None = None

    @property
    def needs_snapshot(self) -> bool:
        return self.dies_with_host or self.is_root  # `restore` boots from the root's snapshot either way


@dataclass(frozen=True)
class Host:
    id: str
    type: str
    power: Power
    booted: datetime  # the latest start, not the first launch
    tags: Tags = field(default_factory=dict)
    vcpus: int | None = None
    zone: str = ""
    private_address: str = ""
    public_address: str = ""
    has_elastic_address: bool = False
    subnet: str = ""
    vpc: str = ""
    instance_profile: str = ""  # its ARN
    spot_request: str = ""
    is_spot: bool = False
    prepaid: str = ""  # what is billed whether or not the host runs, such as "a Capacity Block"
    operator_managed: bool = False
    operation: str = LINUX  # the billing code of its operating system
    is_windows: bool = False
    dedicated: bool = False
    stopped_at: datetime | None = None
    failed_to_start: str = ""  # EC2's reason, if it was not a person or the host itself that stopped it
    lacked_capacity: bool = False  # by the code of that reason
    volumes: tuple[Volume, ...] = ()
    problem: str = ""  # if there is one, only its id and tags are known

    @property
    def label(self) -> str:
        return self.resource(None).label

    @property
    def may_be_changed(self) -> bool:
        """Whether IAM lets the stack act on it. That goes by its role alone, so an unreadable tag is no obstacle."""
        return self.tags.get(ROLE, "").lower() in STOPPED_ROLES

    @property
    def is_down(self) -> bool:
        return self.power in (Power.STOPPING, Power.STOPPED)

    @property
    def temporary_address(self) -> str:
        """The public address, if a stop gives it up."""
        return "" if self.has_elastic_address else self.public_address

    @property
    def created(self) -> datetime | None:
        """When it was first launched, which only its root volume shows."""
        attached = next((volume.attached_at for volume in self.volumes if volume.is_root), None)
        return attached and min(attached, self.booted)

    @property
    def has_root_volume(self) -> bool:
        return any(volume.is_root for volume in self.volumes)

    def resource(self, hourly: float | None) -> Resource:
        name = self.tags.get("Name", "").strip()
        return Resource(id=self.id, name=name, type=self.type, hourly=hourly, tags=self.tags)


@dataclass(frozen=True)
class Protection:
    """What would make EC2 refuse. It takes calls of its own, so it is read only for hosts that are due."""

    stop_protected: bool = False
    termination_protected: bool = False
    one_time_spot: bool = False
    denied: str = ""  # why EC2's dry run of that ending failed
    failure: str = ""  # the above could not be read

    @property
    def ending(self) -> str:
        return "terminate" if self.one_time_spot else "stop"


@dataclass(frozen=True)
class Snapshot:
    id: str
    host_id: str
    volume_id: str
    began: datetime
    status: str  # pending, completed or error
    gigabytes: float = 0
    is_tagged: bool = True  # whoever removes our tag from one wants to keep its host, and `restore` needs them all


def billed(snapshots: Iterable[Snapshot]) -> list[Snapshot]:
    """A volume's snapshots share their blocks, so its largest stands for all."""
    in_order = sorted(snapshots, key=lambda snapshot: (-snapshot.gigabytes, snapshot.began))
    return list({snapshot.volume_id: snapshot for snapshot in reversed(in_order)}.values())


@dataclass(frozen=True, kw_only=True)
class Retention:
    """How long a terminated host's snapshots are kept. The host's rules promise it, and the snapshots' follow it."""

    terminated_at: datetime
    promised: datetime
    last_boot: datetime | None
    saved: Collection[str]  # the snapshots that its termination waited for

    def ends(self, keep: timedelta) -> datetime:
        """A longer `keep` puts the promised date off. A shorter one never brings it forward."""
        return max(self.promised, self.terminated_at + keep)

    def covers(self, snapshot: Snapshot) -> bool:
        """The date is not for the snapshots of an earlier boot, which nobody called finished."""
        return snapshot.id in self.saved or (self.last_boot is not None and snapshot.began >= self.last_boot)


class Retaining(Protocol):
    """The state of a resource that leaves snapshots behind."""

    @property
    def retention(self) -> Retention | None:
        """Without one, no timer deletes them."""


GROUP_NAME = "aws:autoscaling:groupName"
GROUP_PREFIX = "group/"
FLEET_ID = "aws:ec2:fleet-id"
# By the start of a tag's key.
_MANAGERS = {
    GROUP_NAME: "an Auto Scaling group",
    FLEET_ID: "an EC2 Fleet",
    "aws:ec2spot:fleet-request-id": "a Spot Fleet",
    "aws:eks:cluster-name": "EKS",
    "eks:": "EKS",
    "kubernetes.io/cluster/": "a Kubernetes cluster",
    "karpenter.sh/": "Karpenter",
    "AmazonECSManaged": "ECS",
    "AWSBatchServiceTag": "AWS Batch",
    "AWSPCSManaged": "AWS Parallel Computing Service",
    "aws:elasticmapreduce:job-flow-id": "EMR",
    "parallelcluster:cluster-name": "ParallelCluster",
    "dstack_project": "dstack",
    "determined-resource-pool": "Determined",
    "determined-master-address": "Determined",
    "anyscale-session-id": "Anyscale",
    "DatabricksInstancePoolId": "Databricks",
    "jenkins_slave_type": "Jenkins",
    "spotinst:": "Spot.io",
    "sigs.k8s.io/cluster-api-provider-aws/": "Cluster API",
    "ghr:": "a pool of GitHub runners",
    "runs-on-stack-name": "RunsOn",
    "cast:cluster-id": "CAST AI",
    "DeadlineTrackedAWSResource": "Deadline",
}
_SCHEDULERS = {"Schedule": "Instance Scheduler", "maid_offhours": "Cloud Custodian"}
_MANAGERS_BY_VALUE = {
    ("Vendor", "databricks"): "Databricks",
    ("owner", "coiled"): "Coiled",
    ("createdBy", "dask-cloudprovider"): "Dask",
}
# A controller, or what one launched: NAME-NUMBER-USER. A plain cluster is NAME-USER, and survives a stop.
# The USER of a service account begins with "sa-".
_SKYPILOT_MANAGED = re.compile(r"^sky-(jobs|serve)-controller-|-\d+-(sa-)?\w+$")


def manager_of(host: Host) -> str:
    """Whatever may destroy or replace this host if it were stopped."""
    return manager_in(host.tags) or ("an AWS service" if host.operator_managed else "")


def manager_of_its_group(tags: Tags) -> str:
    """A group with several instance types launches its members through fleets, which manage nothing."""
    return manager_in({key: value for key, value in tags.items() if key not in (GROUP_NAME, FLEET_ID)})


def plain_group_in(tags: Tags) -> str:
    """The name of a host's Auto Scaling group, unless something else manages that group."""
    return "" if manager_of_its_group(tags) else tags.get(GROUP_NAME, "")


def id_of_group(name: str) -> str:
    """A name may hold spaces and signs that a button, a history key or a shell would take apart."""
    return GROUP_PREFIX + re.sub(rb"[^\w.~-]", lambda byte: b"%%%02X" % ord(byte[0]), name.encode()).decode()


def how_its_group_opts_in(tags: Tags) -> str:
    """A role on a member opts nothing in, and may keep its group up."""
    if not (group := plain_group_in(tags)):
        return ""
    command = f"gpu-warden enroll {id_of_group(group)} --hours HOURS"
    return f"It is never stopped alone. Its Auto Scaling group opts in as a whole: `{command}`."


def other_schedulers(tags: Tags) -> dict[str, str]:
    """The tools that also switch it by the clock, by their tag. "off" opts out of such a tool."""
    return {key: tool for key, tool in _SCHEDULERS.items() if tags.get(key, "").strip().lower() not in ("", "off")}


def manager_in(tags: Tags) -> str:
    for prefix, name in _MANAGERS.items():
        if any(key.startswith(prefix) for key in tags):
            return name
    for (key, value), name in _MANAGERS_BY_VALUE.items():
        if tags.get(key, "").strip().lower() == value:
            return name
    if cluster := tags.get("skypilot-cluster-name"):  # it sets Ray's tags too, but runs no Ray autoscaler
        return "SkyPilot" if _SKYPILOT_MANAGED.search(cluster) else ""
    return "Ray" if tags.get("ray-node-type") == "worker" else ""
