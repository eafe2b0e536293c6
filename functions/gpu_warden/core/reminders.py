"""A finding that keeps wasting money is sent again when its total passes $500, and at each doubling."""

from dataclasses import replace
from math import log2
from typing import Any

from .decision import Decision
from .formatting import dollars
from .notice import Notice
from .units import HOUR

FIRST_REMINDER = 500  # dollars


def reminder(decision: Decision[Any], opened: Notice) -> Notice | None:
    """`opened` is an open finding, as it is stored."""
    waste = decision.waste
    current = next((one for one in decision.findings if one.key == opened.key), None)
    if not (waste and current) or waste.key != opened.key:
        return None
    since = max(opened.at, decision.started or opened.at)  # a finding can stay open while its host is stopped
    total = waste.hourly * ((decision.now - since) / HOUR)
    if total < max(FIRST_REMINDER, 2 * opened.repeated_at):
        return None
    return replace(
        current,
        headline=f"{current.headline}: ${total:,.0f} so far",
        reason=f"{current.reason} It has cost {dollars(total)} since {decision.when(since)}, at list price.",
        repeated_at=FIRST_REMINDER * 2 ** int(log2(total / FIRST_REMINDER)),
    )
