"""What one run costs under each way of buying, and when that way beats on demand."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from math import ceil
from typing import NamedTuple

from gpu_warden.core.money.arithmetic import MONTH_HOURS, break_even
from gpu_warden.core.units import dollars

from .run import Setup

MOST_DAYS = 14  # a longer Capacity Block is sold in weeks
MOST_WEEKS = 26


class Purchase(StrEnum):
    ON_DEMAND = "on-demand"
    SPOT = "spot"
    CAPACITY_BLOCK = "capacity-block"
    SAVINGS_PLAN = "savings-plan"


class Block(NamedTuple):
    fee: float  # for all its hosts and hours
    hours: float
    start: datetime


@dataclass(frozen=True, kw_only=True)
class Quotes:
    """Hourly prices are for one host. None: it is not offered, or could not be looked up."""

    on_demand: float
    spot: float | None = None
    savings_plan: float | None = None
    block: Block | None = None


@dataclass(frozen=True, kw_only=True)
class Option:
    setup: Setup
    purchase: Purchase
    hours: float
    dollars: float
    break_even: float | None = None  # the share of the paid time that must be useful
    terms: str = ""


def block_hours(hours: float) -> int | None:
    """The shortest Capacity Block that holds a run, if any does."""
    days = ceil(hours / 24)
    if days <= MOST_DAYS:
        return 24 * days
    weeks = ceil(days / 7)
    return 7 * 24 * weeks if weeks <= MOST_WEEKS else None


def options_for(setup: Setup, hours: float, quotes: Quotes) -> Iterator[Option]:
    host_hours = setup.hosts * hours

    def option(purchase: Purchase, cost: float, rate: float, terms: str) -> Option:
        share = break_even(rate, quotes.on_demand)
        return Option(setup=setup, purchase=purchase, hours=hours, dollars=cost, break_even=share, terms=terms)

    yield Option(setup=setup, purchase=Purchase.ON_DEMAND, hours=hours, dollars=quotes.on_demand * host_hours)
    if rate := quotes.spot:
        yield option(Purchase.SPOT, rate * host_hours, rate, terms="if never interrupted")
    if block := quotes.block:
        terms = f"{block.hours:,.0f}h from {block.start:%d %b %Y %H:%M} UTC; the run uses {hours / block.hours:.0%}"
        yield option(Purchase.CAPACITY_BLOCK, block.fee, block.fee / setup.hosts / block.hours, terms)
    if rate := quotes.savings_plan:
        terms = f"commits {dollars(rate * setup.hosts * 12 * MONTH_HOURS)} over a year"
        yield option(Purchase.SAVINGS_PLAN, rate * host_hours, rate, terms)
