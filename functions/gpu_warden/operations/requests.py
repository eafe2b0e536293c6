"""What people ask for, from the terminal or Slack. Who asked goes in the history."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from gpu_warden.core.ec2 import Host, Power
from gpu_warden.core.formatting import spell_time
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.parsing import suggest
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Subject
from gpu_warden.core.tags import HOST_ROLES, Role, read_policy
from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.engine.deployment import Warden
from gpu_warden.engine.run import now
from gpu_warden.kinds.endpoint.rules.facts import PREFIX as ENDPOINT
from gpu_warden.kinds.host.rules.state import HostState
from gpu_warden.kinds.job.rules.facts import JOB
from gpu_warden.store.control import read_control
from gpu_warden.store.table import Conflict

LONGEST_SNOOZE = 7 * DAY
_INSTANCE = re.compile(r"i-[0-9a-f]{8,32}")


class Refused(Exception):
    """The message is for whoever asked."""


def find(warden: Warden, text: str, *, terminated: bool = False) -> Subject:
    """The resource that an id or a name means. With `terminated`, a name is that of a host which we terminated."""
    wanted = text.strip().lower()
    if _INSTANCE.fullmatch(wanted):
        known = [host.subject(None) for host in warden.instances.by_id([wanted])]
        known = known or [record.subject for record in warden.hosts.load([wanted]).records.values()]
    elif terminated:
        known = [record.subject for record in _terminated(warden)]
    else:
        known = _named(warden, wanted)
    found = {one.id: one for one in known if _is_called(one, wanted)}
    if len(found) > 1:
        raise Refused(f"{text} could mean {' or '.join(sorted(found))}. Give one of those; `explain` tells them apart.")
    if not found:
        raise Refused(
            f"Nothing called {text} is in {warden.clients.region}{suggest(text, (one.label for one in known))}."
        )
    return next(iter(found.values()))


def _is_called(subject: Subject, wanted: str) -> bool:
    return wanted in (subject.id.lower(), subject.name.lower())


def _named(warden: Warden, wanted: str) -> list[Subject]:
    """The likeliest places are searched first, and the rest only if nothing there matches."""
    known: list[Subject] = []
    for more in _places(warden, wanted):
        known += more
        if any(_is_called(one, wanted) for one in more):
            break
    return known


def _places(warden: Warden, wanted: str) -> Iterator[list[Subject]]:
    kinds = (warden.endpoint_records, warden.notebook_records, warden.job_records)
    stored = [record.subject for kind in kinds for record in kind.load().records.values()]
    yield stored + [host.subject(None) for host in warden.instances.tagged()]
    yield [record.subject for record in _terminated(warden)]
    yield [
        *(Subject(ENDPOINT + name, name, tags=tags) for name, tags in warden.endpoints.listed().items()),
        *(read().subject() for key, read in warden.notebooks.running() if wanted in key.lower()),
        *(Subject(JOB + job.name, job.name, tags=job.tags) for job in warden.training.running(now())),
    ]
    yield [host.subject(None) for host in warden.instances.live()]


def _terminated(warden: Warden) -> list[Record[HostState]]:
    return [record for record in warden.hosts.load().records.values() if record.state.termination]


def snooze(warden: Warden, subject: Subject, until: datetime, by: str, *, may_shorten: bool = False) -> datetime:
    """Returns the end of the snooze that now holds."""

    def change(record: Record[Any]) -> Record[Any]:
        if record.claimed(now()) and _is_being_stopped(record.state):
            raise Refused(f"Too late: {subject.label} is being stopped right now.")
        if getattr(record.state, "termination", None) and record.state.termination.confirmed:
            raise Refused(f"{subject.label} has been terminated. To get it back: gpu-warden restore {subject.id}")
        if until <= now() and (record.snooze_until or until) <= now():  # or it would call a termination off
            raise Refused(f"{subject.label} has no snooze to end, unless it is by a tag.")
        return replace(record, snooze_until=until if may_shorten else max(until, record.snooze_until or until))

    record = _change(warden, subject, change)
    held = record.snooze_until or until
    reason = f"{by} snoozed it until {spell_time(held, warden.settings.timezone)}."
    warden.history.add(Entry(now(), Event.SNOOZED, record.subject, reason, {"by": by}))
    return held


def confirmation(warden: Warden, subject: Subject, until: datetime) -> str:
    """Whoever snoozes too late must not think that the host is still up."""
    down = subject.id.startswith("i-") and any(
        one.power is not Power.RUNNING for one in warden.instances.by_id([subject.id])
    )
    late = " It is not running, and a snooze does not start it." * down
    return f"{subject.label} is snoozed until {spell_time(until, warden.settings.timezone)}.{late}"


def hasten_stop(warden: Warden, host: Host, asked_about: datetime, by: str) -> None:
    """End the wait of the warning given at `asked_about`. The stop still needs a fresh reading that shows it idle."""

    def change(record: Record[HostState]) -> Record[HostState]:
        warned = record.state.warned
        if not warned or not asked_about <= warned.at <= asked_about + 4 * MINUTE or record.claimed(now()):
            raise Refused("That warning no longer stands, so nothing was stopped.")
        return replace(
            record, state=replace(record.state, warned=replace(warned, deadline=min(warned.deadline, now())))
        )

    record = _change(warden, host.subject(None), change)
    warden.history.add(Entry(now(), Event.ASKED, record.subject, f"{by} asked to stop it now.", {"by": by}))


def start(warden: Warden, host: Host, asked_about: datetime, by: str) -> None:
    """Undo the stop that a message of `asked_about` spoke of. Its termination is called off first."""
    reason = f"{by} asked to start it."
    if read_policy(host.tags, HOST_ROLES, warden.settings.timezone, now()).role not in (Role.DEV, Role.TRAINING):
        raise Refused("Its tags no longer let gpu-warden start it.")
    if warden.settings.dry_run or read_control(warden.table).paused:
        raise Refused("gpu-warden is paused or on a dry run, so it starts nothing.")

    def change(record: Record[HostState]) -> Record[HostState]:
        state = record.state
        if host.power is not Power.STOPPED or not state.stop or state.stop.at > asked_about + MINUTE:
            raise Refused(f"That message is out of date: {host.subject(None).label} is {host.power}.")
        if record.claimed(now()) or state.termination:
            raise Refused("gpu-warden is at work on it. Try again in a minute.")
        return replace(record, state=replace(state, retirement=None, called_off=reason) if state.retirement else state)

    record = _change(warden, host.subject(None), change)
    warden.history.add(Entry(now(), Event.ASKED, record.subject, reason, {"by": by}))
    warden.instances.start(host)


def _is_being_stopped(state: Any) -> bool:
    if isinstance(state, HostState):
        return any(step and not step.confirmed for step in (state.stop, state.termination))
    return bool(getattr(state, "stopped_at", None)) and not state.confirmed


def _change(warden: Warden, subject: Subject, change: Callable[[Record[Any]], Record[Any]]) -> Record[Any]:
    records = warden.records_of(subject.id)
    for _ in range(5):
        try:
            return records.save(change(records.get(subject.id) or records.new(subject)), now())
        except Conflict:
            continue
    raise Refused("gpu-warden is at work on it. Try again in a minute.")
