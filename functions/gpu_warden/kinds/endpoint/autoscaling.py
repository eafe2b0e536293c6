"""Application Auto Scaling for SageMaker, and the alarms that wake a unit from zero."""

import json
import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, Json, Pace, code_of, describe
from gpu_warden.core.chunks import chunks
from gpu_warden.core.tags import Limits

from .endpoints import COMPONENT
from .rules.facts import TRACKING, WAKE, ScalingPart, Scheduled, Tracking, Unit, UnitType
from .rules.writes import Verb, Write
from .scalings import PART_FIELDS, Scalings

WAKE_ALARM = f"{WAKE}-"
NOT_FOUND = "ObjectNotFoundException"
RETRY_SECONDS = (1, 2, 4)


class _WakeSignal(NamedTuple):
    metric: str
    statistic: Literal["Average", "Maximum"]
    periods: int
    cooldown_seconds: int


_REFUSED_REQUESTS = _WakeSignal("NoCapacityInvocationFailures", "Maximum", periods=1, cooldown_seconds=60)
_QUEUED_REQUESTS = _WakeSignal("HasBacklogWithoutCapacity", "Average", periods=2, cooldown_seconds=300)


class AutoScaling:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._pace = Pace(per_second=8, burst=8)
        self._alarm_writes = Pace(per_second=3, burst=3)

    def read(self, only: Collection[str] | None = None) -> Scalings:
        """Reads the autoscaling of every unit, or of those in `only`."""
        found: dict[str, dict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
        for unit_id in [None] if only is None else only:
            of_unit = {"ResourceId": unit_id} if unit_id else {}
            for operation, key, request in (
                ("describe_scalable_targets", "ScalableTargets", {"ResourceIds": [unit_id]} if unit_id else {}),
                ("describe_scaling_policies", "ScalingPolicies", of_unit),
                ("describe_scheduled_actions", "ScheduledActions", of_unit),
            ):
                for item in self._listing(operation, key, request):
                    if item["ScalableDimension"] == _target(item["ResourceId"])["ScalableDimension"]:
                        found[item["ResourceId"]][key].append(item)
        return Scalings(found, self._alarms(only))

    def last_activity(self, unit_id: str) -> str:
        try:
            answer = self._call("describe_scaling_activities", unit_id, MaxResults=1)
        except FAILURES as error:  # it only adds detail to a finding
            return f"Its scaling activities could not be read: {describe(error)}"
        for activity in answer["ScalingActivities"]:
            detail = activity.get("StatusMessage") or activity["Description"]
            return f"Its last scaling activity is {activity['StatusCode']}: {detail[:400]}"
        return "AWS shows no scaling activity for it."

    def apply(self, unit_id: str, write: Write, unit: Unit | None) -> None:
        value = write.value
        if isinstance(value, Limits):
            self._call("register_scalable_target", unit_id, **_capacity(value))
        elif isinstance(value, Tracking):
            policy = {"PolicyType": "TargetTrackingScaling", "TargetTrackingScalingPolicyConfiguration": _config(value)}
            self._put("put_scaling_policy", unit_id, PolicyName=TRACKING, **policy)
        elif isinstance(value, Scheduled):  # with no StartTime, which would itself fire the action
            when = {"Schedule": value.cron, "Timezone": value.zone, "ScalableTargetAction": _capacity(value.limits)}
            self._put("put_scheduled_action", unit_id, ScheduledActionName=write.name, **when)
        elif write.verb is Verb.WAKE and unit:
            self._put_wake(unit)
        elif write.verb is Verb.DELETE_ALARM:
            self._alarm_writes.wait()
            self._clients.cloudwatch.delete_alarms(AlarmNames=[WAKE_ALARM + unit_id])
        else:
            self._remove(unit_id, write)

    def put_back(self, part: ScalingPart) -> None:
        self._put(PART_FIELDS[part.type].operation, part.unit, **json.loads(part.request))

    def _remove(self, unit_id: str, write: Write) -> None:
        operation, request = {
            Verb.UNSCHEDULE: ("delete_scheduled_action", {"ScheduledActionName": write.name}),
            Verb.DELETE_POLICY: ("delete_scaling_policy", {"PolicyName": write.name}),
            Verb.DEREGISTER: ("deregister_scalable_target", {}),
        }[write.verb]
        try:
            self._call(operation, unit_id, **request)
        except FAILURES as error:
            if code_of(error) != NOT_FOUND:
                raise

    def _put_wake(self, unit: Unit) -> None:
        if unit.kind is UnitType.COMPONENT:
            signal, dimension, value = _REFUSED_REQUESTS, "InferenceComponentName", unit.name
        else:
            signal, dimension, value = _QUEUED_REQUESTS, "EndpointName", unit.endpoint
        steps = {
            "AdjustmentType": "ChangeInCapacity",
            "MetricAggregationType": signal.statistic,
            "Cooldown": signal.cooldown_seconds,
            "StepAdjustments": [{"MetricIntervalLowerBound": 0, "ScalingAdjustment": 1}],
        }
        request = {"PolicyType": "StepScaling", "StepScalingPolicyConfiguration": steps}
        policy = self._put("put_scaling_policy", unit.id, PolicyName=WAKE, **request)
        self._alarm_writes.wait()
        self._clients.cloudwatch.put_metric_alarm(
            AlarmName=WAKE_ALARM + unit.id,
            AlarmDescription="Adds capacity when a request finds none.",
            AlarmActions=[policy["PolicyARN"]],
            Namespace="AWS/SageMaker",
            MetricName=signal.metric,
            Dimensions=[{"Name": dimension, "Value": value}],
            Statistic=signal.statistic,
            Period=60,
            EvaluationPeriods=signal.periods,
            Threshold=1,
            ComparisonOperator="GreaterThanOrEqualToThreshold",  # "greater than" would sleep through a lone request
            TreatMissingData="notBreaching",
        )

    def _alarms(self, only: Collection[str] | None) -> dict[str, Json]:
        requests: list[Json] = [{"AlarmNamePrefix": WAKE_ALARM}]
        if only is not None:
            names = [WAKE_ALARM + unit_id for unit_id in sorted(only)]
            requests = [{"AlarmNames": list(batch)} for batch in chunks(names, size=100)]
        paginate = self._clients.cloudwatch.get_paginator("describe_alarms").paginate
        pages = (page for request in requests for page in paginate(**request, PaginationConfig={"PageSize": 100}))
        alarms = (alarm for page in pages for alarm in page["MetricAlarms"])
        return {alarm["AlarmName"].removeprefix(WAKE_ALARM): dict(alarm) for alarm in alarms}

    def _listing(self, operation: str, key: str, request: Json) -> list[Json]:
        items = []
        paginator: Any = self._clients.scaling.get_paginator(operation)  # type: ignore[call-overload]
        for page in paginator.paginate(ServiceNamespace="sagemaker", **request):
            items += page[key]
            self._pace.wait()
        return items

    def _put(self, operation: str, unit_id: str, **request: Any) -> Json:
        """A target that was just registered takes a moment to be found."""
        for seconds in RETRY_SECONDS:
            try:
                return self._call(operation, unit_id, **request)
            except FAILURES as error:
                if code_of(error) != NOT_FOUND:
                    raise
            time.sleep(seconds)
        return self._call(operation, unit_id, **request)

    def _call(self, operation: str, unit_id: str, **request: Any) -> Json:
        self._pace.wait()
        answer: Json = getattr(self._clients.scaling, operation)(**_target(unit_id), **request)
        return answer


def _target(unit_id: str) -> dict[str, str]:
    is_component = unit_id.startswith(COMPONENT)
    counted = "inference-component:DesiredCopyCount" if is_component else "variant:DesiredInstanceCount"
    return {"ServiceNamespace": "sagemaker", "ResourceId": unit_id, "ScalableDimension": f"sagemaker:{counted}"}


def _capacity(limits: Limits) -> Json:
    return {"MinCapacity": limits.low, "MaxCapacity": limits.high}


def _config(tracking: Tracking) -> Json:
    metric: Json = {"PredefinedMetricSpecification": {"PredefinedMetricType": tracking.metric}}
    if tracking.namespace:
        dimensions = [{"Name": name, "Value": value} for name, value in tracking.dimensions]
        custom = {"Namespace": tracking.namespace, "MetricName": tracking.metric, "Dimensions": dimensions}
        metric = {"CustomizedMetricSpecification": {**custom, "Statistic": "Average"}}
    cooldowns = {"ScaleOutCooldown": tracking.out_seconds, "ScaleInCooldown": tracking.in_seconds}
    return {"TargetValue": tracking.target, **cooldowns, **metric}
