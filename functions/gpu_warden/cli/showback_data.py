"""The showback for programs and spreadsheets, under FOCUS column names. Those that begin with x_ are our own."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Any

from gpu_warden.core.formatting import iso
from gpu_warden.core.money.showback import Charged, Charges, Showback, by_group, date_ranges
from gpu_warden.core.resource import HOST_PREFIX, WORKLOAD_PREFIX

from .destinations import Location
from .output import print_csv
from .targets import Answers

Row = dict[str, Any]

_PLACE: dict[str, Callable[[Location, Showback], object]] = {
    "ProviderName": lambda where, showback: "AWS",
    "SubAccountId": lambda where, showback: where.account,
    "RegionId": lambda where, showback: where.region,
    "ChargePeriodStart": lambda where, showback: iso(showback.start),
    "ChargePeriodEnd": lambda where, showback: iso(showback.end),
    "x_MissingDays": lambda where, showback: ", ".join(date_ranges(showback.missing_days)),
    "ChargeCategory": lambda where, showback: "Usage",
    "BillingCurrency": lambda where, showback: "USD",
}
_RESOURCE: dict[str, Callable[[Charged], object]] = {
    "ServiceName": lambda charged: (
        "Amazon Elastic Compute Cloud" if charged.id.startswith((HOST_PREFIX, WORKLOAD_PREFIX)) else "Amazon SageMaker"
    ),
    "ResourceId": lambda charged: charged.id,
    "ResourceName": lambda charged: charged.name,
    "x_InstanceType": lambda charged: charged.type,
    "x_Owner": lambda charged: charged.owner,
    "x_Team": lambda charged: charged.team,
}
_GROUP = ("x_TagKey", "x_TagValue")
_FIGURES: dict[str, Callable[[Charges], object]] = {
    "ConsumedQuantity": lambda charges: charges.hours,
    "ConsumedUnit": lambda charges: "Hours",
    "ListCost": lambda charges: charges.known_list_cost,
    "EffectiveCost": lambda charges: charges.known_effective_cost,
    "x_CostBasis": lambda charges: charges.basis,
    "x_GpuHours": lambda charges: charges.gpu_hours,
    "x_IdleGpuHours": lambda charges: charges.idle_gpu_hours,
    "x_UnmeasuredGpuHours": lambda charges: charges.unmeasured_gpu_hours,
    "x_UnpricedHours": lambda charges: charges.unpriced_hours,
    "x_AvoidedCostLow": lambda charges: charges.avoided_low,
    "x_AvoidedCostHigh": lambda charges: charges.avoided_high,
}


def as_json(
    answers: Answers[Showback], month: date, by: str | None, *, notes: Sequence[str], gaps: Sequence[str]
) -> dict[str, Any]:
    groups = groups_of(answers) if by else {}
    return {
        "month": f"{month:%Y-%m}",
        "total": _figures(total_of(answers)),
        "groups": [{"name": name} | _figures(charges) for name, charges in groups.items()],
        "rows": list(_rows(answers, by)),
        "missing_days": sorted({day for one in answers.by_location.values() for day in one.missing_days}),
        "notes": notes,
        "unread": [*answers.failures, *gaps],
    }


def print_as_csv(answers: Answers[Showback], by: str | None) -> None:
    print_csv([*_PLACE, *(_GROUP if by else _RESOURCE), *_FIGURES], (row.values() for row in _rows(answers, by)))


def total_of(answers: Answers[Showback]) -> Charges:
    return sum((one.total for one in answers.by_location.values()), Charges())


def groups_of(answers: Answers[Showback]) -> dict[str, Charges]:
    return by_group(pair for one in answers.by_location.values() for pair in one.charges.items())


def most_expensive_first(showback: Showback) -> list[tuple[Charged, Charges]]:
    return sorted(showback.charges.items(), key=lambda pair: (-pair[1].effective_cost, pair[0]))


def _rows(answers: Answers[Showback], by: str | None) -> Iterator[Row]:
    for where, showback in answers.by_location.items():
        place = {column: read(where, showback) for column, read in _PLACE.items()}
        if by:
            for name, charges in by_group(showback.charges.items()).items():
                yield place | dict(zip(_GROUP, (by, name), strict=True)) | _figures(charges)
        else:
            for charged, charges in most_expensive_first(showback):
                yield place | {column: read(charged) for column, read in _RESOURCE.items()} | _figures(charges)


def _figures(charges: Charges) -> Row:
    return {column: read(charges) for column, read in _FIGURES.items()}
