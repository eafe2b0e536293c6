"""The audit for programs and spreadsheets."""

import csv
import sys
from collections.abc import Callable, Sequence
from typing import Any

from gpu_warden.core.money.audit import Audit, Line
from gpu_warden.core.tags import value_of

from .output import about, text

_FIELDS: dict[str, Callable[[Line], Any]] = {
    "id": lambda line: line.resource.id,
    "name": lambda line: line.resource.name,
    "kind": lambda line: line.kind,
    "region": lambda line: line.region,
    "type": lambda line: line.resource.type,
    "gpus": lambda line: line.gpus,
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


def as_json(audit: Audit, by: str, required: Sequence[str]) -> dict[str, Any]:
    return _sums(audit) | {
        "end": audit.end,
        "resources": [{key: read(line) for key, read in (_FIELDS | _ACCOUNT).items()} for line in audit.ranked()],
        "groups": [{"name": name} | _sums(part) for name, part in audit.by(by).items()],
        "missing_tags": {tag: [line.resource.id for line in audit.lacking(tag).lines] for tag in required},
        "stopped_disks": [
            about(one.resource)
            | {"stopped_at": one.stopped_at, "gigabytes": one.gigabytes, "monthly_cost": one.cost}
            | {"account": one.resource.account, "region": one.region}
            for one in audit.disks
        ],
        "unread": audit.gaps,
    }


def print_csv(audit: Audit, by: str, *, with_account: bool) -> None:
    fields = _FIELDS | _ACCOUNT if with_account else _FIELDS
    rows = [[*(read(line) for read in fields.values()), value_of(line.resource.tags, by)] for line in audit.ranked()]
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_cell, row) for row in [[*fields, by], *rows])


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return round(value, 4) if isinstance(value, float) else value
    plain = text(value).plain
    return f"'{plain}" if plain.lstrip().startswith(("=", "+", "-", "@")) else plain  # or a spreadsheet would run it


def _sums(audit: Audit) -> dict[str, Any]:
    return {
        "monthly_cost": audit.cost,
        "monthly_waste": audit.waste,
        "monthly_saving": audit.saving,
        "unmeasured_cost": audit.unmeasured_cost,
        "mean_percent": audit.percent,
        "effective_gpu_hour": audit.effective_gpu_hour,
    }
