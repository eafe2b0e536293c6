"""The audit as one HTML page, and the wording that the terminal shares with it."""

from collections.abc import Iterator, Sequence

from gpu_warden.core.money.audit import Audit, Line
from gpu_warden.core.money.usage import WEEK
from gpu_warden.core.units import HOUR, plural, some_of
from gpu_warden.operations.jobs import JobReport

from ..accounts.targets import Answers
from ..render.columns import money
from ..render.report import Page
from . import audit_sections as sections
from .jobs import pods_section, problems_of, tasks_section

MOST_HEAT_ROWS = 60
MOST_NAMED = 10
_NEVER_SEEN = (
    "Hosts without GPU metrics that were terminated, unless a stack recorded them; and earlier types of resized hosts.",
    "Notebooks and HyperPod nodes before their latest start, and what training plans or Capacity Blocks really cost.",
    "SageMaker training jobs, which the jobs command covers; transform jobs; traffic; and the disks of running hosts.",
)


def audit_page(
    audit: Audit, answers: Answers[tuple[Audit, JobReport]], *, by: str, required: Sequence[str], simulated: bool
) -> Page:
    jobs = JobReport.combined([jobs for _, jobs in answers.by_location.values()])
    most_expensive_first = sorted(audit.lines, key=lambda line: -(line.cost or 0))
    values = {
        "audit": audit,
        "jobs": jobs,
        "by": by,
        "required": required,
        "simulated": simulated,
        "headline": headline(audit),
        "method": sections.METHOD,
        "unseen": list(unseen(audit)),
        "where": answers.cells,
        "evidence": evidence,
        "accounts": sections.accounts(answers.map(lambda answer: answer[0])),
        "lines": sections.lines(audit, answers),
        "disks": sections.disks(audit, answers),
        "held": sections.workloads(audit, answers),
        "tasks": tasks_section(jobs, answers),
        "problems": problems_of(jobs, answers),
        "pods": pods_section(jobs, answers),
        "heat": [line for line in most_expensive_first if line.percent is not None][:MOST_HEAT_ROWS],
        "hours": [audit.end - WEEK + hour * HOUR for hour in range(WEEK // HOUR)],
    }
    return Page("audit", values)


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
        "The price of": [f"{line.resource.label} ({line.hours:,.1f} hours)" for line in lines if line.cost is None],
        "The GPU use of": [line.resource.label for line in lines if line.percent is None and line.hours],
        "A whole week of history for": [line.resource.label for line in lines if line.has_short_history],
        "The past instance counts of": [line.resource.label for line in lines if line.is_assumed],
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
