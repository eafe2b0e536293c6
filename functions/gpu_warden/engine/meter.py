"""Noting what runs, opted in or not, for the usage record. It changes nothing but the table."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import ClassVar

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Report
from gpu_warden.core.money.uptime import Key, Readings, Uptime, follow
from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.store.checkpoints import USAGE_BEGAN, write_checkpoint_once
from gpu_warden.store.uptimes import Uptimes

from .deployment import Deployment
from .evaluate import in_turn
from .run import Run, now

SETTLING = 5 * MINUTE  # a listing may lack what has only just started
REMEMBERED = DAY  # an uptime is stored for at least this long after its end, so that it is not taken for a new one

ReadUptimes = Callable[[], Sequence[Uptime]]


class Meter:
    """How the hours of one sort of resource are found. Each overrides either `look` or `look_back`."""

    name: ClassVar[str]

    def __init__(self, account: Account) -> None:
        self.account = account

    def look(self, report: Report, only: Collection[str] | None = None) -> Mapping[str, ReadUptimes]:
        """By id, what AWS shows now. After a `report`, the listing is taken to be incomplete."""
        return {}

    def look_back(self, since: datetime, report: Report) -> Iterable[Uptime]:
        """For what AWS itself remembers."""
        return ()

    def readings(self, uptimes: Sequence[Uptime], start: datetime, end: datetime) -> Mapping[Key, Readings]:
        return {}


class RecordStart:
    def __init__(self, deployment: Deployment) -> None:
        """As a service, this is done once in the life of a process."""
        write_checkpoint_once(deployment.table, USAGE_BEGAN, now())


def note_uptimes(run: Run, meter: Meter, only: Collection[str] | None = None, time_share: float = 0.8) -> None:
    if not run.has_time():
        return
    until = run.share(fraction=time_share)
    with run.isolated(f"the usage of each {meter.name}"):
        listed_at = now()
        problems = len(run.problems)
        listed = meter.look(run.fail, only)
        is_complete = only is None and len(run.problems) == problems
        uptimes = Uptimes(run.deployment.table, meter.name)
        stored = uptimes.read() if only is None else (one for name in listed for one in uptimes.read(name))
        latest: dict[str, dict[str, Uptime]] = defaultdict(dict)
        for uptime in stored:
            latest[uptime.resource.id][uptime.part] = uptime
        gone = (part for name in latest.keys() - listed.keys() for part in latest[name].values())
        changes = _ended(gone, listed_at) if is_complete else []
        for name in in_turn(sorted(listed)):
            if run.has_time(until):
                with run.isolated(name):
                    changes += _followed(latest[name], listed[name]())
        uptimes.write(changes)
        if is_complete:
            run.deployment.service(RecordStart)


def _followed(latest: Mapping[str, Uptime], seen: Sequence[Uptime]) -> list[Uptime]:
    moment = now()
    recent = [one for one in seen if one.part in latest or not one.end or one.end > moment - REMEMBERED]
    parts = {one.part for one in seen}
    changes = [change for one in recent for change in follow(latest.get(one.part), one, moment)]
    return changes + _ended((one for part, one in latest.items() if part not in parts), moment)


def _ended(missing: Iterable[Uptime], at: datetime) -> list[Uptime]:
    return [one.ended(at, or_earlier=True) for one in missing if not one.end and one.start < at - SETTLING]
