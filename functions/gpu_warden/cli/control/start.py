"""`start` starts hosts with the caller's own credentials, and wakes other kinds by way of the stack."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import typer

from gpu_warden.aws.account import Account
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import ROLE, Role, value_of
from gpu_warden.core.units import DAY, MINUTE, dollars, format_time, plural
from gpu_warden.engine.capabilities.starter import OurStop, Waker
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run
from gpu_warden.kinds import all_starters, starter_of
from gpu_warden.kinds.host.disk.rules.putting_back import describe_return, how_to_get_them
from gpu_warden.kinds.host.resize.on_request import as_which_type, describe_change
from gpu_warden.kinds.host.start.on_request import StoppedHost, check_opted_in, start_and_wait, stops_since
from gpu_warden.kinds.host.starter import HostStarter
from gpu_warden.on_host.sizes import format_bytes
from gpu_warden.operations.control.put_back import AwaitedFiles, awaited_files, wait_for_files
from gpu_warden.operations.shared.find import Ambiguous, NotFound, find_host

from ..accounts.connect import caller, find_deployment
from ..accounts.destinations import Location
from ..accounts.targets import each_account, each_stack, find_by_name, other_targets, refuse_namesakes
from ..input.options import Selection
from ..input.times import duration_of, start_of
from ..render.columns import NAME_ID_AND_TYPE
from ..render.errors import EXPECTED, explained
from ..render.output import print_parts, print_section, say, warn
from ..render.progress import Progress
from ..render.report import Column, Section

CANNOT_TELL = "If its local disk was copied, the files come back by themselves, and a login says so until then."


class _Stopped(NamedTuple):
    deployment: Deployment
    stops: Sequence[StoppedHost]
    others: Sequence[tuple[Waker[Any], OurStop]]


class _Row(NamedTuple):
    where: Location
    resource: Resource
    stopped: str
    reason: str


_COLUMNS = [
    *NAME_ID_AND_TYPE,
    Column("hourly", "Per hour", dollars).within("resource"),
    Column("stopped", "Stopped"),
    Column("reason", "Why"),
]


def start_one(selection: Selection, name: str, wait: str, as_type: str = "") -> None:
    patience = duration_of("--wait", wait, MINUTE, DAY)
    try:
        answers = each_account(selection, Settings(), lambda account, *_: (account, find_host(account, name)))
    except NotFound as missing:
        if as_type:
            raise NotFound(f"{missing} --type is only for hosts.") from None
        if _wake_by_name(selection, name, patience):
            return
        raise NotFound(f"{missing} If gpu-warden terminated it, use `gpu-warden restore`.") from None
    refuse_namesakes(name, answers.by_location)
    ((account, host),) = answers.by_location.values()
    check_opted_in(host)
    if as_type not in ("", host.type) and not host.is_down:
        raise Refused(f"{host.label} is {host.power}, as {host.type}. Only a stopped host can start as another type.")
    for sentence in describe_change(account, host, as_type):
        warn(sentence)
    running = start_or_refuse(account, host, patience, as_type)
    _say_running(account, running)
    try:
        deployment = find_deployment(account.clients.session)
    except EXPECTED:
        warn(CANNOT_TELL)
        return
    if problems := _wait_for_local_disks(deployment, [running]):
        raise Refused("\n".join(problems))


def start_or_refuse(account: Account, host: Host, patience: timedelta, as_type: str = "") -> Host:
    if host.power is not Power.RUNNING:
        warn(f"Starting {host.label}. This can take a few minutes.")
        _call_termination_off(account, host)
    ((latest, problem),) = start_and_wait(account, [host], patience, _print_wait, as_type)
    if problem:
        raise Refused(f"{latest.label} is not running. {problem}")
    return latest


def _call_termination_off(account: Account, host: Host) -> None:
    """A start ends a termination by itself, but may first wait for capacity. Not everyone has the rights for this."""
    if value_of(host.tags, ROLE) != Role.TRAINING:
        return
    try:
        deployment = find_deployment(account.clients.session)
        starter = deployment.service(HostStarter)
        record = starter.records.get(host.id)
        if record and record.state.retirement:
            starter.prepare_start(host, asked_about=now(), by=caller(deployment))
    except EXPECTED:
        warn("If it is due to be terminated, that is cancelled only when it runs. To be sure, snooze it too.")


def undo_stops(selection: Selection, since: str, wait: str, *, yes: bool) -> int:
    patience = duration_of("--wait", wait, MINUTE, DAY)

    def look(run: Run) -> _Stopped:
        deployment = run.deployment
        start = start_of(since, deployment.settings.timezone, "--stopped-since")
        stops, terminated = stops_since(deployment, start)
        for record in terminated:
            warn(f"{record.resource.label} was terminated. To get it back: gpu-warden restore {record.resource.id}")
        return _Stopped(deployment, stops, others=list(_stops_to_wake(deployment, start)))

    with each_stack(selection, look) as answers:
        found = answers.by_location
        rows = [row for where, stopped in found.items() for row in _rows(where, stopped)]
        print_parts(other_targets(selection, answers))
        if not rows:
            say("Nothing that gpu-warden stopped in that time is still stopped.")
            return answers.finish()
        print_section(Section("", [*answers.columns("where"), *_COLUMNS], rows))
        counts = Counter(host=sum(len(stopped.stops) for stopped in found.values()))
        counts.update(waker.kind.name for stopped in found.values() for waker, _ in stopped.others)
        what = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
        if not yes and not typer.confirm(f"Start {what}?"):
            raise Refused("Nothing was started.")
        problems = []
        for deployment, stops, others in found.values():
            by = caller(deployment)
            problems += _wake_each(others, by)
            problems += _undo(deployment, stops, patience, by)
    say("Each is stopped again when it has been idle for its idle_after time. `gpu-warden pause 2h` prevents that.")
    return answers.finish(problems)


def _rows(where: Location, stopped: _Stopped) -> Iterator[_Row]:
    deployment = stopped.deployment
    hosts = [
        OurStop(host.resource(deployment.prices.of_host(host)), stop.at, stop.reason) for host, stop in stopped.stops
    ]
    for resource, at, reason, _ in (*hosts, *(stop for _, stop in stopped.others)):
        yield _Row(where, resource, format_time(at, deployment.settings.timezone, now=now()), reason)


def _undo(deployment: Deployment, stops: Sequence[StoppedHost], patience: timedelta, by: str) -> list[str]:
    """It works during a pause too, since whoever undoes our stops has often paused first."""
    ready = []
    running = []
    problems = []
    for host, stop in stops:
        try:
            deployment.service(HostStarter).prepare_start(host, asked_about=stop.at, by=by)
            ready.append(host)
        except EXPECTED as error:
            problems.append(f"{host.label} was not started. {explained(error)}")
    for host, problem in start_and_wait(deployment, ready, patience, on_wait=_print_wait):
        if problem:
            problems.append(f"{host.label} is not running. {problem}")
        else:
            _say_running(deployment, host)
            running.append(host)
    return problems + _wait_for_local_disks(deployment, running)


def _print_wait(host: Host, why: str) -> None:
    warn(f"{host.label}: Trying again. {why}")


def _say_running(account: Account, host: Host) -> None:
    known = {"public": host.public_address, "private": host.private_address}
    listed = " and ".join(f"{address} ({kind})" for kind, address in known.items() if address)
    where = f"at {listed}" if listed else f"as {host.id}"
    say(f"{host.label} is running {where}. {as_which_type(account, host)}".strip())


def _wake_by_name(selection: Selection, name: str, patience: timedelta) -> bool:
    """Returns whether it found the resource, which needs rights to the table. A name with no slash may be a typo."""
    with ExitStack() as stack:
        try:
            ((run, resource),) = stack.enter_context(find_by_name(selection, name)).by_location.values()
        except EXPECTED as error:
            if "/" in name or isinstance(error, Ambiguous):
                raise
            return False
        if not isinstance(waker := starter_of(run.deployment, resource.id), Waker):
            return False
        outcome = waker.wake_and_wait(resource, patience, by=caller(run.deployment), tell=warn)
    say(outcome)
    return True


def _stops_to_wake(deployment: Deployment, since: datetime) -> Iterator[tuple[Waker[Any], OurStop]]:
    wakers = [starter for starter in all_starters(deployment) if isinstance(starter, Waker)]
    for waker in wakers:
        for stop in waker.stops_since(since):
            if stop.why_final:
                warn(f"{stop.resource.label} {stop.why_final}")
            else:
                yield waker, stop


def _wake_each(stops: Sequence[tuple[Waker[Any], OurStop]], by: str) -> list[str]:
    problems = []
    for waker, stop in stops:
        try:
            say(waker.wake(stop.resource, asked_about=stop.at, by=by))
        except EXPECTED as error:
            problems.append(f"{stop.resource.label} was not woken. {explained(error)}")
    return problems


def _wait_for_local_disks(deployment: Deployment, hosts: Sequence[Host]) -> list[str]:
    """Returns a sentence for each host whose files are not back."""
    try:
        awaited = awaited_files(deployment, hosts)
    except EXPECTED as error:
        warn(f"{CANNOT_TELL} This command cannot tell. {explained(error)}")
        return []
    for files in awaited:
        size = format_bytes(files.size)
        warn(f"Waiting for the local disk of {files.host.label} ({size}). It comes back also if you stop waiting.")
    try:
        return _follow_put_back(deployment, awaited) if awaited else []
    except EXPECTED as error:
        return [f"The files are not back yet, and this command cannot wait for them. {explained(error)}"]


def _follow_put_back(deployment: Deployment, awaited: Sequence[AwaitedFiles]) -> list[str]:
    total = max(1, sum(files.size for files in awaited))
    when = partial(format_time, zone=deployment.settings.timezone, now=now())
    problems = []
    with Progress("Putting the files back") as progress:

        def show() -> None:
            progress.show_percent(sum((files.percent or 0) * files.size for files in awaited) // total)

        for files, result in wait_for_files(deployment, awaited, on_progress=show):
            files.percent = 100
            if result.failure:
                fix = how_to_get_them(result.failure_code)
                problems.append(f"The files of {files.host.label} are not back: {result.failure}. {fix}")
            else:
                say(f"{files.host.label}: {describe_return(files.copies, result, when)}")
    return problems
