"""A simulated SageMaker endpoint: its capacity, which follows a change only after some minutes, and its traffic."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from .base import Json, arn, minute_of

Shape = Literal["component", "async", "plain", "multi-model", "serverless", "shadow"]
SETTLING_MINUTES = 10


@dataclass(eq=False)
class Capacity:
    """A variant's instances, or a component's copies."""

    name: str
    desired: int
    running: int
    demand: Callable[[int], int] | None = None  # how many its load calls for in that minute
    status: str = "InService"  # of a component
    weight: float = 1
    moved: int = 0  # the minute in which `desired` last changed
    counts: list[tuple[datetime, int]] = field(default_factory=list)  # each change of `running`

    def __post_init__(self) -> None:
        self._at_first = self.running

    def running_in(self, minute: int) -> int:
        return next((count for at, count in reversed(self.counts) if minute_of(at) <= minute), self._at_first)

    def ask(self, count: int, minute: int) -> None:
        if count != self.desired:
            self.desired = count
            self.moved = minute


@dataclass(eq=False)
class Served:
    name: str
    shape: Shape
    type: str
    tags: dict[str, str]
    created: datetime
    parts: list[Capacity]
    floor: int = 0  # of a component endpoint's instances
    status: str = "InService"
    settles: datetime | None = None  # when it stops being Creating or Deleting
    policy: str = ""
    has_config: bool = True
    has_model: bool = True
    more_config: Json = field(default_factory=dict)
    deployment: Json | None = None

    def __post_init__(self) -> None:
        self._initial = {part.name: part.desired for part in self.parts}

    def anew(self, tags: dict[str, str], at: datetime) -> "Served":
        """Returns another endpoint from the same configuration, which knows nothing of later weights or counts."""
        parts = [Capacity(name, desired=count, running=count) for name, count in self._initial.items()]
        return replace(self, tags=tags, created=at, parts=parts, status="Creating", policy="", deployment=None)

    @property
    def arn(self) -> str:
        return arn("sagemaker", f"endpoint/{self.name}")

    @property
    def units(self) -> dict[str, Capacity]:
        prefix = "inference-component/" if self.shape == "component" else f"endpoint/{self.name}/variant/"
        return {prefix + part.name: part for part in self.parts}

    @property
    def instances(self) -> int:
        return max(self.floor, sum(part.running for part in self.parts))

    def instances_in(self, minute: int) -> int:
        return max(self.floor, sum(part.running_in(minute) for part in self.parts))

    def describe(self) -> Json:
        variants: list[Json] = [
            {"VariantName": part.name, "CurrentInstanceCount": part.running, "DesiredInstanceCount": part.desired}
            | {"CurrentWeight": part.weight, "DesiredWeight": part.weight}
            for part in self.parts
        ]
        if self.shape == "component":
            managed = {"Status": "ENABLED", "MinInstanceCount": self.floor}
            variants = [
                {"VariantName": "main", "CurrentInstanceCount": self.instances, "ManagedInstanceScaling": managed}
            ]
        elif self.shape == "serverless":
            variants = [{"VariantName": part.name, "CurrentServerlessConfig": {}} for part in self.parts]
        identity = {"EndpointName": self.name, "EndpointArn": self.arn, "EndpointConfigName": self.name}
        changed = max([self.created, *(at for part in self.parts for at, _ in part.counts)])
        times = {"CreationTime": self.created, "LastModifiedTime": changed}
        state: Json = {"EndpointStatus": self.status}
        state |= {"FailureReason": "InsufficientInstanceCapacity"} if self.status == "Failed" else {}
        state |= {"LastDeploymentConfig": self.deployment} if self.deployment else {}
        return identity | state | times | ({} if self.status == "Creating" else self._sorted(variants))

    def config(self) -> Json:
        if self.shape == "component":
            variant = {"VariantName": "main", "InstanceType": self.type}
            return {"ExecutionRoleArn": arn("iam", "role/serving"), "ProductionVariants": [variant]}
        hardware: Json = {"ServerlessConfig": {}} if self.shape == "serverless" else {"InstanceType": self.type}
        variants = [{"VariantName": part.name, "ModelName": self.name} | hardware for part in self.parts]
        config = self._sorted(variants)
        if self.shape == "async":
            config["AsyncInferenceConfig"] = {}
        return config | self.more_config

    def _sorted(self, variants: list[Json]) -> Json:
        live = 1 if self.shape == "shadow" else len(variants)
        return {"ProductionVariants": variants[:live], "ShadowProductionVariants": variants[live:]}
