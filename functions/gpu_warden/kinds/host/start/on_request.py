"""Starting hosts with the caller's own credentials, and waiting until they run."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, describe, describe_with_notes, fails_every_call, is_lasting
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import HOST_ROLES, ROLE, read_tags, value_of
from gpu_warden.core.units import MINUTE, SECOND, format_duration
from gpu_warden.engine.deployment import Deployment

from ..kind import HostKind
from ..model.state import HostState, Stop
from .launcher import Launcher

LOOK_EVERY = 2 * SECOND
ASK_EVERY = 20 * SECOND
SHOWS_WITHIN = MINUTE  # until then, EC2 may still describe a host that is starting as stopped


class StoppedHost(NamedTuple):
    host: Host
    stop: Stop


class StartResult(NamedTuple):
    host: Host
    problem: str = ""  # empty if it runs


def check_opted_in(host: Host) -> None:
    if host.power is not Power.RUNNING and value_of(host.tags, ROLE) not in HOST_ROLES:
        command = f"aws ec2 start-instances --instance-ids {host.id}"
        raise Refused(f"{host.label} has not opted in. To start it anyway: {command}")


def stops_since(deployment: Deployment, since: datetime) -> tuple[list[StoppedHost], list[Record[HostState]]]:
    """Returns our stops that still hold, the oldest first, and the records of the hosts that we terminated."""
    records = deployment.service(HostKind).records.all()
    stops = {record.resource.id: stop for record in records if (stop := record.state.stop) and stop.at >= since}
    still_down = [
        StoppedHost(host, stops[host.id])
        for host in deployment.instances.by_id(stops)
        if host.is_down and (host.booted == stops[host.id].boot or host.failed_to_start)
    ]
    terminated = [record for record in records if record.state.termination and record.state.termination.at >= since]
    return sorted(still_down, key=lambda stopped: stopped.stop.at), terminated


@dataclass
class _Start:
    host: Host
    next_try: datetime
    was_accepted: bool = False
    turn: int = 0  # how often EC2 has accepted, and then had no room
    obstacle: str = ""  # one that may pass


def start_and_wait(
    account: Account,
    hosts: Sequence[Host],
    patience: timedelta,
    on_wait: Callable[[Host, str], None],
    as_type: str = "",
) -> Iterator[StartResult]:
    """Yields each host as soon as it runs or has failed. `on_wait` hears once of each new reason to wait."""
    gives_up = now() + patience
    waiting = [_Start(host, next_try=now()) for host in hosts]
    while waiting:
        for start in list(waiting):
            known = start.obstacle
            problem = _advance(account, start, as_type)
            if start.obstacle != known:
                on_wait(start.host, start.obstacle)
            if not problem and start.host.power is not Power.RUNNING and now() >= gives_up:
                problem = f"It is still {start.host.power} after {format_duration(patience)}. {start.obstacle}".strip()
            if problem or start.host.power is Power.RUNNING:
                waiting.remove(start)
                yield StartResult(start.host, problem)
        if waiting:
            time.sleep(LOOK_EVERY.total_seconds())
            fresh = {host.id: host for host in account.instances.by_id([start.host.id for start in waiting])}
            for start in waiting:
                start.host = fresh.get(start.host.id, start.host)


def _advance(account: Account, start: _Start, as_type: str) -> str:
    """Returns why it will not start, if that is known by now."""
    host = start.host
    if host.power is Power.GONE:
        return f"It has been terminated. If gpu-warden did that: gpu-warden restore {host.id}"
    if host.power is not Power.STOPPED or now() < start.next_try:
        return ""
    if start.was_accepted and not host.lacked_capacity:
        return f"EC2 accepted the start, but the host stopped again ({host.failed_to_start or 'it gave no reason'})."
    start.turn += start.was_accepted
    launcher = Launcher(account, host)
    try:
        if as_type:
            launcher.start_as(as_type)
        else:
            launcher.start(_fallback_types(account, host), start.turn)
    except Refused as refusal:
        return str(refusal)
    except FAILURES as error:
        if is_lasting(error) or fails_every_call(error):
            return f"AWS refused: {describe(error)}"
        start.was_accepted = False
        start.obstacle = f"AWS cannot start it now: {describe_with_notes(error)}"
        start.next_try = now() + ASK_EVERY
    else:
        start.was_accepted = True
        start.next_try = now() + SHOWS_WITHIN
    return ""


def _fallback_types(account: Account, host: Host) -> Sequence[str]:
    values, _ = read_tags(host.tags, HOST_ROLES, account.settings.timezone, now())
    types: Sequence[str] = values.get("fallback_types", ())
    return types
