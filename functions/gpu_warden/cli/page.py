"""The audit as one HTML page, and the wording that the terminal shares with it."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpu_warden.core.formatting import plural
from gpu_warden.core.money.arithmetic import TARGET_PERCENT
from gpu_warden.core.money.audit import Audit, Disks, Line
from gpu_warden.core.money.usage import WEEK
from gpu_warden.core.units import HOUR
from gpu_warden.operations.job_report import JobReport

from .jobs import MOST_ROWS, pod_row, task_row
from .output import money, number
from .targets import Answers

MOST_HEAT_ROWS = 60
SAVING_AND_WASTE = (
    "Waste looks back on the week. A remedy looks ahead and can also lower the price, so it may save more."
)


def render(
    audit: Audit, jobs: JobReport, answers: Answers[Any], *, by: str, required: Sequence[str], simulated: bool
) -> str:
    templates = Environment(
        loader=PackageLoader("gpu_warden.cli", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters.update(money=money, number=number, plural=plural, evidence=evidence)
    templates.filters.update(
        where=answers.cells,
        line_row=lambda line: [*answers.cells(line.resource), *line_row(line)],
        disks_row=lambda disks: [*answers.cells(disks.resource), *disks_row(disks)],
        task_row=lambda task: [*answers.cells(task.resource), *task_row(task)],
        pod_row=lambda pods: [*answers.cells(pods), *pod_row(pods)],
    )
    most_expensive_first = sorted(audit.lines, key=lambda line: -(line.cost or 0))
    return templates.get_template("audit.html.j2").render(
        audit=audit,
        places=answers.columns(),
        accounts=account_rows(answers),
        jobs=jobs,
        by=by,
        required=required,
        simulated=simulated,
        headline=headline(audit),
        saving_and_waste=SAVING_AND_WASTE,
        target=TARGET_PERCENT,
        most_tasks=MOST_ROWS,
        heat=[line for line in most_expensive_first if line.kind != "notebook"][:MOST_HEAT_ROWS],
        hours=[audit.end - WEEK + hour * HOUR for hour in range(WEEK // HOUR)],
    )


def headline(audit: Audit) -> str:
    unpriced = sum(line.cost is None for line in audit.lines)
    used = "" if audit.percent is None else f", at {audit.percent:.0f}% GPU use"
    sentences = [
        f"{plural(len(audit.lines), 'GPU resource')}: {money(audit.cost, places=0)} a month{used}.",
        f"The remedies would save {money(audit.saving, places=0)} a month.",
    ]
    if audit.unmeasured_cost:
        sentences.append(f"{money(audit.unmeasured_cost, places=0)} of the cost has no GPU metrics.")
    if unpriced:
        sentences.append(f"No price is known for {plural(unpriced, 'resource')}.")
    return " ".join(sentences)


def evidence(line: Line) -> str:
    if line.per_thousand_requests is None:
        return line.remedy.evidence
    return f"{line.remedy.evidence} 1,000 requests cost {money(line.per_thousand_requests)}."


def line_row(line: Line) -> list[str]:
    memory = None if line.peak_memory_mb is None else line.peak_memory_mb / 1024
    return [
        line.resource.label,
        line.resource.type,
        money(line.resource.hourly),
        number(line.percent, "%"),
        number(line.p95, "%"),
        number(memory, places=1),
        "no work" if line.percent == 0 else money(line.effective_gpu_hour),
        money(line.cost, places=0),
        money(line.waste, places=0),
    ]


def account_rows(answers: Answers[tuple[Audit, JobReport]]) -> list[list[str]]:
    """The most waste first."""
    audits = sorted(
        ((where, audit) for where, (audit, _) in answers.by_location.items()), key=lambda one: -one[1].waste
    )
    return [
        [
            *answers.cells(where),
            str(len(audit.lines)),
            *(money(sum_, places=0) for sum_ in (audit.cost, audit.waste, audit.saving)),
        ]
        for where, audit in audits
    ]


def disks_row(disks: Disks) -> list[str]:
    return [
        disks.resource.name,
        disks.resource.id,
        f"{disks.stopped_at:%Y-%m-%d}",
        number(disks.gigabytes),
        money(disks.cost),
    ]
