"""What a day's requests cost on an endpoint that is always on, on one with hours, and in a daily batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from gpu_warden.core.money.arithmetic import MONTH_HOURS

from .run import Setup, Work

BATCH_START_HOURS = 0.25  # to start an instance and load the model
DAYS_A_MONTH = MONTH_HOURS / 24


@dataclass(frozen=True, kw_only=True)
class Traffic:
    requests_a_day: float
    seconds_a_request: float  # of one reference card
    open_share: float  # of the week


@dataclass(frozen=True, kw_only=True)
class Serving:
    mode: str
    type: str
    card: str
    instances: int
    monthly_hours: float  # of all the instances
    monthly_dollars: float
    per_thousand_requests: float


def compare(traffic: Traffic, work: Work, prices: Mapping[Setup, float]) -> list[Serving]:
    """The cheapest type for each mode."""
    by_type = [list(_modes(traffic, work, setup, hourly)) for setup, hourly in prices.items()]
    modes: Iterator[Sequence[Serving]] = zip(*by_type, strict=True)
    return [min(choices, key=lambda choice: choice.monthly_dollars) for choices in modes]


def _modes(traffic: Traffic, work: Work, setup: Setup, hourly: float) -> Iterator[Serving]:
    speed = setup.speed(work.reference, work.scaling_efficiency) * work.utilisation
    busy_hours = traffic.requests_a_day * traffic.seconds_a_request / 3600 / speed  # of one instance, each day

    def serving(mode: str, instances: int, daily_hours: float) -> Serving:
        return Serving(
            mode=mode,
            type=f"ml.{setup.type}",
            card=setup.hardware.model,
            instances=instances,
            monthly_hours=daily_hours * DAYS_A_MONTH,
            monthly_dollars=daily_hours * DAYS_A_MONTH * hourly,
            per_thousand_requests=daily_hours * hourly / traffic.requests_a_day * 1000,
        )

    for mode, open_hours in (("always on", 24), ("with hours", 24 * traffic.open_share)):
        instances = ceil(busy_hours / open_hours)
        yield serving(mode, instances, instances * open_hours)
    instances = ceil(busy_hours / (24 - BATCH_START_HOURS))
    yield serving("batch", instances, busy_hours + instances * BATCH_START_HOURS)
