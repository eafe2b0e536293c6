"""The idle alarm that a host should have. It only wakes `react`, so that a warning need not wait for a sweep."""

from dataclasses import dataclass
from enum import Enum, auto
from math import ceil

from gpu_warden.core.facts.ec2 import Power
from gpu_warden.core.facts.signals import Dimensions
from gpu_warden.core.tags import NEVER, STOPPED_ROLES
from gpu_warden.core.units import DAY, HOUR, MINUTE, SECOND

from ..model.observation import HostObservation

MOST_SERIES = 10  # CloudWatch's limit for one alarm


@dataclass(frozen=True)
class IdleAlarm:
    namespace: str
    sources: tuple[Dimensions, ...]
    period_seconds: int
    periods: int
    threshold: float


class NoNewAlarm(Enum):
    NO_ALARM = auto()
    AS_IT_IS = auto()  # nothing was read that could improve on it


def wanted_alarm(observation: HostObservation, namespace: str) -> IdleAlarm | NoNewAlarm:
    policy = observation.policy
    acted_on = policy.role in STOPPED_ROLES and not policy.dry_run
    if not acted_on or observation.host.power is Power.GONE or policy.idle_after == NEVER:
        return NoNewAlarm.NO_ALARM
    if policy.control.paused or not (observation.recent_gpu and observation.recent_gpu.points):
        return NoNewAlarm.AS_IT_IS
    lead = policy.lead(policy.idle_after)
    period = MINUTE if lead <= DAY else HOUR  # an alarm on shorter periods can look back one day at most
    return IdleAlarm(
        namespace=namespace,
        sources=tuple(sorted(observation.recent_gpu.sources))[:MOST_SERIES],
        period_seconds=period // SECOND,
        periods=ceil(lead / period),
        threshold=policy.thresholds.gpu_percent,
    )
