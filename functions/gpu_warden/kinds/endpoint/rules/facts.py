"""An endpoint as SageMaker describes it, and the autoscaling that is attached to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from gpu_warden.core.facts.signals import Dimensions
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import Limits, Tags

PREFIX = "endpoint/"
GPU_METRICS = "/aws/sagemaker/Endpoints"
TRACKING = "gpu-warden-tracking"
WAKE = "gpu-warden-wake"
OPEN = "gpu-warden-open-"
CLOSE = "gpu-warden-close-"


class UnitType(StrEnum):
    COMPONENT = "inference component"
    ASYNC = "asynchronous variant"
    PLAIN = "plain variant"
    MULTI_MODEL = "multi-model variant"
    SERVERLESS = "serverless variant"
    SHADOW = "shadow variant"
    BURSTABLE = "burstable variant"


@dataclass(frozen=True)
class Fleet:
    """The instances behind one variant."""

    variant: str
    instances: int
    type: str = ""  # empty with mixed pools, or once the endpoint's configuration has been deleted
    gpus: int | None = None  # of each instance
    hourly: float | None = None
    floor: int | None = None  # of managed instance scaling; None where that is off
    gpu_memory_mb: int = 0
    usage: str = "Host:"  # what precedes its type on the bill
    sample_seconds: int = 60  # how often each instance reports its utilisation

    @property
    def may_have_gpus(self) -> bool:
        return bool(self.gpus) or (self.gpus is None and self.instances > 0)


@dataclass(frozen=True)
class Unit:
    """What scales: a variant, counted in instances, or an inference component, counted in copies."""

    id: str  # as Application Auto Scaling knows it
    name: str
    endpoint: str
    kind: UnitType
    fleet: Fleet
    created: datetime
    desired: int
    running: int
    ready: bool = True  # it is not in the middle of a change
    failed: bool = False
    weight: float = 1  # of a variant

    @property
    def can_reach_zero(self) -> bool:
        return self.kind is UnitType.ASYNC or (self.kind is UnitType.COMPONENT and self.fleet.floor == 0)


@dataclass(frozen=True)
class Endpoint:
    name: str
    status: str
    created: datetime
    tags: Tags = field(default_factory=dict)
    fleets: tuple[Fleet, ...] = ()
    units: tuple[Unit, ...] = ()
    config: str = ""
    modified: datetime | None = None
    deployment: str = ""  # its last DeploymentConfig, as JSON
    failure: str = ""

    @property
    def scales_to_zero(self) -> bool:
        """Whether its kind can, if its configuration allows it. A fleet with no unit awaits components."""
        has_such_units = any(unit.kind in (UnitType.COMPONENT, UnitType.ASYNC) for unit in self.units)
        return has_such_units or len(self.units) < max(1, len(self.fleets))

    @property
    def hourly(self) -> float | None:
        return total(times(fleet.hourly, fleet.instances) for fleet in self.fleets if fleet.instances)

    def resource(self) -> Resource:
        types = ", ".join(dict.fromkeys(fleet.type for fleet in self.fleets if fleet.type))
        return Resource(id=PREFIX + self.name, name=self.name, type=types, hourly=self.hourly, tags=self.tags)


@dataclass(frozen=True)
class Tracking:
    metric: str
    target: float
    out_seconds: int
    in_seconds: int
    namespace: str = ""  # empty for one of AWS's predefined metrics
    dimensions: Dimensions = ()


@dataclass(frozen=True)
class Scheduled:
    cron: str
    zone: str
    limits: Limits


class PartType(StrEnum):
    TARGET = "target"
    POLICY = "policy"
    ACTION = "action"


@dataclass(frozen=True)
class ScalingPart:
    """One piece of an owner's autoscaling, with the request that would put it back."""

    unit: str
    type: PartType
    name: str  # a target has none
    request: str  # JSON

    @property
    def key(self) -> tuple[str, PartType, str]:
        return self.unit, self.type, self.name


@dataclass(frozen=True)
class Scaling:
    """One unit's autoscaling, sorted into ours and theirs."""

    limits: Limits | None = None  # None: it is not registered
    suspended: bool = False
    tracking: Tracking | None = None
    wake_policy: bool = False
    wake_alarm: bool = False
    wakes: bool = False  # both exist, and the alarm invokes that very policy
    actions: Mapping[str, Scheduled] = field(default_factory=dict)
    their_actions: tuple[str, ...] = ()
    their_policies: bool = False
    their_tracking: bool = False
    their_steps: tuple[str, ...] = ()
    their_grow_only: tuple[str, ...] = ()  # their tracking policies, if none of those scales in
    theirs: tuple[ScalingPart, ...] = ()  # with the target, which comes first

    @property
    def may_never_shrink(self) -> bool:
        """Their policies are in charge, and no target tracking among them removes capacity."""
        return bool(self.their_grow_only or (self.their_steps and not self.their_tracking))

    @property
    def holds_ours(self) -> bool:
        return bool(self.tracking or self.wake_policy or self.actions)
