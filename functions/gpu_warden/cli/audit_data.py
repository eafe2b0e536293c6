"""The audit for programs and spreadsheets."""

from collections.abc import Callable, Sequence
from typing import Any

from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.money.audit import Audit, Line
from gpu_warden.core.money.commitments import LIST_PRICE
from gpu_warden.core.tags import value_of

from .output import about, print_csv

_FIELDS: dict[str, Callable[[Line], Any]] = {
    "id": lambda line: line.resource.id,
    "name": lambda line: line.resource.name,
    "kind": lambda line: line.kind,
    "region": lambda line: line.resource.region,
    "type": lambda line: line.resource.type,
    "gpus": lambda line: _count(line.gpus),
    "hourly": lambda line: line.resource.hourly,
    "mean_percent": lambda line: line.percent,
    "p95_percent": lambda line: line.p95,
    "peak_memory_mb": lambda line: line.peak_memory_mb,
    "effective_gpu_hour": lambda line: line.effective_gpu_hour,
    "monthly_cost": lambda line: line.cost,
    "monthly_waste": lambda line: line.waste,
    "per_thousand_requests": lambda line: line.per_thousand_requests,
    "hours_tag": lambda line: line.hours_tag,
    "pattern": lambda line: line.remedy.pattern,
    "evidence": lambda line: line.remedy.evidence,
    "remedy": lambda line: line.remedy.action,
    "monthly_saving": lambda line: line.remedy.monthly,
}
_ACCOUNT: dict[str, Callable[[Line], Any]] = {"account": lambda line: line.resource.account}
_WEEK: dict[str, Callable[[Line], Any]] = {  # not in the CSV, whose columns keep their places
    "week_hours": lambda line: line.hours,
    "week_cost": lambda line: times(line.resource.hourly, line.hours),
    "short_history": lambda line: line.has_short_history,
    "unused_hours": lambda line: line.unused_hours,
}


def as_json(audit: Audit, by: str, required: Sequence[str]) -> dict[str, Any]:
    fields = _FIELDS | _ACCOUNT | _WEEK
    return _sums(audit) | {
        "end": audit.end,
        "basis": LIST_PRICE,
        "resources": [{key: read(line) for key, read in fields.items()} for line in audit.ranked()],
        "groups": [{"name": name} | _sums(part) for name, part in audit.by(by).items()],
        "missing_tags": {tag: [line.resource.id for line in audit.lacking(tag).lines] for tag in required},
        "stopped_disks": [
            about(one.resource)
            | {"stopped_at": one.stopped_at, "gigabytes": one.gigabytes, "monthly_cost": one.cost}
            | {"account": one.resource.account, "region": one.resource.region}
            for one in audit.disks
        ],
        "workloads": [
            about(one.resource)
            | {"verdict": one.verdict or None, "findings": one.findings, "week_cost": one.cost}
            | {"week_gpu_hours": one.gpu_hours, "week_idle_gpu_hours": one.idle_gpu_hours}
            | {"account": one.resource.account, "region": one.resource.region}
            for one in audit.workloads
        ],
        "unread": audit.gaps,
    }


def print_as_csv(audit: Audit, by: str, *, with_account: bool) -> None:
    fields = _FIELDS | _ACCOUNT if with_account else _FIELDS
    rows = [[*(read(line) for read in fields.values()), value_of(line.resource.tags, by)] for line in audit.ranked()]
    print_csv([*fields, by], rows)


def _count(mean: float) -> float:
    return round(mean) if round(mean, 2) == round(mean) else round(mean, 2)


def _sums(audit: Audit) -> dict[str, Any]:
    return {
        "monthly_cost": audit.cost,
        "monthly_waste": audit.waste,
        "monthly_saving": audit.saving,
        "unmeasured_cost": audit.unmeasured_cost,
        "mean_percent": audit.percent,
        "effective_gpu_hour": audit.effective_gpu_hour,
    }
