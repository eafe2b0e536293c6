"""A cluster at one moment, and the readings of its GPU pods."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum, StrEnum, auto
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from gpu_warden.core.facts.sighting import Sighting
from gpu_warden.core.facts.signals import Point, Series
from gpu_warden.core.finding import Finding
from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.tags import ROLE, Tags, is_silenced

from .switch import Switch

WORKLOAD_PREFIX = "workload/"
CLUSTER = "cluster/"
BROKEN_LINK = "link"
NO_SUCH_CLUSTER = "no-cluster"  # EKS says that it has been deleted, so nothing in it is left to wake
WHOLE_POD = ""  # in place of a container's name


class PodName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Owner(NamedTuple):
    namespace: str
    kind: str
    name: str


class Budget(NamedTuple):
    """A PodDisruptionBudget."""

    name: str
    allows: float  # how many of its pods may go now


class Storage(Enum):
    """What a volume's files last as long as."""

    POD = auto()
    NODE = auto()  # which an autoscaler removes after a park
    NETWORK = auto()
    READ_ONLY = auto()  # and on the network
    UNKNOWN = auto()


class Volume(NamedTuple):
    name: str
    storage: Storage
    claim: str = ""
    is_writable: bool = True  # by its pod's main containers
    is_home: bool = True  # it is mounted where a notebook's user works


@dataclass(frozen=True, kw_only=True, slots=True)
class Pod:
    """A pod that has not ended."""

    name: PodName
    owner: Owner  # at the top; the pod itself if it has none
    owner_group: str = ""  # Volcano has a kind called Job too
    node: str = ""  # empty while it waits for one
    why_pending: str = ""  # the scheduler's words
    gpus: int = 0  # as requested, so a slice counts as one
    cards: float = 0  # the same, with each slice as its part of a card
    is_shared: bool = False  # it asks for a slice or a share
    has_claim: bool = False  # on devices, through Dynamic Resource Allocation. They may be GPUs.
    cpu_limits: Mapping[str, float] = field(default_factory=dict)  # by container
    ports: tuple[str, ...] = ()  # their names, or else their numbers
    addresses: tuple[str, ...] = ()  # its own and its node's
    started: datetime | None = None
    is_being_deleted: bool = False
    labels: Tags = field(default_factory=dict)  # with those of its owner and its namespace
    annotations: Tags = field(default_factory=dict)  # likewise, but only ours, as tags
    protections: tuple[tuple[str, str], ...] = ()  # those of them that can keep it running, the overridden ones too
    own_tags: Tags = field(default_factory=dict)  # our label and annotations on the pod itself
    volumes: tuple[Volume, ...] = ()
    budgets: tuple[Budget, ...] = ()
    work_ended: datetime | None = None  # its GPU containers have finished, and these still run:
    sidecars: tuple[str, ...] = ()
    waits_for: str = ""  # the kubelet's word for why its GPU container does not run, such as ImagePullBackOff
    crashed_again: datetime | None = None  # the latest crash of a container that has had several
    knative_minimum: int = 0
    goes_with_node: bool = False  # like a DaemonSet's
    blocks_removal: str = ""  # why an autoscaler will not evict it

    @property
    def has_opted_in(self) -> bool:
        return ROLE in self.labels and not is_silenced(self.labels)

    @property
    def wants_gpus(self) -> bool:
        return bool(self.gpus) or self.has_claim

    def percent_of_cpu_limit(self, cores: Mapping[str, Sequence[Point]]) -> list[Point]:
        """Of the container that is nearest to its own. `cores` are by container."""
        limits = self.cpu_limits.items()
        return highest([Point(at, 100 * used / limit) for at, used in cores.get(name, ())] for name, limit in limits)


@dataclass(frozen=True, kw_only=True)
class Node:
    """A node that has GPUs."""

    name: str
    gpus: int
    cards: float
    cpus: float = 0
    type: str = ""
    instance_id: str = ""  # empty unless EC2 bills for it
    zone: str = ""
    is_spot: bool = False
    launched: datetime | None = None
    is_billed_by_use: bool = False  # EC2 knows it, and it is in no reservation
    is_shared: bool = False
    replicas: int = 1  # time-slicing shows each card as this many GPUs
    blocks_removal: str = ""
    is_silenced: bool = False
    hourly: float | None = None


@dataclass(frozen=True, kw_only=True)
class Quota:
    namespace: str
    name: str
    key: str
    gpus: int
    used: int

    @property
    def binds(self) -> bool:
        return self.key.startswith("requests.")


@dataclass(frozen=True, kw_only=True, slots=True)
class PodReadings:
    gpu: Series  # each point is the peak of its busiest card
    period: timedelta
    cpu: Sequence[Point] = ()  # cores
    network: Sequence[Point] = ()  # MB/s
    disk: Sequence[Point] = ()  # MB/s
    percent_of_limit: Sequence[Point] = ()  # of its CPU
    requests: Sequence[Point] = ()  # that its model server answered. There is a point only where they were counted.
    sampled: Mapping[str, datetime] = field(default_factory=dict)  # the time of each signal's newest sample
    mean_percent: float | None = None
    gpu_memory_share: float | None = None  # at its peak, of the fullest card
    is_shared: bool = False


