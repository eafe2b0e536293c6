"""The autoscaling that a unit should have now, given its tags and what was stored at opt-in."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from gpu_warden.core.policy import Policy
from gpu_warden.core.settings import Endpoints
from gpu_warden.core.tags import Limits

from .facts import Scaling, Scheduled, Tracking, Unit, UnitType
from .state import UnitState
from .windows import next_change, scheduled_actions, serving_hours


@dataclass(frozen=True)
class Plan:
    day: Limits
    night: Limits
    due: Limits
    until: datetime | None  # when the due limits next change
    tracking: Tracking | None
    actions: Mapping[str, Scheduled]

    @property
    def wake(self) -> bool:
        return self.day.low == 0 or self.night.low == 0


def unmanageable(unit: Unit, state: UnitState, policy: Policy) -> str:
    """Why the unit is only reported, if it is."""
    if unit.kind is UnitType.SERVERLESS:
        return "it scales by itself and has no GPU"
    if unit.kind is UnitType.SHADOW:
        return "it belongs to a shadow test, and is billed until that ends"
    if unit.kind is UnitType.BURSTABLE:
        return "SageMaker cannot autoscale burstable types"
    if unit.fleet.gpus == 0 and unit.kind in (UnitType.PLAIN, UnitType.MULTI_MODEL):
        return "it has no GPU whose use could be tracked"
    if not _asked_for(state, policy).high:
        return "it had no capacity when it opted in. Give it daytime limits with gpu-warden:capacity = 1-2"
    return ""


def plan(unit: Unit, scaling: Scaling, state: UnitState, policy: Policy, now: datetime) -> Plan:
    floor = 0 if unit.can_reach_zero else 1
    asked = _asked_for(state, policy)
    day = night = Limits(max(floor, asked.low), asked.high)
    hours = serving_hours(policy.hours, policy.scaling.warm_up, now) if policy.hours else None
    if hours and hours.spans:
        closes = policy.closed_after_hours and unit.kind is UnitType.COMPONENT and unit.can_reach_zero
        night = Limits(low=0, high=0) if closes else Limits(low=floor, high=day.high)
    tracking = None if scaling.their_tracking else _tracking(unit, scaling, policy.scaling)
    if not hours or night == day:
        return Plan(day=day, night=day, due=day, until=None, tracking=tracking, actions={})
    due = day if hours.is_open(now) else night
    return Plan(
        day=day,
        night=night,
        due=due,
        until=next_change(hours, now),
        tracking=tracking,
        actions=scheduled_actions(hours, day, night),
    )


def _asked_for(state: UnitState, policy: Policy) -> Limits:
    return policy.capacity or state.original or Limits(min(2, state.count), state.count)


def _tracking(unit: Unit, scaling: Scaling, settings: Endpoints) -> Tracking:
    tracking = partial(
        Tracking,
        out_seconds=int(settings.scale_out_cooldown.total_seconds()),
        in_seconds=int(settings.scale_in_cooldown.total_seconds()),
    )
    endpoint = ("EndpointName", unit.endpoint)
    if unit.kind is UnitType.COMPONENT:
        return tracking(
            metric="SageMakerInferenceComponentConcurrentRequestsPerCopyHighResolution", target=settings.concurrency
        )
    if unit.kind is UnitType.ASYNC:
        return tracking(
            metric="ApproximateBacklogSizePerInstance",
            target=settings.backlog,
            namespace="AWS/SageMaker",
            dimensions=(endpoint,),
        )
    if unit.fleet.gpus:  # the metric is summed over an instance's GPUs
        return tracking(
            metric="GPUUtilization",
            target=settings.gpu_percent * unit.fleet.gpus,
            namespace="/aws/sagemaker/Endpoints",
            dimensions=(endpoint, ("VariantName", unit.name)),
        )
    if unit.fleet.type and scaling.tracking:  # the type could not be looked up just now
        return scaling.tracking
    return tracking(metric="SageMakerVariantConcurrentRequestsPerModelHighResolution", target=settings.concurrency)
