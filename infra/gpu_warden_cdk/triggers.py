"""The schedules and rules that wake the functions."""

from collections.abc import Mapping
from typing import Any

from aws_cdk import Duration, TimeZone
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as event_targets
from aws_cdk import aws_scheduler as scheduler
from aws_cdk import aws_scheduler_targets as schedule_targets
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from gpu_warden.aws.names import FOR_USAGE, SPOT_INTERRUPTION
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import ROLE
from gpu_warden.kinds.host.alarms import PREFIX as IDLE_ALARM

from .functions import EVENT_AGE, Handler

_NAMES_A_HOST = {"InstanceId": [{"exists": True}]}


def _tag_changes(service: str, *resource_types: str) -> tuple[str, list[str], dict[str, Any]]:
    detail = {"service": [service], "resource-type": list(resource_types), "changed-tag-keys": [{"prefix": ROLE}]}
    return "aws.tag", ["Tag Change on Resource"], detail


# By rule: its handler, then the source, detail types and detail that it matches.
RULES: dict[str, tuple[str, str, list[str], dict[str, Any]]] = {
    "Alarms": (
        "react",
        "aws.cloudwatch",
        ["CloudWatch Alarm State Change", "CloudWatch Alarm Contributor State Change"],
        {
            "state": {"value": ["ALARM"]},
            "$or": [
                {"alarmName": [{"prefix": IDLE_ALARM}]},
                {"alarmContributor": {"attributes": _NAMES_A_HOST}},
                {"configuration": {"metrics": {"metricStat": {"metric": {"dimensions": _NAMES_A_HOST}}}}},
            ],
        },
    ),
    "HostStates": (
        "react",
        "aws.ec2",
        ["EC2 Instance State-change Notification"],
        {"state": ["running", "stopped", "terminated"]},
    ),
    "SpotInterruptions": ("react", "aws.ec2", [SPOT_INTERRUPTION], {}),
    "HostTags": ("react", *_tag_changes("ec2", "instance")),
    "EndpointStates": ("endpoints", "aws.sagemaker", ["SageMaker Endpoint State Change"], {}),
    "EndpointTags": ("endpoints", *_tag_changes("sagemaker", "endpoint")),
    "TrainingJobs": (
        "jobs",
        "aws.sagemaker",
        ["SageMaker Training Job State Change"],
        {"TrainingJobStatus": ["Completed", "Failed", "Stopped"]},
    ),
    # GPUs that are asked for in any other way are found by the schedule.
    "BatchJobs": (
        "jobs",
        "aws.batch",
        ["Batch Job State Change"],
        {"status": ["SUCCEEDED", "FAILED"], "container": {"resourceRequirements": {"type": ["GPU"]}}},
    ),
}


class Triggers(Construct):
    def __init__(
        self, scope: Construct, handlers: Mapping[str, Handler], dead_letters: sqs.Queue, settings: Settings
    ) -> None:
        super().__init__(scope, "Triggers")
        delivery: dict[str, Any] = {"dead_letter_queue": dead_letters, "max_event_age": EVENT_AGE, "retry_attempts": 2}
        for name, when in _schedules(settings).items():
            if name not in handlers:  # not every stack has the hub, or a cluster
                continue
            empty = scheduler.ScheduleTargetInput.from_object({})
            target = schedule_targets.LambdaInvoke(handlers[name].function, input=empty, **delivery)
            scheduler.Schedule(self, name.title(), schedule=when, target=target, description=f"gpu-warden: {name}")
        for_usage = scheduler.ScheduleTargetInput.from_object({"source": FOR_USAGE})
        scheduler.Schedule(
            self,
            "Usage",
            schedule=scheduler.ScheduleExpression.rate(Duration.hours(1)),
            target=schedule_targets.LambdaInvoke(handlers["digest"].function, input=for_usage, **delivery),
            description="gpu-warden: the usage record",
        )
        for name, (handler, source, detail_types, detail) in RULES.items():
            pattern = events.EventPattern(source=[source], detail_type=detail_types, detail=detail or None)
            rule = events.Rule(self, name, event_pattern=pattern)
            rule.add_target(event_targets.LambdaFunction(handlers[handler].function, **delivery))


def _schedules(settings: Settings) -> dict[str, scheduler.ScheduleExpression]:
    every = {"sweep": 5, "endpoints": 5, "clusters": 5, "jobs": 10}
    zone = TimeZone.of(settings.timezone.key)
    # The later two do nothing, unless an earlier one died or Slack refused it.
    daily = scheduler.ScheduleExpression.cron(minute="0,20,40", hour=str(settings.digest.hour), time_zone=zone)
    rates = {name: scheduler.ScheduleExpression.rate(Duration.minutes(minutes)) for name, minutes in every.items()}
    return rates | {"hub" if settings.stack.hub else "digest": daily}  # the hub asks each stack for its digest
