"""The audit's result: one line for each resource with its remedy, and the sums over them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ..facts.spelling import group_by_value
from ..resource import Resource
from ..tags import written_value
from .arithmetic import effective_gpu_hour, idle_percent, times
from .storage import StorageLine
from .uptime import Uptime
from .usage import WEEKS_A_MONTH, Offer

SPOT = "Spot candidate"
COMMITMENT = "commitment candidate"
OPTED_IN = "opted in, but not stopped"
MONTHS_A_YEAR = 12
LEAST_SAVING = 1  # dollars a month


@dataclass(frozen=True)
class IdleStops:
    """What our own rules would have done to a host in the week."""

    count: int
    regretted: int  # of those, needed again within 30 minutes
    hours: float  # that it would have been off
    monthly: float | None  # what those hours cost at list price, for a month
    is_due: bool  # it runs, and they would have it off
    why_never: str = ""  # why no tag would bring these stops about
    may_be_terminated: bool = False  # read only for a forgotten run on a host that is alone


@dataclass(frozen=True)
class Remedy:
    pattern: str
    evidence: str
    action: str = ""
    monthly: float | None = None  # what it would have taken off this week's bill, for a month
    committed: float = 0  # what it would save besides at list price, if a commitment did not cover it
    is_move: bool = False  # its hours all go, and others are paid for in their place
    is_by_stops: bool = False

    @property
    def at_list_price(self) -> float | None:
        return None if self.monthly is None else self.monthly + self.committed


@dataclass(frozen=True)
class Market:
    """Prices in the resource's region, looked up only if a remedy needs them."""

    offers: Callable[[], Sequence[Offer]]
    spot: Callable[[str], float | None]
    reserved: Callable[[str], float | None]


@dataclass(frozen=True)
class Line:
    """Amounts are dollars a month, at the week's rate of use. None is unknown."""

    resource: Resource
    kind: str
    usage_type: str
    gpus: float
    percent: float | None
    p95: float | None
    peak_memory_mb: float | None
    cost: float | None
    waste: float | None
    effective_gpu_hour: float | None
    per_thousand_requests: float | None
    hours_tag: str
    uptimes: Sequence[Uptime]  # in the week
    hours: float  # in which any of it ran
    to_month: float  # the factor from a figure of its history to a month's
    has_short_history: bool
    is_gone: bool
    remedy: Remedy
    hourly_percent: Sequence[float | None]
    is_brand_new: bool = False  # it runs, and is too young for its hours to stand for a week
    measured_gpu_hours: float = 0  # these two are of the week
    idle_gpu_hours: float = 0
    stops: IdleStops | None = None
    probably_idle: float | None = None  # these two are the cost of hours without GPU readings, and in no saving
    probably_in_use: float | None = None

    @property
    def stakes(self) -> tuple[float, float, float]:
        """What it is ranked by."""
        return self.remedy.monthly or 0, self.probably_idle or 0, self.cost or 0

    @property
    def idle_percent(self) -> float | None:
        return idle_percent(self.idle_gpu_hours, self.measured_gpu_hours)

    @property
    def week_cost(self) -> float | None:
        """It leaves out the hours that have no price, and is unknown if none has one."""
        known = [uptime.list_cost for uptime in self.uptimes if uptime.list_cost is not None]
        return sum(known) if known or not self.uptimes else None

    @property
    def unpriced_hours(self) -> float:
        return sum(uptime.billed_hours for uptime in self.uptimes if uptime.list_cost is None)

    @property
    def unused_hours(self) -> float | None:
        """The instance-hours of a reservation or of warm pools that were paid for, and in which nothing ran."""
        unused = sum(uptime.billed_hours for uptime in self.uptimes if uptime.is_idle)
        return unused if unused or self.kind == "reservation" else None

    @property
    def is_assumed(self) -> bool:
        return any(uptime.is_assumed for uptime in self.uptimes)


def without_replaced(lines: Sequence[Line]) -> list[Line]:
    """A new resource's month counts the days before it was there, so what it replaced must not count them again."""
    added: dict[str, float] = defaultdict(float)
    gone: dict[str, float] = defaultdict(float)
    for line in lines:
        added[line.kind] += (line.cost or 0) * (1 - WEEKS_A_MONTH / line.to_month)
        gone[line.kind] += (line.cost or 0) * line.is_gone

    def rest(line: Line) -> Line:
        share = max(0, 1 - added[line.kind] / gone[line.kind])
        return replace(line, cost=times(line.cost, share), waste=times(line.waste, share))

    return [rest(line) if line.is_gone and line.cost else line for line in lines]


