"""What each part of an audit is given, and what it gives. A kind's folder has its parts in audit.py."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import ClassVar, TypeVar

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import describe, fails_every_call
from gpu_warden.aws.metrics import floor
from gpu_warden.clock import now
from gpu_warden.core.money.audit import Audit
from gpu_warden.core.money.uptime import Uptime
from gpu_warden.core.money.usage import Instances, Usage, usage_of_instances
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR

from ..deployment import Deployment
from ..meter import Meter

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

    @cached_property
    def end(self) -> datetime:
        return floor(now(), HOUR)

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
        self.gaps.append(f"{self.account_id} {self.account.clients.region}: {why}".strip())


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
    """The part for resources of which only the hours are known."""

    meter: ClassVar[type[Meter]]

    def usage(self) -> Iterable[Usage]:
        for resource_id, read in self.survey.account.service(self.meter).list_current(self.survey.report).items():
            if uptimes := self.survey.attempt(resource_id, read):
                yield usage_of_uptimes(self.meter.name, uptimes, self.survey.end)


def usage_of_uptimes(kind: str, uptimes: Sequence[Uptime], end: datetime) -> Usage:
    types = ", ".join(dict.fromkeys(uptime.resource.type for uptime in uptimes))
    instances = [
        Instances(start=uptime.start, end=uptime.end or end, hourly=uptime.resource.hourly, gpus=uptime.gpus)
        for uptime in uptimes
    ]
    return usage_of_instances(replace(uptimes[-1].resource, type=types), kind, instances, end)
