"""The schedules and rules that wake the functions."""

from collections.abc import Mapping
from typing import Any

from aws_cdk import Duration, TimeZone
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as event_targets
from aws_cdk import aws_sqs as sqs
from aws_cdk.aws_scheduler import Schedule, ScheduleExpression, ScheduleTargetInput
from aws_cdk.aws_scheduler_targets import LambdaInvoke
from constructs import Construct

from gpu_warden.aws.access import Access
from gpu_warden.aws.names import FOR_USAGE
from gpu_warden.core.settings import Settings

from .functions import EVENT_AGE, Handler


class Triggers(Construct):
    def __init__(
        self,
        scope: Construct,
        handlers: Mapping[str, Handler],
        dead_letters: sqs.Queue,
        access: Access,
        settings: Settings,
    ) -> None:
        super().__init__(scope, "Triggers")
        self._delivery: dict[str, Any] = {
            "dead_letter_queue": dead_letters,
            "max_event_age": EVENT_AGE,
            "retry_attempts": 2,
        }
        for name, minutes in access.every_minutes.items():
            self._schedule(name, handlers[name], ScheduleExpression.rate(Duration.minutes(minutes)))
        # The later two do nothing, unless an earlier one died or Slack refused it.
        zone = TimeZone.of(settings.timezone.key)
        daily = ScheduleExpression.cron(minute="0,20,40", hour=str(settings.digest.hour), time_zone=zone)
        poster = "hub" if settings.stack.hub else "digest"  # the hub asks each stack for its digest
        if poster in handlers:
            self._schedule(poster, handlers[poster], daily)
        hourly = ScheduleExpression.rate(Duration.hours(1))
        self._schedule("usage", handlers["digest"], hourly, about="the usage record", source=FOR_USAGE)
        for name, (handler, source, detail_types, detail) in access.events.items():
            pattern = events.EventPattern(source=[source], detail_type=detail_types, detail=detail)
            rule = events.Rule(self, name, event_pattern=pattern)
            rule.add_target(event_targets.LambdaFunction(handlers[handler].function, **self._delivery))

    def _schedule(self, name: str, handler: Handler, when: ScheduleExpression, about: str = "", **event: str) -> None:
        target = LambdaInvoke(handler.function, input=ScheduleTargetInput.from_object(event), **self._delivery)
        Schedule(self, name.title(), schedule=when, target=target, description=f"gpu-warden: {about or name}")
