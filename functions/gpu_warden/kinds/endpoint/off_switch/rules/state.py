"""What is stored about a dev endpoint: its use while it runs, and all that brings it back once it is deleted."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, Self

from gpu_warden.core.history import Evidence
from gpu_warden.core.stopping.own_stop import OwnStop
from gpu_warden.core.tags import Tags

from ...rules.facts import ScalingPart


@dataclass(frozen=True)
class Use:
    since: datetime  # its window begins no earlier: its opt-in, a deploy, or the end of a gap in its metrics
    created: datetime
    config: str
    used_at: datetime | None = None  # the end of the last minute in which a request was seen
    wanted_at: datetime | None = None  # when a request last ended a warning
    unused_mornings: int = 0  # in a row on which its hours made it again, this one included
    resting_since: datetime | None = None  # its minimum is 0, because it can scale to zero and was not used

    @property
    def quiet_since(self) -> datetime:
        return max(self.since, self.used_at or self.since)


@dataclass(frozen=True)
class SavedVariant:
    name: str
    weight: float
    count: int


@dataclass(frozen=True)
class Definition:
    """All that goes with an endpoint. Its configuration and its models stay in SageMaker."""

    config: str
    tags: Tags
    variants: tuple[SavedVariant, ...]
    scaling: tuple[ScalingPart, ...] = ()
    deployment: str = ""  # its DeploymentConfig, as JSON

    def as_evidence(self) -> Evidence:
        return {"definition": json.dumps(asdict(self), sort_keys=True)}


@dataclass(frozen=True)
class Remake:
    """One try to make it again. It is stored before the call."""

    at: datetime
    reason: str
    for_hours: bool = False
    accepted: bool = False  # SageMaker took the call, so the name was free
    created: datetime | None = None  # of the endpoint that came of it, once that has been seen
    resized: bool = False


@dataclass(frozen=True)
class Setback:
    """A try to make it again was refused, or did not come into service."""

    at: datetime
    why: str
    count: int  # in a row


@dataclass(frozen=True, kw_only=True)
class Deletion(OwnStop):
    """It lasts until the endpoint is whole again, or until someone else has made one of that name."""

    created: datetime  # of the endpoint that was deleted
    definition: Definition
    spared: int  # the instances that would have run on
    spared_hourly: float | None
    unused_mornings: int = 0  # those on which it could not be made count too
    asked_by: str = ""
    remake: Remake | None = None
    setback: Setback | None = None

    def shown_in_history(self) -> Evidence:
        return {"spared": self.spared, "spared_hourly": self.spared_hourly, **self.definition.as_evidence()}

    def with_remake(self, **fields: Any) -> Self:
        assert self.remake
        return replace(self, remake=replace(self.remake, **fields))
