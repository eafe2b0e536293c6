"""Everything known about one workload at one scan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto

from gpu_warden.core.notice import Notice
from gpu_warden.core.observation import Observation
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import ROLE, Tags

from ..findings.cluster import ClusterHealth, ClusterScan
from ..findings.workloads import Workload
from .facts import ClusterState, Owner, Pod
from .recipes import Value
from .state import Park, WorkloadState
from .switch import Switch


class Need(Enum):
    ENDED_INSTANCES = auto()
    OBJECTION = auto()


@dataclass(frozen=True)
class LiveWorkload:
    """One workload, as a scan has just found it in its cluster."""

    scan: ClusterScan
    owner: Owner
    workload: Workload | None = None  # None: it holds no GPU

    @property
    def cluster(self) -> ClusterState:
        return self.scan.cluster

    @property
    def holders(self) -> Sequence[Pod]:
        return self.workload.pods if self.workload else ()

    @property
    def pods(self) -> Sequence[Pod]:
        """All that a park would end."""
        return self.cluster.by_owner.get(self.owner, ())

    @property
    def switch(self) -> Switch | None:
        switch = self.cluster.switches.get(self.owner)
        is_namesake = switch and any(pod.owner_group != switch.top.recipe.group for pod in self.holders)
        return None if is_namesake else switch

    @property
    def own_tags(self) -> Tags:
        """Of its object and its namespace, without those of its pods."""
        namespace = self.owner.namespace
        own = self.switch.top.tags if self.switch else {}
        return {**self.cluster.namespace_tags(namespace), **own, "namespace": namespace}

    def shows(self, park: Park) -> bool:
        """Whether its switch has the note of that park."""
        note = self.switch.note if self.switch else None
        return note is not None and note.at == park.at

    def wake_command(self, was: Value, parked_at: datetime) -> str:
        assert self.switch
        return self.switch.wake_command(was, parked_at, self.cluster.context)

    def resource(self, stored: Resource) -> Resource:
        """Without pods, it keeps the type and the price that it had."""
        if self.workload:
            return self.workload.resource
        resource = replace(stored, name=f"{self.owner.namespace}/{self.owner.name}")
        if not self.switch:
            return resource
        of_pods = self.switch.note.tags if self.switch.note else {}
        tags = {**self.own_tags, **{key: text for key, text in of_pods.items() if key != ROLE}, **self.switch.top.tags}
        return replace(resource, tags=tags)


@dataclass(frozen=True)
class LastCheck:
    """What the last scan stored about a workload, besides its state, for a run that has not read its cluster."""

    findings: tuple[Notice, ...]
    health: ClusterHealth
    has_failed: bool = False  # this run has tried to read its cluster


@dataclass(frozen=True, kw_only=True)
class WorkloadObservation(Observation[WorkloadState]):
    listed: LiveWorkload | LastCheck | None  # None: its cluster is no longer in the settings
    last_read: datetime | None = None  # of such a cluster
    is_uninstalling: bool = False  # the stack is being deleted

    ended_instances: Collection[str] | None = None  # of the nodes that its park left
    objection: str | None = None  # of the cluster, to a park that was only tried. Empty if it has none.
