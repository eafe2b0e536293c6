"""Application Auto Scaling, with the refusals that moto lacks, scheduled actions that fire, and capacity that moves."""

import re
from collections import defaultdict
from datetime import datetime
from zoneinfo import ZoneInfo

from gpu_warden.clock import now

from .base import Json, Refused, arn, minute_of, moment_of, paged
from .sagemaker import SageMaker
from .serving import SETTLING_MINUTES, Capacity

_CRON = re.compile(r"cron\((\d+) (\d+) \? \* (\*|[A-Z]{3}(?:,[A-Z]{3})*) \*\)")
_SCHEDULE = re.compile(r"cron\((\S+ ){5}\S+\)|rate\(\d+ \w+\)|at\(\S+\)")  # of these, only `_CRON` ever fires


class AutoScaling:
    def __init__(self, sagemaker: SageMaker, alarms: dict[str, Json]) -> None:
        self.targets: dict[str, Json] = {}
        self.policies: dict[str, dict[str, Json]] = defaultdict(dict)  # by unit, then by name
        self.actions: dict[str, dict[str, Json]] = defaultdict(dict)
        self.sold_out = False
        self._sagemaker = sagemaker
        self._alarms = alarms
        self._minute = 0
        sagemaker.deregister = self._forget

    def limits(self, unit: str) -> tuple[int, int] | None:
        return (target["MinCapacity"], target["MaxCapacity"]) if (target := self.targets.get(unit)) else None

    def can_wake(self, unit: str) -> bool:
        steps = [policy["PolicyARN"] for policy in self._policies_of(unit, "StepScaling")]
        return any(action in steps for alarm in self._alarms.values() for action in alarm.get("AlarmActions", []))

    def catch_up(self) -> None:
        """Do what AWS would have done since the last call, with no help from any function."""
        self._sagemaker.settle()
        first = self._minute or minute_of(now())
        self._minute = minute_of(now()) + 1
        units = self._sagemaker.units
        for minute in range(first, self._minute) if units else ():
            for unit, (_, part) in units.items():
                for action in self.actions[unit].values():
                    if _fires(action, moment_of(minute)):
                        self.targets[unit] |= action["ScalableTargetAction"]
                self._scale(unit, part, minute)

    def register_scalable_target(self, request: Json) -> Json:
        unit = request["ResourceId"]
        low = request["MinCapacity"]
        if unit not in self._sagemaker.units or low > request["MaxCapacity"]:
            raise Refused("ValidationException", "No such resource, or the minimum is above the maximum")
        self._check_floor(unit, low)
        self.targets[unit] = self.targets.get(unit, {}) | request
        self._scale(unit, self._sagemaker.units[unit][1], minute_of(now()))
        return {}

    def deregister_scalable_target(self, request: Json) -> Json:
        self._forget(self._registered(request))
        return {}

    def put_scaling_policy(self, request: Json) -> Json:
        unit = self._registered(request)
        name = request["PolicyName"]
        address = {"PolicyARN": arn("autoscaling", f"scalingPolicy:resource/sagemaker/{unit}:policyName/{name}")}
        self.policies[unit][name] = request | address
        return address

    def delete_scaling_policy(self, request: Json) -> Json:
        return _remove(self.policies[self._registered(request)], request["PolicyName"])

    def put_scheduled_action(self, request: Json) -> Json:
        unit = self._registered(request)
        if not _SCHEDULE.fullmatch(request["Schedule"]):
            raise Refused("ValidationException", "Invalid schedule expression")
        self._check_floor(unit, request["ScalableTargetAction"]["MinCapacity"])
        self.actions[unit][request["ScheduledActionName"]] = request | {"CreationTime": now()}
        return {}

    def delete_scheduled_action(self, request: Json) -> Json:
        return _remove(self.actions[self._registered(request)], request["ScheduledActionName"])

    def describe_scalable_targets(self, request: Json) -> Json:
        wanted = request.get("ResourceIds", self.targets)
        targets = [self.targets[unit] for unit in wanted if unit in self.targets]
        return paged("ScalableTargets", targets, request, most=50)

    def describe_scaling_policies(self, request: Json) -> Json:
        return paged("ScalingPolicies", _of_unit(self.policies, request), request, most=10)

    def describe_scheduled_actions(self, request: Json) -> Json:
        return paged("ScheduledActions", _of_unit(self.actions, request), request, most=50)

    def describe_scaling_activities(self, request: Json) -> Json:
        failed = {"StatusCode": "Failed", "Description": "Scaling", "StatusMessage": "InsufficientInstanceCapacity"}
        return {"ScalingActivities": [failed] if self.sold_out else []}

    def _forget(self, unit: str) -> None:
        self.targets.pop(unit, None)
        self.policies[unit] = {}
        self.actions[unit] = {}

    def _scale(self, unit: str, part: Capacity, minute: int) -> None:
        if limits := self.limits(unit):
            follows = self._policies_of(unit, "TargetTrackingScaling") and (part.desired or self.can_wake(unit))
            wanted = part.demand(minute) if part.demand and follows else part.desired
            part.ask(max(limits[0], min(limits[1], wanted)), minute)
        short = self.sold_out and part.desired > part.running
        if part.running != part.desired and minute >= part.moved + SETTLING_MINUTES and not short:
            part.running = part.desired
            part.counts.append((moment_of(minute), part.running))

    def _policies_of(self, unit: str, policy_type: str) -> list[Json]:
        return [policy for policy in self.policies[unit].values() if policy["PolicyType"] == policy_type]

    def _check_floor(self, unit: str, low: int) -> None:
        if not low and self._sagemaker.units[unit][0].shape not in ("component", "async"):
            raise Refused("ValidationException", "This variant must keep one instance")

    def _registered(self, request: Json) -> str:
        if request["ResourceId"] not in self.targets:
            raise Refused("ObjectNotFoundException")
        return str(request["ResourceId"])


def _fires(action: Json, moment: datetime) -> bool:
    cron = _CRON.fullmatch(action["Schedule"])
    local = moment.astimezone(ZoneInfo(action.get("Timezone", "UTC")))
    if not cron:
        return False
    on_time = (local.minute, local.hour) == (int(cron[1]), int(cron[2]))
    return on_time and (cron[3] == "*" or f"{local:%a}".upper() in cron[3])


def _remove(named: dict[str, Json], name: str) -> Json:
    if not named.pop(name, None):
        raise Refused("ObjectNotFoundException")
    return {}


def _of_unit(by_unit: dict[str, dict[str, Json]], request: Json) -> list[Json]:
    units = [request["ResourceId"]] if "ResourceId" in request else list(by_unit)
    return [item for unit in units for item in by_unit[unit].values()]
