"""What is remembered about a resource between runs, and how a decision changes that."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from math import log2
from typing import Any, Generic

from .decision import Decision, WouldStop
from .notice import Notice, RunningCost
from .observation import State
from .resource import Resource
from .units import DAY, HOUR, MINUTE, dollars

LONGEST_RUN = 16 * MINUTE  # just over Lambda's limit
STALE_NEWS = 7 * DAY  # bounds the queue of a stack whose Slack was never connected
FIRST_REMINDER = 500  # dollars


@dataclass(frozen=True)
class Record(Generic[State]):
    resource: Resource
    state: State
    findings: tuple[Notice, ...] = ()  # open ones
    unsent: tuple[Notice, ...] = ()
    snooze_until: datetime | None = None
    claimed_until: datetime | None = None  # one run is at work on it; others keep off until then
    would_stop: WouldStop | None = None
    revision: int = 0  # 0: never stored

    def claimed(self, now: datetime) -> bool:
        return self.claimed_until is not None and now < self.claimed_until <= now + LONGEST_RUN

    def is_blank(self, blank: State, now: datetime) -> bool:
        snoozed = self.snooze_until is not None and now < self.snooze_until
        is_pending = self.findings or self.unsent or self.claimed_until or self.would_stop
        return self.state == blank and not (is_pending or snoozed)

    def after(self, decision: Decision[State]) -> "Record[State]":
        """A finding is queued when it opens, and dropped from the queue if it clears before it is sent."""
        has_notices = self.findings or self.unsent or decision.findings or decision.news
        if not has_notices and (self.state, self.would_stop) == (decision.state, decision.would_stop):
            return self
        present = {finding.key for finding in decision.findings}
        still_open = [
            _with_cost(decision, notice)
            for notice in _with_full_keys(self.findings, decision)
            if notice.key in present or decision.kept_open is None or notice.key in decision.kept_open
        ]
        known = {notice.key for notice in still_open}
        opened = [Notice.of(finding, decision.now) for finding in decision.findings if finding.key not in known]
        waiting = [
            notice
            for notice in _with_full_keys(self.unsent, decision)
            if (notice.key in known if notice.key else decision.now - notice.at < STALE_NEWS)
        ]
        for number, notice in enumerate(still_open):
            if repeated := _reminder(decision, notice):
                still_open[number] = replace(notice, repeated_at=repeated.repeated_at)
                waiting = [*(queued for queued in waiting if queued.key != notice.key), repeated]
        findings = (*still_open, *(_with_cost(decision, notice) for notice in opened))
        unsent = (*waiting, *decision.news, *opened)
        return replace(self, state=decision.state, would_stop=decision.would_stop, findings=findings, unsent=unsent)


def _with_full_keys(notices: Iterable[Notice], decision: Decision[State]) -> list[Notice]:
    """A stored finding that does not say what it is about is taken for the present one with its code."""
    keys = {f"{finding.code}: ?": finding.key for finding in decision.findings}
    return [replace(notice, key=keys[notice.key]) if notice.key in keys else notice for notice in notices]


def _with_cost(decision: Decision[Any], notice: Notice) -> Notice:
    """Money counts only while the finding is seen, not while it is just kept open by a snooze or missing readings."""
    waste = decision.waste
    is_seen = any(finding.key == notice.key for finding in decision.findings)
    hourly = waste.hourly if waste and waste.key == notice.key and is_seen else 0
    if hourly == (notice.cost.hourly if notice.cost else 0):
        return notice
    return replace(notice, cost=RunningCost(earlier=_total(decision, notice), since=decision.now, hourly=hourly))


def _reminder(decision: Decision[Any], notice: Notice) -> Notice | None:
    """An open finding is sent again each time that its cost doubles. `notice` comes from `_with_cost`."""
    total = _total(decision, notice)
    if not (notice.cost and notice.cost.hourly) or total < max(FIRST_REMINDER, 2 * notice.repeated_at):
        return None
    current = next(finding for finding in decision.findings if finding.key == notice.key)
    return replace(
        Notice.of(current, decision.now),
        headline=f"{current.headline}: ${total:,.0f} so far",
        reason=f"{current.reason} It has cost {dollars(total)} since {decision.when(notice.at)}, at list price.",
        repeated_at=FIRST_REMINDER * 2 ** int(log2(total / FIRST_REMINDER)),
    )


def _total(decision: Decision[Any], notice: Notice) -> float:
    if not (cost := notice.cost):
        return 0
    since = max(cost.since, decision.started or cost.since)  # it may have been stopped and started between two looks
    return cost.earlier + cost.hourly * max(0, (decision.now - since) / HOUR)
