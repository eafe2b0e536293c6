"""The showback's tables. Their keys are FOCUS column names, and those that begin with x_ are our own."""

from typing import Any, NamedTuple

from gpu_warden.core.units import iso
from gpu_warden.kinds import class_of
from gpu_warden.operations.showback.model import Charged, Charges, Showback, by_group, date_ranges

from ..accounts.destinations import Location
from ..accounts.targets import ALL, Answers
from ..render.columns import group_name, money, tenths
from ..render.report import Column, Section, within


class _Stack(NamedTuple):
    """What all the rows of one stack have in common, which is worked out only once."""

    account: str
    region: str
    start: str = ""
    end: str = ""
    missing_days: str = ""

    @classmethod
    def of(cls, where: Location, showback: Showback) -> "_Stack":
        missing_days = ", ".join(date_ranges(showback.missing_days))
        return cls(where.account, where.region, iso(showback.start), iso(showback.end), missing_days)


class _Resource(NamedTuple):
    stack: _Stack
    charged: Charged
    charges: Charges


class _Group(NamedTuple):
    stack: _Stack
    name: str
    charges: Charges


def avoided(charges: Charges) -> str:
    return " to ".join(dict.fromkeys([money(charges.avoided_low), money(charges.avoided_high)]))


def _service(charged: Charged) -> str:
    kind = class_of(charged.id)
    return "Amazon Elastic Compute Cloud" if kind and kind.runs_on_ec2 else "Amazon SageMaker"


def _name_and_id(charged: Charged) -> str:
    name = charged.name or charged.id
    return name if name in charged.id else f"{name} {charged.id}"


_STACK: list[Column[Any]] = [
    Column("ProviderName", value=lambda row: "AWS"),
    Column("SubAccountId", value=lambda row: row.stack.account),
    Column("RegionId", value=lambda row: row.stack.region),
    Column("ChargePeriodStart", value=lambda row: row.stack.start),
    Column("ChargePeriodEnd", value=lambda row: row.stack.end),
    Column("x_MissingDays", value=lambda row: row.stack.missing_days),
    Column("ChargeCategory", value=lambda row: "Usage"),
    Column("BillingCurrency", value=lambda row: "USD"),
]
FIGURES: list[Column[Charges]] = [
    Column("ConsumedQuantity", value=lambda charges: charges.hours),
    Column("ConsumedUnit", value=lambda charges: "Hours"),
    Column("ListCost", "List cost", money, lambda charges: charges.known_list_cost, after="x_UnmeasuredGpuHours"),
    Column("EffectiveCost", "Effective cost", money, lambda charges: charges.known_effective_cost, after="ListCost"),
    Column("x_CostBasis", value=lambda charges: charges.basis),
    Column("x_GpuHours", "GPU-hours", tenths, lambda charges: charges.gpu_hours),
    Column("x_IdleGpuHours", "Idle GPU-hours", tenths, lambda charges: charges.idle_gpu_hours),
    Column("x_UnmeasuredGpuHours", "Unmeasured GPU-hours", tenths, lambda used: used.unmeasured_gpu_hours, drop=2),
    Column("x_UnpricedHours", value=lambda charges: charges.unpriced_hours),
    Column("x_AvoidedCostLow", "Avoided", money, lambda charges: charges.avoided_low, text=avoided),
    Column("x_AvoidedCostHigh", value=lambda charges: charges.avoided_high),
]


def resources(answers: Answers[Showback], title: str, *, with_id: bool = False) -> Section:
    """Within each stack, the most expensive come first."""
    label = _name_and_id if with_id else lambda charged: charged.name or charged.id
    about: list[Column[Charged]] = [
        Column("ServiceName", value=_service),
        Column("ResourceId", value=lambda charged: charged.id),
        Column("ResourceName", "Resource", value=lambda charged: charged.name, text=label),
        Column("x_InstanceType", "Type", value=lambda charged: charged.type, page_only=True),
        Column("x_Owner", "Owner", value=lambda charged: charged.owner, drop=3),
        Column("x_Team", "Team", value=lambda charged: charged.team, drop=4),
    ]
    rows = []
    for where, showback in answers.by_location.items():
        stack = _Stack.of(where, showback)
        ranked = sorted(showback.charges.items(), key=lambda pair: (-pair[1].effective_cost, pair[0]))
        rows += [_Resource(stack, charged, charges) for charged, charges in ranked]
    return Section(title, _columns(answers, within("charged", about)), rows)


def groups(answers: Answers[Showback], by: str, subtotals: dict[str, Charges]) -> Section:
    """Has a row for each stack and value of the tag, and then the subtotals."""
    rows = []
    for where, showback in answers.by_location.items():
        stack = _Stack.of(where, showback)
        rows += [_Group(stack, name, charges) for name, charges in by_group(showback.charges.items()).items()]
    rows += [_Group(_Stack(ALL.account, ALL.region), name, charges) for name, charges in subtotals.items()]
    about = [Column("x_TagKey", value=lambda row: by), group_name(by, key="x_TagValue")]
    return Section(f"By {by}", _columns(answers, about), rows)


def _columns(answers: Answers[Showback], about: list[Column[Any]]) -> list[Column[Any]]:
    return [*answers.columns("stack", drop=1), *_STACK, *about, *within("charges", FIGURES)]
