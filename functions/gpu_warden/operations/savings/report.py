"""What was saved in a period, net of our own cost."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from gpu_warden.core.history import Entry, Event
from gpu_warden.core.money.commitments import RATE_HOLDS, Bills, LeastSaved
from gpu_warden.core.money.ledger import EVENTS, LOOK_BACK, Credit, CreditRules, Ledger, Savings, WouldBe
from gpu_warden.core.money.own_cost import COPY_EVENTS, CopyCosts
from gpu_warden.engine.capabilities.mixins import Crediting
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds import class_of, kinds_with
from gpu_warden.store.bills import read_bills

from .own_cost import own_cost_between, require_usage_record


def savings_between(deployment: Deployment, start: datetime, end: datetime) -> Savings:
    require_usage_record(deployment)
    credits: list[Credit] = []
    freed: list[Credit] = []
    would_be = []
    copies = CopyCosts(start, end)
    for ledger in ledgers_between(deployment, start, end, also=COPY_EVENTS):
        copies.add_entries(ledger.entries)
        located = replace(ledger, entries=_located(deployment, ledger.entries))
        credits += located.credits(start, end)
        freed += located.freed(start, end)
        would_be.append(located.would_be(start, end))
    least = LeastSaved(bills_for(deployment, start, end))
    least.add(credits)
    return Savings(
        start=start,
        end=end,
        credits=tuple(sorted(credits, key=lambda credit: credit.start)),
        own_cost=own_cost_between(deployment, start, end, copies),
        would_be=WouldBe.combined(would_be),
        at_least=least.dollars,
        freed=tuple(freed),
    )


def ledgers_between(
    deployment: Deployment, start: datetime, end: datetime, also: Collection[Event] = ()
) -> Iterator[Ledger]:
    """One resource's at a time, from far enough back to hold every stop that reaches into the period."""
    return ledgers_of(deployment, deployment.history.by_resource(start - LOOK_BACK, end, events={*EVENTS, *also}))


def ledgers_of(deployment: Deployment, histories: Iterable[Sequence[Entry]]) -> Iterator[Ledger]:
    """Stored entries have only an id, so each resource's kind is looked up here."""
    own_rules: dict[object, CreditRules] = {
        type(kind): kind.credit_rules() for kind in kinds_with(deployment, Crediting)
    }
    for entries in filter(None, histories):
        rules = own_rules.get(class_of(entries[0].resource.id), CreditRules())
        yield Ledger(rules.complete(entries), rules)


def bills_for(deployment: Deployment, start: datetime, end: datetime) -> Bills:
    return read_bills(deployment.table, first=(start - RATE_HOLDS).date(), last=end.date())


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