def highest(series: Iterable[Sequence[Point]]) -> list[Point]:
    """Gives the highest value at each time, oldest first."""
    return list({point.at: point for point in sorted(chain(*series))}.values())


class Link(StrEnum):
    """The steps on the way to a cluster's readings, in order."""

    EKS = "EKS"
    NETWORK = "network"
    SIGN_IN = "sign-in"
    RBAC = "RBAC"
    READINGS = "GPU readings"
    PAST_PODS = "past pods"


def cluster_of(resource_id: str) -> str:
    """The name in a workload's or a cluster's id."""
    return resource_id.split("/")[1]


def owner_in(workload_id: str) -> Owner:
    return Owner(*workload_id.split("/", 4)[2:])


def rbac_fix(cluster: str) -> str:
    return f"An administrator runs `gpu-warden connect-cluster {cluster} | kubectl apply -f -`."


def link_finding(link: str, reason: str, advice: str, code: str = BROKEN_LINK) -> Finding:
    return Finding(code, "cannot be read in full", reason, advice, about=link)


class Broken(Exception):
    """A link on the way to a cluster's readings does not work."""

    def __init__(self, link: Link, reason: str, advice: str, code: str = BROKEN_LINK) -> None:
        super().__init__(f"{reason} {advice}")
        self.link = link
        self.finding = link_finding(link, reason, advice, code)


@dataclass(frozen=True, kw_only=True)
class ClusterState:
    name: str
    context: str = ""  # what kubectl calls it, once `aws eks update-kubeconfig` has added it
    at: datetime
    pods: Sequence[Pod] = ()  # those with GPUs, and the others on GPU nodes
    nodes: Mapping[str, Node] = field(default_factory=dict)
    hostnames: Mapping[str, str] = field(default_factory=dict)  # by the name of each node, with GPUs or without
    busy_nodes: Collection[str] = ()  # those with a GPU that works now
    claims: Mapping[tuple[str, str], Storage] = field(default_factory=dict)  # on volumes, by namespace and name
    newest_pods: Mapping[Owner, datetime] = field(default_factory=dict)  # the latest start, also of a run's ended pods
    quotas: Sequence[Quota] = ()
    namespace_labels: Mapping[str, Tags] = field(default_factory=dict)
    namespace_annotations: Mapping[str, Tags] = field(default_factory=dict)  # ours, as tags
    switches: Mapping[Owner, Switch] = field(default_factory=dict)  # of each top owner that has a recipe
    cpu_pods: Sequence[Pod] = ()  # those without GPUs, of workloads that have opted in
    budget_versions: Collection[tuple[str, int]] = ()  # the uid and generation of each
    unlisted: Collection[str] = ()  # the kinds that could not be listed
    readings: Mapping[PodName, PodReadings] = field(default_factory=dict)
    sightings: Sequence[Sighting] = ()
    failed_jobs: Mapping[str, str] = field(default_factory=dict)  # the reason, by namespace/name
    problems: Sequence[Finding] = ()

    @cached_property
    def holders(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.wants_gpus and pod.node]

    @cached_property
    def opted_in(self) -> list[Pod]:
        return [pod for pod in self.holders if pod.has_opted_in]

    @cached_property
    def by_node(self) -> Mapping[str, list[Pod]]:
        pods = defaultdict(list)
        for pod in self.pods:
            pods[pod.node].append(pod)
        return pods

    @cached_property
    def by_owner(self) -> Mapping[Owner, list[Pod]]:
        """GPU pods, with those that wait for a node, and `cpu_pods`."""
        pods = defaultdict(list)
        for pod in (*(pod for pod in self.pods if pod.wants_gpus), *self.cpu_pods):
            pods[pod.owner].append(pod)
        return pods

    @cached_property
    def by_instance(self) -> Mapping[str, Node]:
        return {node.instance_id: node for node in self.nodes.values()}

    @cached_property
    def _cards_held(self) -> Mapping[str, float]:
        return defaultdict(float, {node: sum(pod.cards for pod in pods) for node, pods in self.by_node.items()})

    def id_of(self, owner: Owner) -> str:
        return f"{WORKLOAD_PREFIX}{self.name}/{'/'.join(owner)}"

    def namespace_tags(self, namespace: str) -> Tags:
        return {**self.namespace_labels.get(namespace, {}), **self.namespace_annotations.get(namespace, {})}

    def with_problem(self, problem: Finding) -> "ClusterState":
        return replace(self, problems=[*self.problems, problem])

    def share_of(self, node: str, cards: float) -> float:
        """A node's whole price is split over its GPUs. The shares never add up to more than the node."""
        whole = max(self.nodes[node].cards if node in self.nodes else 0, self._cards_held[node], cards)
        return cards / whole if whole else 0

    def hourly_of(self, node: str, cards: float) -> float | None:
        return times(self.nodes[node].hourly, self.share_of(node, cards)) if node in self.nodes else None

    def requested_under(self, quota: Quota) -> int:
        """Kubernetes does not count for a quota that it ignores."""
        if quota.binds:
            return quota.used
        return sum(pod.gpus for pod in self.pods if pod.name.namespace == quota.namespace)

    def unrequested_cards(self, node: Node) -> float:
        return max(0, node.cards - self._cards_held[node.name])
