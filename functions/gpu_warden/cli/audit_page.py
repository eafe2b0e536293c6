"""The audit as one HTML page, and the wording that the terminal shares with it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_warden.core.formatting import plural, some_of
from gpu_warden.core.money.audit import Audit, Disks, Held, Line
from gpu_warden.core.money.usage import WEEK
from gpu_warden.core.resource import WORKLOAD_PREFIX, Resource
from gpu_warden.core.tags import value_of
from gpu_warden.core.units import HOUR
from gpu_warden.operations.job_report import JobReport

from .html import write_page
from .jobs import MOST_ROWS, pod_row, problems_of, task_row
from .output import money, number
from .targets import Answers

MOST_HEAT_ROWS = 60
MOST_NAMED = 10
MOST_WORKLOADS = 30
METHOD = "Monthly figures are the last seven days, scaled to 730 hours, at list prices."
LINE_FIGURES = ["Hours", "Per hour", "Mean use", "p95", "Peak GB", "Per used GPU-hour", "Per month", "Would save"]
ACCOUNT_FIGURES = ["Resources", "Per month", "Would save"]
HELD_FIGURES = ["GPU-hours", "Idle GPU-hours", "Cost"]
_NEVER_SEEN = (
    "Hosts without GPU metrics that were terminated, unless a stack recorded them; and earlier types of resized hosts.",
    "Notebooks and HyperPod nodes before their latest start, and what training plans or Capacity Blocks really cost.",
    "SageMaker training jobs, which the jobs command covers; transform jobs; traffic; and the disks of running hosts.",
)


def write_audit(
    path: Path,
    audit: Audit,
    answers: Answers[tuple[Audit, JobReport]],
    *,
    by: str,
    required: Sequence[str],
    simulated: bool,
) -> None:
    def row(resource: Resource, cells: Sequence[str]) -> list[str]:
        name, *rest = cells
        return [*answers.cells(resource), name, resource.owner, value_of(resource.tags, "team"), *rest]

    jobs = JobReport.combined([jobs for _, jobs in answers.by_location.values()])
    most_expensive_first = sorted(audit.lines, key=lambda line: -(line.cost or 0))
    values = {
        "audit": audit,
        "jobs": jobs,
        "by": by,
        "required": required,
        "simulated": simulated,
        "headline": headline(audit),
        "method": METHOD,
        "unseen": list(unseen(audit)),
        "places": answers.columns(),
        "where": answers.cells,
        "evidence": evidence,
        "line_figures": LINE_FIGURES,
        "account_figures": ACCOUNT_FIGURES,
        "accounts": account_rows(answers),
        "lines": (row(line.resource, line_row(line)) for line in audit.ranked()),
        "disks": (row(one.resource, disks_row(one)) for one in audit.disks),
        "held_figures": HELD_FIGURES,
        "held": (row(one.resource, held_row(one)) for one in audit.workloads[:MOST_WORKLOADS]),
        "about_workloads": about_workloads(audit),
        "tasks": (row(task.resource, task_row(task)) for task in jobs.most_expensive_first[:MOST_ROWS]),
        "problems": problems_of(jobs, answers),
        "pods": ([*answers.cells(pods), *pod_row(pods)] for pods in jobs.workloads),
        "heat": [line for line in most_expensive_first if line.percent is not None][:MOST_HEAT_ROWS],
        "hours": [audit.end - WEEK + hour * HOUR for hour in range(WEEK // HOUR)],
    }
    write_page(path, "audit", values)


def headline(audit: Audit) -> str:
    unpriced = sum(line.cost is None for line in audit.lines)
    used = "" if audit.percent is None else f", at {audit.percent:.0f}% GPU use"
    sentences = [
        f"You could save {money(audit.saving, places=0)} a month at list prices.",
        f"The cost of {plural(len(audit.lines), 'GPU resource')} is {money(audit.cost, places=0)} a month{used}.",
    ]
    if audit.unmeasured_cost:
        sentences.append(f"{money(audit.unmeasured_cost, places=0)} of that is for resources without GPU metrics.")
    if unpriced:
        sentences.append(f"No price is known for {plural(unpriced, 'resource')}.")
    return " ".join(sentences)


def unseen(audit: Audit) -> Iterator[str]:
    """Besides what was refused."""
    lines = audit.lines
    named = {
        "The price of": [f"{one.resource.label} ({one.hours:,.1f} hours)" for one in lines if one.cost is None],
        "The GPU use of": [one.resource.label for one in lines if one.percent is None and one.hours],
        "A whole week of history for": [one.resource.label for one in lines if one.has_short_history],
        "The past instance counts of": [one.resource.label for one in lines if one.is_assumed],
        "The cost of endpoints that were deleted in the last two weeks:": audit.deleted_endpoints,
    }
    for what, names in named.items():
        if names:
            yield f"{what} {some_of(names, most=MOST_NAMED)}."
    if not audit.knows_commitments:
        yield "Savings Plans and Reserved Instances. To include them, set digest.cost_explorer = true."
    yield from _NEVER_SEEN


def evidence(line: Line) -> str:
    if line.per_thousand_requests is None:
        return line.remedy.evidence
    return f"{line.remedy.evidence} 1,000 requests cost {money(line.per_thousand_requests)}."


def line_row(line: Line) -> list[str]:
    memory = None if line.peak_memory_mb is None else line.peak_memory_mb / 1024
    return [
        line.resource.label,
        line.resource.type or "unknown",
        number(line.hours, places=1),
        money(line.resource.hourly),
        number(line.percent, "%"),
        number(line.p95, "%"),
        number(memory, places=1),
        "no work" if line.percent == 0 else money(line.effective_gpu_hour),
        money(line.cost, places=0),
        money(line.remedy.monthly, places=0) if line.remedy.action else "",
    ]


def account_rows(answers: Answers[tuple[Audit, JobReport]]) -> list[list[str]]:
    """The largest saving first."""
    audits = answers.map(lambda answer: answer[0]).by_location
    return [
        [*answers.cells(where), str(len(audit.lines)), money(audit.cost, places=0), money(audit.saving, places=0)]
        for where, audit in sorted(audits.items(), key=lambda pair: -pair[1].saving)
    ]


def disks_row(disks: Disks) -> list[str]:
    return [
        disks.resource.name,
        disks.resource.id,
        f"{disks.stopped_at:%Y-%m-%d}",
        number(disks.gigabytes),
        money(disks.cost),
    ]


def held_row(held: Held) -> list[str]:
    return [
        held.resource.id.removeprefix(WORKLOAD_PREFIX),
        "; ".join([held.verdict or "gone", *held.findings]),
        number(held.gpu_hours, places=1),
        number(held.idle_gpu_hours, places=1),
        money(held.cost),
    ]


def about_workloads(audit: Audit) -> str:
    more = len(audit.workloads) - MOST_WORKLOADS
    rest = f" --json lists {more:,} more." if more > 0 else ""
    return (
        f"Today and the six days before, at list prices.{rest} "
        "This is already in the cost of their nodes, so it is not added to the totals. "
        "`gpu-warden workloads` shows what to do about them. That saves money only when a node is removed."
    )


def no_remedy(audit: Audit) -> str:
    has_findings = any(one.findings for one in audit.workloads)
    return "Only the Kubernetes workloads below have findings." if has_findings else "There is nothing to change."
