"""One message a day, and the daily figures of the dashboard. A part that fails is named, and hides no other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from gpu_warden.aws.clients import log
from gpu_warden.aws.costs import daily_gpu_spend
from gpu_warden.core.control import describe_switch
from gpu_warden.core.ec2 import Hardware, Host, Power
from gpu_warden.core.formatting import dollars, format_time, plural
from gpu_warden.core.money.audit import Audit
from gpu_warden.core.money.ledger import Savings, minutes_to_stop
from gpu_warden.core.money.spend import TRAILING_DAYS, spend_up_to
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.record import Record
from gpu_warden.core.resource import by_price
from gpu_warden.core.tags import ROLE, Role, is_silenced, value_of
from gpu_warden.core.units import DAY
from gpu_warden.engine.notify import undelivered
from gpu_warden.engine.run import Run, now
from gpu_warden.kinds import all_kinds, kind_named
from gpu_warden.kinds.host.kind import HostKind
from gpu_warden.kinds.job.rules.findings import RECENT, problems
from gpu_warden.kinds.job.rules.tasks import Task
from gpu_warden.slack.blocks import report
from gpu_warden.slack.undelivered import Undelivered
from gpu_warden.store.checkpoints import allow_again, first_time

from .audit import Auditor, gpu_hosts
from .savings import savings_between

MOST_AUDITED = 200
MOST_NAMED = 5
LONG_SNOOZE = 2 * DAY
SAVED = "Saved"


def post_once_a_day(run: Run, title: str, write: Callable[[], dict[str, list[str]]]) -> None:
    deployment = run.deployment
    today = f"digest {now().astimezone(deployment.settings.timezone):%Y-%m-%d}"
    if not first_time(deployment.table, today, now()):
        return
    parts = {heading: lines for heading, lines in write().items() if lines}
    log.info("The digest.", extra={"digest": parts})
    try:
        if deployment.settings.slack.enabled:
            deployment.slack().post(report(title, parts))
    except Undelivered as why:
        undelivered(run, why)
        allow_again(deployment.table, today)


@dataclass
class Digest:
    run: Run
    figures: dict[str, float] = field(default_factory=dict)  # for the dashboard
    totals: dict[str, float] = field(default_factory=dict)  # for the hub to add up

    def write(self) -> dict[str, list[str]]:
        """Lines by heading. It fills in the figures and the totals too."""
        writers = {
            "Paused": self._paused,
            SAVED: self._saved,
            "Not saved: watch and dry runs": self._would_be,
            "Spent": self._spent,
            "Billed": self._billed,
            "Worst waste that has not opted in": self._waste,
            "Jobs": self._jobs,
            "Open findings": self._findings,
            "Long snoozes": self._snoozes,
        }
        return {heading: self._written(heading, write) for heading, write in writers.items()}

    def _written(self, heading: str, write: Callable[[], Iterator[str]]) -> list[str]:
        with self.run.isolated(heading):
            return list(write())
        return ["This could not be read. The log has the cause."]

    @cached_property
    def _running(self) -> list[tuple[Host, Hardware]]:
        hosts = [pair for pair in gpu_hosts(self.run.deployment) if pair[0].power is Power.RUNNING]
        return sorted(hosts, key=lambda pair: -(self.run.deployment.prices.of_host(pair[0]) or 0))

    @cached_property
    def _audit(self) -> Audit:
        auditor = Auditor(self.run.deployment)
        return Audit(auditor.end, auditor.hosts(self._running[:MOST_AUDITED]))

    @cached_property
    def _records(self) -> list[Record[Any]]:
        return [record for kind in all_kinds(self.run.deployment) for record in kind.records.load().records.values()]

    @cached_property
    def _savings(self) -> list[Savings]:
        end = now()
        return [savings_between(self.run.deployment, end - span, end) for span in (DAY, 30 * DAY)]

    def _paused(self) -> Iterator[str]:
        for scope, pause in self.run.read_control().pauses(now()).items():
            yield describe_switch(scope, pause, self.run.deployment.settings.timezone)

    def _saved(self) -> Iterator[str]:
        deployment = self.run.deployment
        end = now()
        day, month = self._savings
        self.figures["SavedDollars"] = day.net
        self.totals |= {
            "saved_day": day.net,
            "saved_month": month.net,
            "unpriced_hours": month.unpriced_hours,
            "would_be_month": month.if_acted_on().gross,
        }
        if spans := minutes_to_stop(deployment.history.between(end - 7 * DAY, end)):
            self.figures["MinutesToStop"] = fmean(spans)
        unpriced = f" Another {month.unpriced_hours:,.0f} hours have no known price." if month.unpriced_hours else ""
        yield f"{dollars(day.net)} in the last day and {dollars(month.net)} in 30, net, at list prices.{unpriced}"

    def _would_be(self) -> Iterator[str]:
        for period, savings in zip(("the last day", "30 days"), self._savings, strict=True):
            if words := savings.would_be_in_words():
                yield f"In {period}: {words}"

    def _spent(self) -> Iterator[str]:
        prices = [self.run.deployment.prices.of_host(host) for host, _ in self._running]
        unknown = f" {plural(prices.count(None), 'host')} of unknown price left out." if None in prices else ""
        self.totals |= {"hosts": len(prices), "daily_rate": 24 * sum(filter(None, prices))}
        rate = dollars(self.totals["daily_rate"], " a day")
        yield f"{plural(len(prices), 'GPU host')} running now, at {rate}.{unknown}"
        if (effective := self._audit.effective_gpu_hour) is not None:
            self.figures["CostPerEffectiveGpuHour"] = effective
            yield f"Their GPUs averaged {self._audit.percent:.0f}% this week: {dollars(effective)} an hour of work."

    def _billed(self) -> Iterator[str]:
        settings = self.run.deployment.settings.digest
        today = now().date()
        if not settings.cost_explorer:
            return
        daily = daily_gpu_spend(
            self.run.deployment.clients,
            self.run.deployment.account_id,
            today - (TRAILING_DAYS + 1) * DAY,
            today,
            settings.by,
        )
        spend = spend_up_to(daily, today, settings.by)
        budget = settings.monthly_budget
        self.figures["MonthSpend"] = spend.month
        against = f", which is {spend.forecast / budget:.0%} of the {dollars(budget)} budget" if budget else ""
        yield f"{dollars(spend.yesterday)} yesterday and {dollars(spend.month)} this month."
        yield f"The forecast is {dollars(spend.forecast)}{against}."
        yield from spend.flags

    def _waste(self) -> Iterator[str]:
        outside = [
            line
            for line in self._audit.ranked()
            if line.remedy.monthly and line.waste and not is_silenced(line.resource.tags)
            if value_of(line.resource.tags, ROLE) not in (Role.DEV, Role.TRAINING)
        ]
        for line in outside[:3]:
            resource = line.resource
            remedy = line.remedy
            saving = dollars(line.remedy.monthly, " a month")
            yield f"{resource.label} ({resource.id}): {remedy.pattern}, {saving}. {remedy.action}"

    def _jobs(self) -> Iterator[str]:
        tasks = [
            Task(one.resource, one.state.attempts)
            for one in kind_named(self.run.deployment, "task").records.load().records.values()
        ]
        found = [
            (task, one)
            for task in tasks
            if not is_silenced(task.resource.tags)
            for one in problems(task, now() - RECENT)
        ]
        for task, problem in sorted(found, key=lambda pair: -(pair[1].dollars or 0))[:3]:
            yield f"{task.resource.label} {problem.headline}. {problem.reason}"

    def _findings(self) -> Iterator[str]:
        most_expensive_first = sorted(self._records, key=lambda record: -(record.resource.hourly or 0))
        return _first(
            [f"{one.resource.label} {notice.headline}." for one in most_expensive_first for notice in one.findings]
        )

    def _snoozes(self) -> Iterator[str]:
        deployment = self.run.deployment
        hosts = deployment.service(HostKind)
        stored = {record.resource.id: record.snooze_until for record in self._records}
        resources = [record.resource for record in self._records if not hosts.owns(record.resource.id)]
        resources += [host.resource(deployment.prices.of_host(host)) for host, _ in self._running]
        lines = []
        for resource in sorted(resources, key=by_price):
            policy = resolve_policy(resource.tags, deployment.settings, now(), stored_snooze=stored.get(resource.id))
            if until := policy.snoozed_after(now() + LONG_SNOOZE):
                price = dollars(resource.hourly, "/h")
                lines.append(f"{resource.label}, at {price}, until {format_time(until, policy.timezone)}.")
        return _first(lines)


def _first(lines: list[str]) -> Iterator[str]:
    yield from lines[: 2 * MOST_NAMED]
    if len(lines) > 2 * MOST_NAMED:
        yield f"And {len(lines) - 2 * MOST_NAMED:,} more: see `gpu-warden status`."
