"""What was saved in a period, and what gpu-warden itself cost."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import groupby, islice

from gpu_warden.aws.snapshots import Snapshots
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import billed
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.money.arithmetic import MONTH_HOURS
from gpu_warden.core.money.commitments.avoided import with_shares
from gpu_warden.core.money.credit import LONGEST_REACH, Credit
from gpu_warden.core.money.daily import hours_by_day, midnight
from gpu_warden.core.money.ledger import EVENTS, LOOK_BACK, CreditRules, Ledger, Savings, WouldBe
from gpu_warden.core.money.own_cost import COST_EXPLORER, PAID_EVENTS, SNAPSHOT_GIGABYTE, EventCosts, monthly_cost
from gpu_warden.core.record import LONGEST_RUN
from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import ROLE, Role, value_of
from gpu_warden.core.units import DAY, SECOND
from gpu_warden.engine.capabilities.mixins import Crediting
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run
from gpu_warden.kinds import all_reporters, class_of, kind_named, kinds_with
from gpu_warden.operations.shared.bills import commitments_for, running_between
from gpu_warden.store.checkpoints import INSTALLED, USAGE_BEGAN, read_checkpoint
from gpu_warden.store.history import Carried
from gpu_warden.store.uptimes import Uptimes
from gpu_warden.store.usage import read_days

RESOURCES_AT_ONCE = 50  # what their credits need is read together


def savings_between(deployment: Deployment, start: datetime, end: datetime) -> Savings:
    _require_usage_record(deployment)
    credits: list[Credit] = []
    freed: list[Credit] = []
    would_be = []
    copies = EventCosts(start, end)
    for ledger in ledgers_between(deployment, start, end, also=PAID_EVENTS):
        copies.add_entries(ledger.entries)
        located = replace(ledger, entries=_located(deployment, ledger.entries))
        credits += located.credits(start, end)
        freed += located.freed(start, end)
        would_be.append(located.would_be(start, end))
    savings = Savings(
        start=start,
        end=end,
        credits=tuple(sorted(credits, key=lambda credit: credit.start)),
        own_cost=own_cost_between(deployment, start, end, copies),
        would_be=WouldBe.combined(would_be),
        freed=tuple(freed),
    )
    return after_commitments(deployment, savings)


def after_commitments(deployment: Deployment, savings: Savings) -> Savings:
    """Leaves of each credit, real or would-be, what surely leaves the bill."""
    commitments = commitments_for(deployment, savings.start, savings.end)
    savings = replace(savings, knows_commitments=not commitments.unread, commitment_notes=(commitments.in_words(),))
    if not (commitments.matter and (savings.credits or savings.would_be.credits)):
        return savings
    running = running_between(deployment, commitments, savings.start, savings.end)
    imagined = with_shares(savings.would_be.credits, commitments, running, is_imagined=True)
    return replace(
        savings,
        credits=with_shares(savings.credits, commitments, running),
        would_be=replace(savings.would_be, credits=imagined),
    )


def ledgers_between(
    deployment: Deployment, start: datetime, end: datetime, also: Collection[Event] = (), resource_id: str = ""
) -> Iterator[Ledger]:
    """Yields one resource's ledger at a time, from far enough back to hold every stop that reaches the period."""
    own_rules: dict[object, CreditRules] = {
        type(kind): kind.credit_rules() for kind in kinds_with(deployment, Crediting)
    }
    histories = deployment.history.by_resource(
        start - LOOK_BACK,
        end,
        events={*EVENTS, *also},
        resource_id=resource_id,
        carried=Carried(since=start - LONGEST_REACH, events=EVENTS),
    )
    for kind, of_kind in groupby(filter(None, histories), key=lambda entries: class_of(entries[0].resource.id)):
        while batch := list(islice(of_kind, RESOURCES_AT_ONCE)):
            for entries, rules in zip(batch, own_rules.get(kind, CreditRules()).for_each(batch, end), strict=True):
                yield Ledger(rules.complete(entries), rules)


def store_habits(run: Run) -> None:
    for kind in kinds_with(run.deployment, Crediting):
        kind.store_habits(run)


def _located(deployment: Deployment, entries: Sequence[Entry]) -> list[Entry]:
    """Entries that describe their resource alike share one description, which saves most of the memory."""
    located = []
    original = resource = None
    for entry in entries:
        if not resource or entry.resource != original:
            original = entry.resource
            resource = replace(original, account=deployment.account_id, region=deployment.clients.region)
        located.append(replace(entry, resource=resource))
    return located


def _require_usage_record(deployment: Deployment) -> None:
    """Refuses a stack that watches a fleet and records no usage, since its cost would come out too low."""
    began = read_checkpoint(deployment.table, USAGE_BEGAN)
    if not began and any(kind_named(deployment, name).records.all() for name in ("host", "endpoint")):
        raise Refused("Our own cost is unknown without a usage record. Run `make deploy`, and wait for a sweep.")


def own_cost_between(deployment: Deployment, start: datetime, end: datetime, copies: EventCosts) -> float:
    """`copies` has been shown the history up to the period's end."""
    if end < now() - LONGEST_RUN:
        for entries in deployment.history.by_resource(end, now(), events={Event.COPY_DELETED}):
            copies.add_entries(entry for entry in entries if entry.at > end)
    for record in kind_named(deployment, "host").records.all():
        for copy in record.state.copies:
            copies.add_kept(copy.size, since=copy.made, until=end)
    return copies.dollars + _running_cost(deployment, start, end)


def _running_cost(deployment: Deployment, start: datetime, end: datetime) -> float:
    """Each day goes by what ran on it, not by today's fleet. Days before the usage record are like its first."""
    start = max(start, read_checkpoint(deployment.table, INSTALLED) or start)
    began = read_checkpoint(deployment.table, USAGE_BEGAN) or now()
    hourly = {day: recorded.own_hourly for day, recorded in read_days(deployment.table).items()}
    cost = 0.0
    for day, hours in hours_by_day(start, end):
        like = max(day, began.date())
        if like not in hourly:
            hourly[like] = own_hourly_on(deployment, like)
        cost += hourly[like] * hours
    return cost


def own_hourly_on(deployment: Deployment, day: date) -> float:
    start = midnight(day)
    end = max(start + SECOND, min(start + DAY, now()))

    def mean_count(meter: str) -> float:
        uptimes = Uptimes(deployment.table, meter).read()
        opted_in = (uptime for uptime in uptimes if value_of(uptime.resource.tags, ROLE) in tuple(Role))
        return sum((uptime.time_within(start, end) for uptime in opted_in), timedelta(0)) / (end - start)

    ours = deployment.service(Snapshots).ours()
    snapshots = billed(snapshot for snapshot in ours if snapshot.began < end and snapshot.status != "error")
    gigabytes = sum(snapshot.gigabytes * ((end - max(start, snapshot.began)) / (end - start)) for snapshot in snapshots)
    monthly = sum(monthly_cost(hosts=mean_count("host"), endpoints=mean_count("endpoint")).values())
    monthly += gigabytes * SNAPSHOT_GIGABYTE
    monthly += COST_EXPLORER if deployment.settings.digest.cost_explorer else 0
    monthly += sum(reporter.own_monthly_cost(start, end) for reporter in all_reporters(deployment))
    return monthly / MONTH_HOURS
