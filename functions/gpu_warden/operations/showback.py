"""One stack's showback. It holds one page of the record at a time, and one line for each resource."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime
from itertools import chain

from gpu_warden.core.money.commitments import AvoidedCost, Bills, Range
from gpu_warden.core.money.daily import DailyUsage, RecordedDay, days_between, midnight
from gpu_warden.core.money.ledger import credits_between
from gpu_warden.core.money.showback import Charged, Charges, Showback
from gpu_warden.core.resource import Resource
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import now
from gpu_warden.kinds.host.meter import HostMeter
from gpu_warden.store.checkpoints import USAGE_BEGAN, read_checkpoint
from gpu_warden.store.history import KEPT_FOR
from gpu_warden.store.uptimes import Uptimes
from gpu_warden.store.usage import read_days, read_usage

from .savings import bills_for, ledger_entries
from .usage_record import DayReader


def showback_between(deployment: Deployment, start: datetime, end: datetime, by: str | None) -> Showback:
    """`start` is a midnight in UTC."""
    end = min(end, now())
    began = read_checkpoint(deployment.table, USAGE_BEGAN)
    first = max(began.date(), (now() - KEPT_FOR).date()) if began else date.max
    days = days_between(start, end)
    start = min(end, max(start, midnight(first)))
    recorded = read_days(deployment.table)
    bills = bills_for(deployment, start, end)
    gaps: list[str] = []
    charges: dict[Charged, Charges] = defaultdict(Charges)
    for day in days_between(start, end):
        for usage in usage_on(deployment, day, recorded.get(day), gaps):
            charges[Charged.of(usage.resource, by)] += Charges.of(usage, bills.rate(day, usage.usage_type))
    for charged, avoided in _avoided(deployment, start, end, by, bills).items():
        charges[charged] += Charges(avoided_low=avoided.low, avoided_high=avoided.high)
    return Showback(
        start=start,
        end=end,
        charges=dict(charges),
        missing_days=[day for day in days if day < first],
        began=began if began and began.date() in days else None,
        has_bills=bool(bills.by_day),
        gaps=gaps,
    )


def usage_on(deployment: Deployment, day: date, recorded: RecordedDay | None, gaps: list[str]) -> Iterator[DailyUsage]:
    """What the stack has not recorded yet is measured now, in the same way."""
    known = set()
    for usage in read_usage(deployment.table, day, gaps):
        known.add(usage.resource.id)
        yield usage
    if recorded:
        gaps += recorded.gaps
        return
    for batch in DayReader(deployment, day, gaps=gaps).measure(known):
        yield from batch


def _avoided(
    deployment: Deployment, start: datetime, end: datetime, by: str | None, bills: Bills
) -> dict[Charged, Range]:
    avoided = AvoidedCost[Charged](bills)
    for entries in ledger_entries(deployment, start, end):
        alike: dict[Charged, Charged] = {}  # one copy of each, not one for each stop
        for credit in credits_between(entries, start, end):
            charged = Charged.of(credit.resource, by)
            avoided.add(alike.setdefault(charged, charged), credit)
    return avoided.by_group()


def hosts_recorded(deployment: Deployment, start: datetime, end: datetime) -> dict[str, Resource]:
    """For the audit, since EC2 forgets a terminated host's type and tags."""
    days = days_between(start, end)
    resources = chain(
        (usage.resource for day in days for usage in read_usage(deployment.table, day, gaps=[])),
        (uptime.resource for uptime in Uptimes(deployment.table, HostMeter.name).read()),
    )
    return {resource.id: resource for resource in resources if resource.id.startswith("i-")}
