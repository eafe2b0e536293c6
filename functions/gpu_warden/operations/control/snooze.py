"""Snoozing a resource, from the terminal or Slack. Who asked goes in the history."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from gpu_warden.clock import now
from gpu_warden.core.history import Event
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY, format_time
from gpu_warden.engine.capabilities.starter import change_record, note_request
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import ActingKind
from gpu_warden.kinds import kind_of, starter_of
from gpu_warden.store.control import read_control

LONGEST_SNOOZE = 7 * DAY


def snooze(
    deployment: Deployment, resource: Resource, until: datetime, by: str, *, may_shorten: bool = False
) -> datetime:
    """Returns the end of the snooze that now holds."""
    kind = kind_of(deployment, resource.id)
    starter = starter_of(deployment, resource.id)

    def change(record: Record[Any]) -> Record[Any]:
        if record.claimed(now()) and isinstance(kind, ActingKind) and kind.is_being_stopped(record.state):
            raise Refused(f"Too late: {resource.label} is being stopped right now.")
        if starter and (why := starter.why_gone(record)):
            raise Refused(why)
        if until <= now() and (record.snooze_until or until) <= now():  # or it would call a termination off
            raise Refused(f"{resource.label} has no snooze to end, unless it is by a tag or an annotation.")
        return replace(record, snooze_until=until if may_shorten else max(until, record.snooze_until or until))

    record = change_record(kind.records, resource, change)
    held = record.snooze_until or until
    reason = f"{by} snoozed it until {format_time(held, deployment.settings.timezone, now=now())}."
    note_request(deployment, record, Event.SNOOZED, reason=reason, by=by)
    return held


def confirmation(deployment: Deployment, resource: Resource, until: datetime) -> str:
    """Whoever snoozes too late must not think that the host is still up."""
    starter = starter_of(deployment, resource.id)
    late = f" {starter.if_snoozed_while_down}" if starter and starter.is_down(resource) else ""
    return f"{resource.label} is snoozed until {format_time(until, deployment.settings.timezone, now=now())}.{late}"


def check_not_paused(deployment: Deployment, resource: Resource) -> None:
    policy = resolve_policy(resource.tags, deployment.settings, now(), instance_type=resource.type)
    kind = kind_of(deployment, resource.id)
    if policy.dry_run or read_control(deployment.table).for_kind(kind.name, now()).paused:
        raise Refused("gpu-warden is paused or on a dry run, so it starts nothing.")
