"""A finding that keeps wasting money is sent again when its total passes $500, and at each doubling."""

from dataclasses import replace
from math import log2
from typing import Any

from .decision import Decision
from .formatting import dollars
from .notice import Notice, RunningCost
from .units import HOUR

FIRST_REMINDER = 500  # dollars


def with_cost(decision: Decision[Any], finding: Notice) -> Notice:
    """Money counts only while the finding is seen, not while it is just kept open by a snooze or missing readings."""
    waste = decision.waste
    is_seen = any(one.key == finding.key for one in decision.findings)
    hourly = waste.hourly if waste and waste.key == finding.key and is_seen else 0
    if hourly == (finding.cost.hourly if finding.cost else 0):
        return finding
    return replace(finding, cost=RunningCost(earlier=_total(decision, finding), since=decision.now, hourly=hourly))


def reminder(decision: Decision[Any], finding: Notice) -> Notice | None:
    """`finding` is an open one, from `with_cost`."""
    total = _total(decision, finding)
    if not (finding.cost and finding.cost.hourly) or total < max(FIRST_REMINDER, 2 * finding.repeated_at):
        return None
    current = next(one for one in decision.findings if one.key == finding.key)
    return replace(
        Notice.of(current, decision.now),
        headline=f"{current.headline}: ${total:,.0f} so far",
        reason=f"{current.reason} It has cost {dollars(total)} since {decision.when(finding.at)}, at list price.",
        repeated_at=FIRST_REMINDER * 2 ** int(log2(total / FIRST_REMINDER)),
    )


def _total(decision: Decision[Any], finding: Notice) -> float:
    cost = finding.cost
    if not cost:
        return 0
    since = max(cost.since, decision.started or cost.since)  # it may have been stopped and started between two looks
    return cost.earlier + cost.hourly * max(0, (decision.now - since) / HOUR)