@dataclass(frozen=True)
class Disks:
    """The disks of a GPU host that has long been stopped."""

    resource: Resource
    stopped_at: datetime
    gigabytes: int
    cost: float | None


@dataclass(frozen=True, kw_only=True)
class Held:
    """What a Kubernetes workload held of its nodes in the week."""

    resource: Resource
    verdict: str  # empty if it has gone
    findings: Sequence[str]  # their headlines
    gpu_hours: float
    idle_gpu_hours: float
    cost: float | None


@dataclass(frozen=True)
class Audit:
    end: datetime
    lines: Sequence[Line] = ()
    disks: Sequence[Disks] = ()
    gaps: Sequence[str] = ()  # what could not be read
    deleted_endpoints: Sequence[str] = ()
    knows_commitments: bool = True
    commitment_notes: Sequence[str] = ()
    workloads: Sequence[Held] = ()  # in no sum, since their nodes are among the lines
    storage: Sequence[StorageLine] = ()  # in no sum either
    unseen_storage: Sequence[str] = ()

    @classmethod
    def combined(cls, parts: Sequence["Audit"], failures: Sequence[str]) -> "Audit":
        return cls(
            end=parts[0].end,
            lines=[line for part in parts for line in part.lines],
            disks=[disk for part in parts for disk in part.disks],
            gaps=[*failures, *(gap for part in parts for gap in part.gaps)],
            deleted_endpoints=[name for part in parts for name in part.deleted_endpoints],
            knows_commitments=all(part.knows_commitments for part in parts),
            commitment_notes=list(dict.fromkeys(note for part in parts for note in part.commitment_notes)),
            workloads=sorted((held for part in parts for held in part.workloads), key=lambda held: -(held.cost or 0)),
            storage=[line for part in parts for line in part.storage],
            unseen_storage=[sentence for part in parts for sentence in part.unseen_storage],
        )

    @property
    def cost(self) -> float | None:
        return _sum(self.lines, lambda line: line.cost)

    @property
    def waste(self) -> float | None:
        return _sum(self.lines, lambda line: line.waste)

    @property
    def saving(self) -> float | None:
        return _sum(self.lines, lambda line: line.remedy.monthly)

    @property
    def yearly_saving(self) -> float | None:
        return times(self.saving, MONTHS_A_YEAR)

    @property
    def probably_idle(self) -> float | None:
        return _sum(self.lines, lambda line: line.probably_idle)

    @property
    def probably_in_use(self) -> float | None:
        return _sum(self.lines, lambda line: line.probably_in_use)

    @property
    def saving_at_list_price(self) -> float | None:
        return _sum(self.lines, lambda line: line.remedy.at_list_price)

    @property
    def unmeasured_cost(self) -> float | None:
        return _sum([line for line in self.lines if line.percent is None], lambda line: line.cost)

    @property
    def percent(self) -> float | None:
        """The mean utilisation, weighted by GPU-hours."""
        measured = [(line.gpus * line.hours, line.percent) for line in self.lines if line.percent is not None]
        weight = sum(gpus for gpus, _ in measured)
        return sum(gpus * percent for gpus, percent in measured) / weight if weight else None

    @property
    def idle_percent(self) -> float | None:
        measured = sum(line.measured_gpu_hours for line in self.lines)
        return idle_percent(sum(line.idle_gpu_hours for line in self.lines), measured)

    @property
    def effective_gpu_hour(self) -> float | None:
        known = [line for line in self.lines if line.percent is not None and line.resource.hourly is not None]
        hourly = sum((line.resource.hourly or 0) * line.hours for line in known)
        gpus = sum(line.gpus * line.hours for line in known)
        return effective_gpu_hour(hourly, gpus, Audit(self.end, known).percent or 0)

    def ranked(self) -> list[Line]:
        return sorted(self.lines, key=lambda line: line.stakes, reverse=True)

    def by(self, tag: str) -> dict[str, "Audit"]:
        groups = group_by_value(self.lines, lambda line: written_value(line.resource.tags, tag), lambda line: line.cost)
        parts = {value: Audit(self.end, lines) for value, lines in groups.items()}
        return dict(sorted(parts.items(), key=lambda part: -(part[1].cost or 0)))

    def lacking(self, tag: str) -> "Audit":
        return self.by(tag).get("", Audit(self.end))


def _sum(lines: Sequence[Line], amount_of: Callable[[Line], float | None]) -> float | None:
    """Sums what is known. With nothing known and a price missing, the sum is unknown rather than zero."""
    known = [amount for amount in map(amount_of, lines) if amount is not None]
    return None if not known and any(line.cost is None for line in lines) else sum(known)
