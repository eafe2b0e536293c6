"""What each part of an audit is given, and what it gives. A kind's folder has its parts in audit.py."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import ClassVar, TypeVar

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, describe, fails_every_call
from gpu_warden.clock import now
from gpu_warden.core.money.audit import Audit
from gpu_warden.core.money.idle_cards import Readings
from gpu_warden.core.money.uptime import Key, Span, Uptime
from gpu_warden.core.money.usage import WEEK, Usage, usage_of
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR, floor, some_of
from gpu_warden.store.checkpoints import USAGE_BEGAN, read_checkpoint
from gpu_warden.store.table import Table

from ..deployment import Deployment
from ..meter import Meter
from ..timeline import Timeline

LONGEST_PERIOD = 2 * WEEK  # the backtest's

Found = TypeVar("Found")
Progress = Callable[[int, int], None]  # resources done since the last call, and newly found


@dataclass
class Survey:
    """One reading of one region, which needs no stack."""

    account: Account
    progress: Progress = lambda done, found: None
    gaps: list[str] = field(default_factory=list)
    account_id: str = ""
    stack: Deployment | None = None  # if there is one, it knows of Kubernetes, and of hosts that are gone
    _timelines: dict[type[Meter], Timeline] = field(default_factory=dict, init=False)

    @cached_property
    def end(self) -> datetime:
        return floor(now(), HOUR)

    def timeline(self, meter: type[Meter]) -> Timeline:
        if meter not in self._timelines:
            self._timelines[meter] = Timeline(self.account.service(meter), self._table, since=self.end - LONGEST_PERIOD)
        return self._timelines[meter]

    def ran(
        self, meter: type[Meter], span: Span | None = None, only: Collection[str] | None = None
    ) -> dict[str, list[Uptime]]:
        """Returns each resource's uptimes in that span, by default the audit's week."""
        return self.timeline(meter).between(*span or (self.end - WEEK, self.end), self.report, only)

    def readings(self, meter: type[Meter], uptimes: Sequence[Uptime]) -> Mapping[Key, Readings]:
        """Reads how many GPUs were idle in the audit's week."""
        readings = self.account.service(meter).readings(uptimes, self.end - WEEK, self.end)
        self.report_failed(readings)
        return readings

    def report_failed(self, readings: Mapping[Key, Readings]) -> None:
        if unread := sorted({resource_id for (resource_id, _), each in readings.items() if each.failed}):
            self.report(unread[0], f"The GPU use of {some_of(unread, most=1)} could not be read.")

    @cached_property
    def _table(self) -> Table | None:
        """Whoever audits need not have the right to read it."""
        with suppress(*FAILURES):
            if self.stack and read_checkpoint(self.stack.table, USAGE_BEGAN):
                return self.stack.table
        return None

    def located(self, resource: Resource) -> Resource:
        return replace(resource, account=self.account_id, region=self.account.clients.region)

    def attempt(self, what: str, read: Callable[[], Found]) -> Found | None:
        """One failure costs one part of the report, and is named in it."""
        try:
            return read()
        except Exception as error:
            if fails_every_call(error):
                raise
            self.report(what, f"{what} could not be read: {describe(error)}")
            return None

    def report(self, what: str, why: str) -> None:
        self.gaps.append(self.about(why))

    def about(self, words: str) -> str:
        """Says which account and region the words are about."""
        return f"{self.account_id} {self.account.clients.region}: {words}".strip()


class AuditPart:
    what: ClassVar[str]  # as a failure to read it names it

    def __init__(self, survey: Survey) -> None:
        self.survey = survey

    def usage(self) -> Iterable[Usage]:
        """The week of each resource that gets a line."""
        return ()

    def amend(self, audit: Audit) -> Audit:
        """Adds what is shown apart from the lines. It reports its own failures."""
        return audit


class MeteredAudit(AuditPart):
    """The part for resources of which only the hours are known, and without a stack only since their latest start."""

    meter: ClassVar[type[Meter]]
    is_switched: ClassVar[bool] = False

    def usage(self) -> Iterator[Usage]:
        timeline = self.survey.timeline(self.meter)
        ran = self.survey.ran(self.meter)
        for resource_id in sorted({*ran, *timeline.present}):
            uptimes = ran.get(resource_id, [])
            latest = timeline.present.get(resource_id) or uptimes[-1]
            types = ", ".join(dict.fromkeys(uptime.resource.type for uptime in (*uptimes, latest)))
            usage = usage_of(replace(latest.resource, type=types), self.meter.name, uptimes)
            since = max(timeline.watched_since, latest.created or timeline.watched_since)
            is_running = resource_id in timeline.present
            yield replace(
                usage.known_since(since, self.survey.end),
                is_switched=self.is_switched,
                is_running=is_running,
                is_gone=not (self.is_switched or is_running),
            )
