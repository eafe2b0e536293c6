"""What people ask for, from the terminal or Slack. Who asked goes in the history."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from gpu_warden.core.ec2 import Host, Power
from gpu_warden.core.formatting import format_time
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.record import Record
from gpu_warden.core.resource import HOST_PREFIX, WORKLOAD_PREFIX, Resource
from gpu_warden.core.tags import HOST_ROLES, Role
from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import ActingKind
from gpu_warden.engine.run import now
from gpu_warden.kinds import kind_of
from gpu_warden.kinds.host.power import HostPower
from gpu_warden.kinds.host.rules.state import HostState
from gpu_warden.kinds.workload.rules.state import Park, WorkloadState
from gpu_warden.store.control import read_control
from gpu_warden.store.table import Conflict, retry_on_conflict

from .refused import Refused

LONGEST_SNOOZE = 7 * DAY
_BUSY = "gpu-warden is changing it right now. Try again in a minute."
AFTER_EVICTION = "Start a JupyterHub server again in JupyterHub. Any other pod has to be created again."


def snooze(
    deployment: Deployment, resource: Resource, until: datetime, by: str, *, may_shorten: bool = False
) -> datetime:
    """Returns the end of the snooze that now holds."""
    kind = kind_of(deployment, resource.id)

    def change(record: Record[Any]) -> Record[Any]:
        if record.claimed(now()) and isinstance(kind, ActingKind) and kind.is_being_stopped(record.state):
            raise Refused(f"Too late: {resource.label} is being stopped right now.")
        if isinstance(record.state, HostState) and record.state.was_terminated:
            raise Refused(f"{resource.label} has been terminated. To get it back: gpu-warden restore {resource.id}")
        if until <= now() and (record.snooze_until or until) <= now():  # or it would call a termination off
            raise Refused(f"{resource.label} has no snooze to end, unless it is by a tag or an annotation.")
        return replace(record, snooze_until=until if may_shorten else max(until, record.snooze_until or until))

    record = change_record(deployment, resource, change)
    held = record.snooze_until or until
    reason = f"{by} snoozed it until {format_time(held, deployment.settings.timezone, now=now())}."
    _add_to_history(deployment, record, Event.SNOOZED, reason=reason, by=by)
    return held


def confirmation(deployment: Deployment, resource: Resource, until: datetime) -> str:
    """Whoever snoozes too late must not think that the host is still up."""
    down = resource.id.startswith(HOST_PREFIX) and any(
        one.power is not Power.RUNNING for one in deployment.instances.by_id([resource.id])
    )
    down = down or (resource.id.startswith(WORKLOAD_PREFIX) and bool(park_of(deployment, resource)))
    late = " It is not running, and a snooze does not start it." if down else ""
    return f"{resource.label} is snoozed until {format_time(until, deployment.settings.timezone, now=now())}.{late}"


def hasten_stop(deployment: Deployment, host: Host, asked_about: datetime, by: str) -> None:
    """End the wait of the warning given at `asked_about`. The stop still needs a fresh reading that shows it idle."""

    def change(record: Record[HostState]) -> Record[HostState]:
        warned = record.state.warned
        if not warned or not asked_about <= warned.at <= asked_about + 4 * MINUTE or record.claimed(now()):
            raise Refused("That warning is no longer valid, so nothing was stopped.")
        return replace(
            record, state=replace(record.state, warned=replace(warned, deadline=min(warned.deadline, now())))
        )

    record = change_record(deployment, host.resource(None), change)
    _add_to_history(deployment, record, Event.ASKED, reason=f"{by} asked to stop it now.", by=by)


def start(deployment: Deployment, host: Host, asked_about: datetime, by: str) -> None:
    """Undo the stop that a message of `asked_about` spoke of."""
    policy = resolve_policy(host.tags, deployment.settings, now(), instance_type=host.type, roles=HOST_ROLES)
    if policy.role not in (Role.DEV, Role.TRAINING):
        raise Refused("Its tags no longer let gpu-warden start it.")
    check_not_paused(deployment, host.resource(None))
    if host.power is Power.STOPPING:
        raise Refused("It is still stopping. Try again in a minute.")
    prepare_start(deployment, host, asked_about, by)
    deployment.service(HostPower).start(host)


def check_not_paused(deployment: Deployment, resource: Resource) -> None:
    policy = resolve_policy(resource.tags, deployment.settings, now(), instance_type=resource.type)
    kind = kind_of(deployment, resource.id)
    if policy.dry_run or read_control(deployment.table).for_kind(kind.name, now()).paused:
        raise Refused("gpu-warden is paused or on a dry run, so it starts nothing.")


def park_of(deployment: Deployment, workload: Resource) -> Park | None:
    record = kind_of(deployment, workload.id).records.get(workload.id)
    return record.state.park if record else None


def wake(deployment: Deployment, workload: Resource, asked_about: datetime, by: str) -> None:
    """Only the `clusters` function can reach it, so the request is stored for that function's next look."""

    def change(record: Record[WorkloadState]) -> Record[WorkloadState]:
        park = record.state.park
        if not park:
            raise Refused(f"{workload.label} is not parked.")
        if park.is_eviction:
            raise Refused(f"{workload.label} was evicted. {AFTER_EVICTION}")
        if park.at > asked_about + MINUTE:
            raise Refused(f"That message is out of date: {workload.label} has been parked again since.")
        if record.claimed(now()):
            raise Refused(_BUSY)
        return replace(record, state=replace(record.state, park=replace(park, asked_by=by)))

    record = change_record(deployment, workload, change)
    reason = f"{by} asked to wake it."
    _add_to_history(deployment, record, Event.ASKED, reason=reason, by=by)


def prepare_start(deployment: Deployment, host: Host, asked_about: datetime, by: str) -> None:
    """Calls its termination off, which could otherwise overtake a start that has to wait for capacity."""
    reason = f"{by} asked to start it."

    def change(record: Record[HostState]) -> Record[HostState]:
        state = record.state
        if not host.is_down or not state.stop or state.stop.at > asked_about + MINUTE:
            raise Refused(f"That message is out of date: {host.label} is {host.power}.")
        if record.claimed(now()) or state.termination:
            raise Refused(_BUSY)
        return replace(record, state=replace(state, retirement=None, called_off=reason) if state.retirement else state)

    record = change_record(deployment, host.resource(None), change)
    _add_to_history(deployment, record, Event.ASKED, reason=reason, by=by)


def _add_to_history(deployment: Deployment, record: Record[Any], event: Event, *, reason: str, by: str) -> None:
    deployment.history.add(Entry(at=now(), event=event, resource=record.resource, reason=reason, evidence={"by": by}))


def change_record(
    deployment: Deployment, resource: Resource, change: Callable[[Record[Any]], Record[Any]]
) -> Record[Any]:
    records = kind_of(deployment, resource.id).records
    with suppress(Conflict):
        return retry_on_conflict(lambda: records.save(change(records.get(resource.id) or records.new(resource)), now()))
    raise Refused(_BUSY)
