"""What is read about an endpoint only when a rule asks for it, and which metrics show that it is used."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from gpu_warden.core.facts.signals import Dimensions, Series, Signal
from gpu_warden.core.stopping.idleness import Edge, Unknown, idle_since, last_work
from gpu_warden.core.units import DAY, MINUTE

from ...rules.facts import Endpoint, Unit, UnitType

WEEK = 7 * DAY
LONGEST_SILENCE = 5 * MINUTE


class Need(Enum):
    REQUESTS = auto()
    SOURCES = auto()
    CONFIG = auto()  # whether that of a deleted endpoint still exists
    WEEK = auto()


class Week(Enum):
    """What the last seven days' metrics show."""

    USED = auto()
    UNUSED = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, kw_only=True)
class Sources:
    """What an endpoint would be made from again, and what else hangs on it."""

    refusal: str = ""  # why they could not be read
    has_config: bool = True
    missing_models: tuple[str, ...] = ()
    made: Mapping[str, datetime] = field(default_factory=dict)  # its configuration and its models, by a noun and name
    has_policy: bool = False
    has_key: bool = False
    is_reserved: bool = False
    monitors: tuple[str, ...] = ()


class RequestMetric(NamedTuple):
    label: str
    name: str
    dimensions: Dimensions
    stat: str = "Sum"
    required: bool = False  # it is sent also while nothing happens, so without it nothing is known

    def signal(self, series: Series, period: timedelta) -> Signal:
        silence = max(LONGEST_SILENCE, 2 * period)
        return Signal(
            name=self.label,
            unit="",
            series=series,
            threshold=1,
            period=period,
            max_age=silence,
            required=self.required,
            longest_gap=silence,
        )


def request_metrics(endpoint: Endpoint) -> list[RequestMetric]:
    """A shadow variant gets only copies of requests."""
    units = (unit for unit in endpoint.units if unit.kind is not UnitType.SHADOW)
    return list(dict.fromkeys(metric for unit in units for metric in _metrics_of(unit)))


def _metrics_of(unit: Unit) -> Iterator[RequestMetric]:
    endpoint = ("EndpointName", unit.endpoint)
    own: Dimensions = (endpoint, ("VariantName", unit.name))
    if unit.kind is UnitType.COMPONENT:
        own = (("InferenceComponentName", unit.name),)
        yield RequestMetric(f"{unit.name} refused request", "NoCapacityInvocationFailures", own)
    if unit.kind is UnitType.ASYNC:  # it has no Invocations
        yield RequestMetric("backlog", "ApproximateBacklogSize", (endpoint,), "Maximum", required=True)
        yield RequestMetric(f"{unit.name} request", "ModelLatency", own, "SampleCount")
    else:
        yield RequestMetric(f"{unit.name} request", "Invocations", own, required=True)
        yield RequestMetric(f"{unit.name} open request", _OPEN.get(unit.kind, _OPEN[UnitType.PLAIN]), own, "Maximum")
    yield RequestMetric(f"{unit.name} 4XX error", "Invocation4XXErrors", own)
    yield RequestMetric(f"{unit.name} 5XX error", "Invocation5XXErrors", own)


_OPEN = {UnitType.PLAIN: "ConcurrentRequestsPerModel", UnitType.COMPONENT: "ConcurrentRequestsPerCopy"}


def last_request(signals: Sequence[Signal], since: datetime, now: datetime) -> datetime | None:
    """A request counts even where other metrics are missing."""
    return max((work.since for signal in signals if (work := last_work(signal, since, now))), default=None)


def week_of(signals: Sequence[Signal], created: datetime, now: datetime) -> Week:
    if last_request(signals, now - WEEK, now):
        return Week.USED
    quiet = idle_since(signals, created, now)
    has_gap = isinstance(quiet, Unknown) or (quiet.edge is not Edge.WORK and quiet.since > now - WEEK)
    return Week.UNKNOWN if has_gap else Week.UNUSED
