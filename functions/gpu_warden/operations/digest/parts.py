"""One stack's digest. A part that fails is named, and hides no other."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import starmap
from statistics import fmean
from typing import Any

from gpu_warden.aws.account import gpu_hosts
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Hardware, Host, Power
from gpu_warden.core.money.audit import COMMITMENT, SPOT, Audit
from gpu_warden.core.money.commitments.bills import Bills
from gpu_warden.core.money.commitments.hourly import Running
from gpu_warden.core.money.commitments.range import Range
from gpu_warden.core.money.commitments.terms import Commitments
from gpu_warden.core.money.ledger import describe_would_be
from gpu_warden.core.money.spend import AT_LIST_PRICE, DAYS_READ, Spending
from gpu_warden.core.record import Record
from gpu_warden.core.tags import ROLE, STOPPED_ROLES, is_silenced, value_of
from gpu_warden.core.units import DAY, dollars, format_time, plural, some_of
from gpu_warden.engine.capabilities.reporter import FIRST, Line
from gpu_warden.engine.capabilities.review import Spent
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.engine.run import Run
from gpu_warden.engine.timeline import breaks_of
from gpu_warden.kinds import all_kinds, all_reporters, all_reviews, class_of, kind_of
from gpu_warden.kinds.host.audit import HostAudit
from gpu_warden.kinds.host.kind import HostKind
from gpu_warden.kinds.host.meter import HostMeter
from gpu_warden.operations.audit.auditor import Auditor
from gpu_warden.operations.audit.model.causes import causes_of
from gpu_warden.operations.control.kept_snapshots import kept_snapshots
from gpu_warden.operations.savings import own_cost_between
from gpu_warden.operations.shared.bills import commitments_for, fetch_bills
from gpu_warden.store.bills import write_bills

from .last_month import MONTH, LastMonth, read_last_month
from .message import Heading, describe_savings
from .model import describe_interruptions, describe_month, describe_yesterday, find_creep, find_jump, totals_of
from .spending import Recorded, read_billed, read_recorded

MOST_AUDITED = 200
LONG_SNOOZE = 2 * DAY
WORTH_SAYING = 1  # dollars a week
ENDS_SOON = 30 * DAY


@dataclass
class Digest:
    run: Run
    figures: dict[str, float] = field(default_factory=dict)  # for the dashboard
    totals: dict[str, float] = field(default_factory=dict)  # for the hub to add up
    bills: Bills | None = None
    for_reviews: Spent = field(default_factory=Spent)  # a part that fails adds nothing to it

    def write(self) -> dict[str, list[Line]]:
        """Returns the lines by heading, and fills in the figures and the totals too."""
        writers = self.writers
        order = sorted(writers, key=lambda heading: heading != Heading.COMMITMENTS)  # savings need today's bills
        written = {heading: self._written(heading, writers[heading]) for heading in order}
        return {heading: written[heading] for heading in writers}

    @property
    def writers(self) -> dict[str, Callable[[], Iterable[Line]]]:
        """What writes the lines of each heading, in the order shown."""
        reporters = all_reporters(self.run.deployment)
        return {
            "Paused": self._paused,
            Heading.SAVED: self._saved,
            "What it would have saved on watched resources and in dry runs": self._would_be,
            Heading.SPENT: self._spent,
            Heading.BILLED: self._billed,
            "Running now": self._running_now,
            Heading.COMMITMENTS: self._commitments,
            "Largest waste that gpu-warden does not stop": self._waste,
            "Spot interruptions": self._interruptions,
            **{reporter.heading: partial(reporter.digest, self._freed) for reporter in reporters if reporter.heading},
            "Open findings": self._findings,
            "Snapshots that stay until somebody deletes them": self._kept_snapshots,
            "Long snoozes": self._snoozes,
        }

    def _written(self, heading: str, write: Callable[[], Iterable[Line]]) -> list[Line]:
        with self.run.isolated(heading):
            return list(write())
        return [Line("This could not be read. The log has the cause.", weight=FIRST)]

    @cached_property
    def _running(self) -> list[tuple[Host, Hardware]]:
        hosts = [pair for pair in gpu_hosts(self.run.deployment) if pair[0].power is Power.RUNNING]
        return sorted(hosts, key=lambda pair: -(self.run.deployment.prices.of_host(pair[0]) or 0))

    @cached_property
    def _audit(self) -> Audit:
        auditor = Auditor(self.run.deployment, stack=self.run.deployment)
        return auditor.only(lambda: HostAudit(auditor).usage_of(self._running[:MOST_AUDITED]), self.bills)

    @cached_property
    def _records(self) -> list[Record[Any]]:
        return [record for kind in all_kinds(self.run.deployment) for record in kind.records.all()]

    @cached_property
    def _month(self) -> LastMonth:
        running = self._recorded.running if self._held.matter else Running()
        return read_last_month(self.run.deployment, self._end, self._held, running)

    @cached_property
    def _held(self) -> Commitments:
        return commitments_for(self.run.deployment, self._end - DAYS_READ * DAY, self._end)

    @cached_property
    def _recorded(self) -> Recorded:
        return read_recorded(self.run, self._held)

    @cached_property
    def _end(self) -> datetime:
        return now()

    def _freed(self) -> float:
        return self._month.saved[MONTH].freed_gpu_hours

    def _paused(self) -> Iterator[Line]:
        for text in self.run.read_control().describe_pauses(now(), self.run.deployment.settings.timezone):
            yield Line(text)

    def _saved(self) -> Iterator[Line]:
        saved = self._month.saved
        own = {
            span: own_cost_between(self.run.deployment, self._end - span, self._end, copies)
            for span, copies in self._month.copies.items()
        }
        net = {span: saved[span].dollars.low - own[span] for span in saved if saved[span].is_known}
        month = saved[MONTH]
        if DAY in net:
            self.figures["SavedDollars"] = net[DAY]
        if self._month.minutes_to_stop:
            self.figures["MinutesToStop"] = fmean(self._month.minutes_to_stop)
        committed = month.dollars.high - month.dollars.low
        self.totals |= {key: net[span] for key, span in (("saved_day", DAY), ("saved_month", MONTH)) if span in net}
        self.totals |= {"committed_month": committed, "unpriced_hours": month.unpriced_hours}
        self.totals |= {"stops": month.tally.stops, "needed_again": month.tally.needed_again}
        self.totals["would_be_month"] = self._month.would_be[MONTH].dollars.low
        in_month = Range(net[MONTH], net[MONTH] + committed) if MONTH in net else None
        text = describe_savings(net.get(DAY), in_month, month.unpriced_hours)
        yield Line(" ".join([text, *month.tally.sentences()]), weight=net.get(MONTH, 0))

    def _would_be(self) -> Iterator[Line]:
        would_be = self._month.would_be
        for period, sums in (("the last day", would_be[DAY]), ("the last 30 days", would_be[MONTH])):
            if words := describe_would_be(sums.stops, sums.dollars, sums.unpriced_hours, sums.freed_gpu_hours):
                yield Line(f"In {period}: {words}", weight=would_be[MONTH].dollars.low)

    def _spent(self) -> Iterator[Line]:
        spending = self._recorded.spending
        self.for_reviews = replace(self.for_reviews, recorded=spending)
        self.totals |= totals_of(spending)
        outlook = () if self.run.deployment.settings.digest.cost_explorer else self._outlook(spending)
        texts = (describe_yesterday(spending), describe_month(spending), *outlook)
        yield from (Line(text, weight=self.totals.get("spent_day", 0)) for text in texts if text)

    def _billed(self) -> Iterator[Line]:
        if self.run.deployment.settings.digest.cost_explorer:
            spending = read_billed(self.run.deployment, (host.tags for host, _ in self._running))
            texts = (describe_yesterday(spending), describe_month(spending), *self._outlook(spending))
            yield from (Line(text, weight=spending.so_far) for text in texts if text)

    def _outlook(self, spending: Spending) -> tuple[str, ...]:
        """Takes these figures as the ones for the budget and the dashboard, and returns what they foretell."""
        settings = self.run.deployment.settings.digest
        month = spending.for_budget
        self.for_reviews = replace(self.for_reviews, budgeted=month)
        if month.yesterday and not month.is_unpriced:
            self.figures["MonthSpend"] = month.so_far
        flags = (find_jump(spending, settings.by), find_creep(spending, settings.by))
        forecast = f"{month.describe_forecast(settings.monthly_budget)} {month.describe_full_month()}".strip()
        return forecast, *flags

    def _running_now(self) -> Iterator[Line]:
        prices = [self.run.deployment.prices.of_host(host) for host, _ in self._running]
        unknown = f" {plural(prices.count(None), 'host')} of unknown price left out." if None in prices else ""
        hourly = sum(filter(None, prices))
        self.totals |= {"hosts": len(prices), "daily_rate": 24 * hourly}
        text = f"{plural(len(prices), 'GPU host')} running, at {dollars(hourly, ' an hour')} (list price).{unknown}"
        if (effective := self._audit.effective_gpu_hour) is not None:
            self.figures["CostPerEffectiveGpuHour"] = effective
            text += f" Their GPUs were {self._audit.percent:.0f}% used this week,"
            text += f" so one fully used GPU-hour cost {dollars(effective)}."
        yield Line(text, weight=hourly)

    def _commitments(self) -> Iterator[Line]:
        deployment = self.run.deployment
        if deployment.settings.digest.cost_explorer:
            self.bills = fetch_bills(deployment.clients, deployment.account_id)
            write_bills(deployment.table, self.bills)
            yield from _unused_lines(self.bills)
        yield from _commitment_lines(self._held)

    def _waste(self) -> Iterator[Line]:
        outside = [
            line
            for line in self._audit.lines
            if (line.remedy.monthly or line.probably_idle) and line.remedy.pattern not in (SPOT, COMMITMENT)
            if value_of(line.resource.tags, ROLE) not in STOPPED_ROLES and not is_silenced(line.resource.tags)
        ]
        for cause in causes_of(outside)[:3]:
            names = some_of([f"{line.resource.label} ({line.resource.id})" for line in cause.lines], most=3)
            amount = dollars(cause.saving, " a month")
            if not cause.saving:
                amount = f"{dollars(cause.probably_idle, ' a month')} at list prices"
            yield Line(
                f"{names}: {cause.pattern}, {amount}. {cause.action}", weight=cause.saving or cause.probably_idle
            )

    def _interruptions(self) -> Iterator[Line]:
        spending = self.for_reviews.recorded or Spending(days={}, today=self._end.date(), basis=AT_LIST_PRICE)
        if interruptions := self._month.interruptions:
            breaks = breaks_of(self.run.deployment.table, HostMeter.name)
            yield from starmap(Line, describe_interruptions(interruptions, spending, breaks))

    def _findings(self) -> Iterator[Line]:
        """The reviews come first, so that what they open or clear today is listed as it now is."""
        for review in (review(self.run.deployment, self.for_reviews) for review in all_reviews()):
            with self.run.isolated(review.name):
                reconcile(self.run, review)
            for record in review.records.all():
                yield from (Line(f"{record.resource.label} {notice.headline}.", FIRST) for notice in record.findings)
        for record in self._records:
            resource = record.resource
            price = f", at {dollars(resource.hourly, '/h')}" if resource.hourly else ""
            for notice in record.findings:
                is_wasting = notice.cost and notice.cost.hourly
                weight = (resource.hourly or 0) + (FIRST if is_wasting else 0)
                yield Line(f"{resource.label} {notice.headline}{price}.", weight)

    def _kept_snapshots(self) -> Iterator[Line]:
        kept = kept_snapshots(self.run.deployment, self._records)
        if len(kept) > 1:
            total = sum(monthly for _, monthly in kept)
            yield Line(f"{len(kept):,} hosts in all: about {dollars(total, ' a month')} (list price).", total)
        for host, monthly in kept:
            cost = f"about {dollars(monthly, ' a month')} (list price)"
            yield Line(f"{host.label}: {cost}. To delete them: `gpu-warden delete-snapshots {host.id}`", monthly)

    def _snoozes(self) -> Iterator[Line]:
        deployment = self.run.deployment
        stored = {record.resource.id: record.snooze_until for record in self._records}
        resources = [record.resource for record in self._records if class_of(record.resource.id) is not HostKind]
        resources += [host.resource(deployment.prices.of_host(host)) for host, _ in self._running]
        for resource in resources:
            kind = kind_of(deployment, resource.id)
            record = Record(resource, kind.blank, snooze_until=stored.get(resource.id))
            policy = kind.policy(self.run, resource, record, now())
            if until := policy.snoozed_after(now() + LONG_SNOOZE):
                price = dollars(resource.hourly, "/h")
                text = f"{resource.label}, at {price}, until {format_time(until, policy.timezone, now=now())}."
                yield Line(text, weight=resource.hourly or 0)


def _unused_lines(bills: Bills) -> Iterator[Line]:
    week = sorted(bills.by_day)[-7:]
    unused = sum(bills.by_day[day].unused for day in week)
    committed = sum(bills.by_day[day].committed for day in week)
    if unused >= WORTH_SAYING:
        text = f"{dollars(unused)} of {dollars(committed)} went unused in the seven days to {week[-1]:%d %b %Y}."
        yield Line(f"{text} That lowers what stops save.", weight=unused)


def _commitment_lines(commitments: Commitments) -> Iterator[Line]:
    if commitments.unread:
        yield Line(commitments.in_words(), weight=FIRST)
    for held in commitments.listed:
        if now() < held.end <= now() + ENDS_SOON:
            yield Line(f"The {held.name} ({held.id}) ends on {held.end:%d %b %Y}.")
