"""What is known about one workload, a decision about it, and what several rules ask of that decision."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from typing import ClassVar, Self
from zlib import crc32

from gpu_warden.core.decision import REFUSED, Refusal
from gpu_warden.core.hours import MOST_UNUSED, Hours
from gpu_warden.core.notice import Notice, Posted
from gpu_warden.core.observation import Observation
from gpu_warden.core.resource import Resource
from gpu_warden.core.stopping.countdown import CountdownDecision
from gpu_warden.core.stopping.dry_run import apply_dry_run
from gpu_warden.core.tags import ROLE, Role, Tags, is_ours, is_silenced
from gpu_warden.core.verdict import Verdict

from ..findings.cluster import ClusterHealth, ClusterScan
from ..findings.workloads import Workload
from ..readings.rules.signals import peaks_of
from .facts import ClusterState, Owner, Pod
from .recipes import Value
from .state import NOTED_EVERY, Park, Peaks, WorkloadState
from .switch import Switch

PODS_FOLLOW = "Its pods start once there are GPUs for them."
_KEEPING = "To keep it running: `gpu-warden snooze {id} 4h`, or label it gpu-warden=off."
_NEXT_STEPS = {
    **dict.fromkeys((Verdict.WORKING, Verdict.QUIET, Verdict.IDLE, Verdict.WARNED, Verdict.DUE), _KEEPING),
    Verdict.EXEMPT: "Give it a gpu-warden/idle-after annotation with a duration.",
    Verdict.PARKED: "`gpu-warden start {id}` wakes it.",
    Verdict.STOPPED: "It is checked again when somebody starts it.",
    Verdict.UNKNOWN: "It is checked again when its metrics arrive. `gpu-warden doctor` shows what is missing.",
    **dict.fromkeys((Verdict.BLOCKED, Verdict.REPORT_ONLY), "Correct what its finding names."),
    Verdict.STARTING: PODS_FOLLOW,
}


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


@dataclass(frozen=True, kw_only=True)
class WorkloadDecision(CountdownDecision[WorkloadState]):
    refuser: ClassVar[str] = "The cluster"

    observation: WorkloadObservation

    @property
    def live(self) -> LiveWorkload:
        assert isinstance(self.observation.listed, LiveWorkload)
        return self.observation.listed

    @property
    def cluster(self) -> ClusterState:
        return self.live.cluster

    @property
    def role(self) -> Role | None:
        """This is the role that it is judged by, also under `watch`."""
        switch = self.live.switch
        return switch.top.recipe.roles[0] if switch and self.policy.role is Role.WATCH else self.policy.role

    @property
    def stopped_as(self) -> str:
        switch = self.live.switch
        if not switch or switch.recipe.is_eviction:  # an evicted pod may have gone already
            return "evicted"
        return "suspended" if switch.top.recipe.roles == (Role.TRAINING,) else "parked"

    @property
    def may_be_changed(self) -> bool:
        return self.policy.role not in (None, Role.WATCH)

    @property
    def unused_mornings(self) -> int:
        """Counts the mornings in a row on which its hours woke it and nobody used it."""
        wake = self.state.wake
        if self.state.park:
            return self.state.park.unused_mornings
        is_unused = wake and wake.for_hours and not wake.was_used and self.role is Role.DEV
        return wake.unused_mornings + 1 if wake and is_unused else 0

    @property
    def waking_hours(self) -> Hours | None:
        """Its hours, if they wake it after a park. A server is never left with nothing to wake it."""
        hours = self.policy.hours
        switch = self.live.switch
        if not (hours and switch) or switch.recipe.is_eviction or self.role not in switch.top.recipe.roles:
            return None
        parked_at = self.state.park.at if self.state.park else self.stop_time
        will_open = hours.spans or not hours.is_open(parked_at)  # a holiday closes even those that never close
        is_wanted = not hours.stop_only and self.unused_mornings < MOST_UNUSED
        has_mornings = self.role is Role.DEV and will_open and is_wanted
        return hours if has_mornings or self.role is Role.INFERENCE else None

    def is_night(self, moment: datetime) -> bool:
        """Whether its hours are closed then, and stay so for longer than a server needs to warm up."""
        hours = self.policy.hours
        return hours is not None and hours.closed_throughout(moment, moment + self.policy.scaling.warm_up)

    def restart_time(self, unused_mornings: int = 0) -> datetime | None:
        opening = self.waking_hours.next_opening(self.now) if self.waking_hours else None
        if opening and self.role is Role.INFERENCE:
            return opening - self.policy.scaling.warm_up
        return opening if unused_mornings < MOST_UNUSED else None

    def remembered(self) -> Self:
        """Puts its verdict in its state, where commands find it."""
        shown = apply_dry_run(self)
        ours = sorted(pair for pair in self.resource.tags.items() if is_ours(pair[0]) or pair[0].lower() == "owner")
        return self.with_state(
            peaks=self._peaks(shown.verdict),
            verdict=shown.verdict,
            reason=shown.reason,
            deadline=None if shown.warning else shown.deadline,
            gpus=sum(pod.gpus for pod in self.live.holders),
            tags=crc32(repr(ours).encode()) if ours else 0,
        )

    def _peaks(self, verdict: Verdict) -> Peaks | None:
        """They change at each scan, so they are stored only now and then. Those from before a park stay."""
        old = self.state.peaks
        if self.observation.state.park:
            return old
        if not (self.policy.role and self.live.holders):
            return None
        is_recent = old and verdict == self.state.verdict and self.now - old.until < NOTED_EVERY
        return old if is_recent else peaks_of(self.live.pods, self.cluster)

    def delivered(self, at: datetime, posted: Posted | None) -> Self:
        return replace(super().delivered(at, posted), verdict=Verdict.WARNED).remembered()

    def refused(self, refusal: Refusal) -> Self:
        decision = super().refused(refusal)
        park = self.state.park
        if not (park and park.confirmed):
            return decision
        finding = next(finding for finding in decision.findings if finding.key == REFUSED)
        advice = f"{finding.advice} To wake it now: {park.command}"
        decision = decision.with_finding(REFUSED, finding.headline, finding.reason, advice)
        if self.verdict is not Verdict.STARTING:
            return decision
        return decision.keep(Verdict.BLOCKED, f"It is still parked. {finding.reason}").remembered()

    def next_steps(self) -> str:
        if self.policy.problem:
            return "Correct the label or the annotation."
        if self.policy.role or self.verdict is Verdict.PARKED:
            own = _NEXT_STEPS.get(self.verdict)
            return own.format(id=self.resource.id) if own else super().next_steps()
        if is_silenced(self.resource.tags):
            return "It is left alone, and its findings are silenced, while it has the label gpu-warden=off."
        return "It is only reported. The label gpu-warden opts it in: dev, inference, training or watch."
