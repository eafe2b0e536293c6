"""What Application Auto Scaling lists, sorted by unit into ours and theirs."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from gpu_warden.aws.clients import Json
from gpu_warden.aws.metrics import dimensions_of
from gpu_warden.core.tags import Limits

from .rules.facts import CLOSE, OPEN, TRACKING, WAKE, PartType, Scaling, ScalingPart, Scheduled, Tracking

_OURS = (TRACKING, WAKE, OPEN, CLOSE)
_TRACKS = "TargetTrackingScalingPolicyConfiguration"


class PartFields(NamedTuple):
    listed_under: str
    operation: str  # that puts one back
    fields: tuple[str, ...]  # of the listing, which that operation takes too


PART_FIELDS = {
    PartType.TARGET: PartFields(
        "ScalableTargets", "register_scalable_target", ("MinCapacity", "MaxCapacity", "SuspendedState")
    ),
    PartType.POLICY: PartFields(
        "ScalingPolicies",
        "put_scaling_policy",
        ("PolicyName", "PolicyType", _TRACKS, "PredictiveScalingPolicyConfiguration"),
    ),
    PartType.ACTION: PartFields(
        "ScheduledActions",
        "put_scheduled_action",
        ("ScheduledActionName", "Schedule", "Timezone", "StartTime", "EndTime", "ScalableTargetAction"),
    ),
}


class Scalings(Mapping[str, Scaling]):
    """Each unit's autoscaling is parsed when it is asked for, so that an odd reply fails its own endpoint only."""

    def __init__(self, items: Mapping[str, Mapping[str, list[Json]]], alarms: Mapping[str, Json]) -> None:
        self._items = items
        self._alarms = alarms
        self._units = {*items, *alarms}

    def __getitem__(self, unit_id: str) -> Scaling:
        if unit_id not in self._units:
            raise KeyError(unit_id)
        try:
            return _scaling(self._items.get(unit_id, {}), self._alarms.get(unit_id))
        except KeyError as error:  # `get` would take it for a unit with no autoscaling
            raise ValueError(f"The autoscaling of {unit_id} lacks {error}") from error

    def __iter__(self) -> Iterator[str]:
        return iter(self._units)

    def __len__(self) -> int:
        return len(self._units)

    def holding_ours(self) -> set[str]:
        return {
            unit_id
            for unit_id, by_key in self._items.items()
            for items in by_key.values()
            for item in items
            if _name_of(item).startswith(_OURS)
        }


def _limits(item: Json) -> Limits:
    return Limits(item.get("MinCapacity", -1), item.get("MaxCapacity", -1))


def _tracking(config: Json) -> Tracking:
    custom = config.get("CustomizedMetricSpecification", {})
    predefined = config.get("PredefinedMetricSpecification", {})
    return Tracking(
        metric=custom.get("MetricName") or predefined.get("PredefinedMetricType", ""),
        target=config["TargetValue"],
        out_seconds=config.get("ScaleOutCooldown", 300),
        in_seconds=config.get("ScaleInCooldown", 300),
        namespace=custom.get("Namespace", ""),
        dimensions=dimensions_of(custom.get("Dimensions", [])),
    )


def _scaling(items: Mapping[str, list[Json]], alarm: Json | None) -> Scaling:
    target = next(iter(items.get("ScalableTargets", [])), None)
    policies = {policy["PolicyName"]: policy for policy in items.get("ScalingPolicies", [])}
    tracking = policies.pop(TRACKING, None)
    wake = policies.pop(WAKE, None)
    actions = {action["ScheduledActionName"]: action for action in items.get("ScheduledActions", [])}
    ours = {
        name: Scheduled(action["Schedule"], action.get("Timezone", "UTC"), _limits(action["ScalableTargetAction"]))
        for name, action in actions.items()
        if name.startswith((OPEN, CLOSE))
    }
    trackers = {name: policy for name, policy in policies.items() if policy["PolicyType"] == "TargetTrackingScaling"}
    only_grow = all(policy.get(_TRACKS, {}).get("DisableScaleIn") for policy in trackers.values())
    return Scaling(
        limits=_limits(target) if target else None,
        suspended=bool(target and any(target.get("SuspendedState", {}).values())),
        tracking=_tracking(tracking[_TRACKS]) if tracking else None,
        wake_policy=wake is not None,
        wake_alarm=alarm is not None,
        wakes=bool(
            wake and alarm and alarm.get("ActionsEnabled", True) and wake["PolicyARN"] in alarm.get("AlarmActions", [])
        ),
        actions=ours,
        their_actions=tuple(sorted(actions.keys() - ours.keys())),
        their_policies=bool(policies),
        their_tracking=bool(trackers),
        their_steps=tuple(sorted(name for name, policy in policies.items() if policy["PolicyType"] == "StepScaling")),
        their_grow_only=tuple(sorted(trackers)) if only_grow else (),
        theirs=tuple(_their_parts(items)),
    )


def _name_of(item: Json) -> str:
    return str(item.get("PolicyName") or item.get("ScheduledActionName", ""))


def _their_parts(items: Mapping[str, list[Json]]) -> Iterator[ScalingPart]:
    for part_type, (listed_under, _, fields) in PART_FIELDS.items():
        for item in sorted(items.get(listed_under, []), key=_name_of):
            if not _name_of(item).startswith(_OURS):
                request = {field: item[field] for field in fields if field in item}
                if item.get("Schedule", "").startswith("rate(") and "CreationTime" in item:
                    request.setdefault("StartTime", item["CreationTime"])  # from which its periods count
                text = json.dumps(request, sort_keys=True, default=datetime.isoformat)
                yield ScalingPart(item["ResourceId"], part_type, _name_of(item), text)
