"""`audit` reads each account and region, and shows the result on the terminal or as one HTML page."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_warden.core.money.arithmetic import MONTH_HOURS
from gpu_warden.core.money.audit import Audit
from gpu_warden.core.money.commitments import LIST_PRICE
from gpu_warden.core.money.commitments.range import Range
from gpu_warden.core.money.usage import WEEK
from gpu_warden.core.units import DAY, HOUR, plural, some_of
from gpu_warden.operations.audit.auditor import Auditor
from gpu_warden.operations.jobs import JobReport, report_jobs

from ..accounts.targets import Answers, each_auditor
from ..input.options import Formats, Selection
from ..render import render
from ..render.columns import whole_dollars
from ..render.heat_map import HeatMap, Strip
from ..render.report import Page, Part, Report, Section, Sentence, record
from . import audit_advice as advice
from . import audit_sections as sections
from . import audit_storage as storage
from .jobs import pods_section, problems_of, tasks_section

JOBS_SPAN = 30 * DAY
FIRST_ADVICE = 5  # on a page, the rest comes after the totals
_NEVER_SEEN = (
    "Unless a stack recorded them: terminated or resized hosts without GPU metrics, and earlier types of endpoints.",
    "Likewise, notebooks and HyperPod nodes before their latest start. Readings that only Prometheus has.",
    "What training plans or Capacity Blocks really cost; transform jobs; traffic; and what running hosts' disks cost.",
    "Who reads a bucket, unfinished uploads, and buckets too new to have a size; EFS, and FSx other than Lustre.",
    "Archived snapshots, and those that gpu-warden, AWS Backup or another tool expires; who else uses an image.",
)


def show_audit(selection: Selection, role: str | None, by: str | None, require: Sequence[str], formats: Formats) -> int:
    def read(auditor: Auditor) -> tuple[Audit, JobReport]:
        audit = auditor.everything()
        return audit, report_jobs(auditor, auditor.end - JOBS_SPAN) if formats.html else JobReport([], [])

    named = [by, *require] if by else require
    required = list(dict.fromkeys(tag.strip().lower() for tag in ",".join(named or ["team"]).split(",")))
    by = by or "team"
    read_from = each_auditor(selection, read, role=role)
    answers = read_from.map(lambda answer: answer[0])
    audit = Audit.combined(list(answers.by_location.values()), answers.failures)
    jobs = [report for _, report in read_from.by_location.values()]
    could_read = audit.lines or audit.disks or audit.storage or audit.workloads or not audit.gaps
    report = Report(
        parts=_parts(audit, answers, by, required) if could_read else (),
        data=_data(audit, answers, by, required),
        sheet=storage.added_to(sections.sheet(audit, by), audit),
        page=lambda: _page(audit, answers, by, required, JobReport.combined(jobs), selection.demo),
    )
    render(report, formats)
    return answers.finish(audit.gaps)


def _data(audit: Audit, answers: Answers[Audit], by: str, required: Sequence[str]) -> dict[str, object]:
    return record(sections.SUMS, audit) | {
        "end": audit.end,
        "basis": LIST_PRICE,
        "saving_basis": _saving(audit).basis,
        "resources": sections.lines(audit, answers),
        "groups": sections.groups(audit, by),
        "missing_tags": {tag: [line.resource.id for line in audit.lacking(tag).lines] for tag in required},
        "stopped_disks": sections.disks(audit, answers),
        "workloads": sections.workloads(audit, answers),
        "storage": storage.table(audit, answers),
        "storage_totals": storage.totals(audit),
        "unread": audit.gaps,
        "unseen": list(_unseen(audit)),
    }


def _parts(audit: Audit, answers: Answers[Audit], by: str, required: Sequence[str]) -> Iterator[Part]:
    yield Sentence(_headline(audit), "bold")
    yield from advice.parts(audit, answers)
    yield _unless_only_storage(sections.lines(audit, answers), audit)
    yield sections.accounts(answers)
    yield _unless_only_storage(sections.groups(audit, by), audit)
    yield from _untagged(audit, required)
    yield sections.disks(audit, answers)
    yield from storage.parts(audit, answers)
    yield sections.workloads(audit, answers)
    yield Section("What it could not see")
    yield from (f"- {sentence}" for sentence in (*audit.gaps, *_unseen(audit)))


def _unless_only_storage(section: Section, audit: Audit) -> Section:
    return replace(section, show_empty=not audit.storage)


def _page(
    audit: Audit, answers: Answers[Audit], by: str, required: list[str], jobs: JobReport, simulated: bool
) -> Page:
    values = {
        "audit": audit,
        "jobs": jobs,
        "simulated": simulated,
        "headline": _headline(audit),
        "method": sections.METHOD,
        "unseen": list(_unseen(audit)),
        "advice": advice.for_page(audit, answers),
        "not_stopped": list(advice.not_stopped(audit)),
        "first_advice": FIRST_ADVICE,
        "no_advice": advice.nothing_to_do(audit),
        "groups": _unless_only_storage(sections.groups_with_total(audit, by), audit),
        "untagged": list(_untagged(audit, required)),
        "accounts": sections.accounts(answers),
        "lines": sections.lines(audit, answers),
        "disks": sections.disks(audit, answers),
        "storage": storage.table(audit, answers),
        "storage_note": storage.NOTE,
        "storage_groups": storage.groups(audit, answers, storage.MOST_ON_A_PAGE),
        "held": sections.workloads(audit, answers),
        "tasks": tasks_section(jobs, answers),
        "problems": problems_of(jobs, answers),
        "pods": pods_section(jobs, answers),
        "heat": _heat_map(audit, answers),
    }
    return Page("audit", values)


def _heat_map(audit: Audit, answers: Answers[Audit]) -> HeatMap:
    strips = []
    for line in sorted(audit.lines, key=lambda line: -(line.cost or 0)):
        if line.percent is not None:
            resource = line.resource
            detail = [resource.id] if resource.name else []
            strips.append(Strip(resource.label, " ".join(detail + answers.cells(resource)), line.hourly_percent))
    return HeatMap(audit.end - WEEK, WEEK // HOUR, strips, left_out=len(audit.lines) - len(strips))


def _untagged(audit: Audit, required: Sequence[str]) -> Iterator[str]:
    for tag in required:
        if (part := audit.lacking(tag)).lines:
            names = some_of([line.resource.label for line in part.ranked()], most=advice.MOST_NAMED)
            yield f"No {tag} tag on {plural(len(part.lines), 'resource')}, {_monthly(part.cost)}: {names}."


def _monthly(cost: float | None) -> str:
    return "an unknown amount a month" if cost is None else f"{whole_dollars(cost)} a month"


def _saving(audit: Audit) -> Range:
    return Range(audit.saving or 0, audit.saving_at_list_price or 0)


def _could_save(audit: Audit) -> str:
    year = f", or {whole_dollars(audit.yearly_saving)} a year," if audit.saving else ""
    if not _saving(audit).is_list_price:
        listed = f"At list prices that is {_monthly(audit.saving_at_list_price)}."
        return f"You could save {_monthly(audit.saving)}{year} after commitments. {listed}"
    unknown = "" if audit.knows_commitments else " It is unknown whether commitments cover those hours."
    return f"You could save {_monthly(audit.saving)}{year} at list prices.{unknown}"


def _findings(audit: Audit) -> Iterator[str]:
    """With nothing measured, "$0" would read as if there were nothing to save."""
    if audit.saving_at_list_price or not audit.probably_idle:
        yield _could_save(audit)
    else:
        yield "No saving is measured yet."
    if audit.probably_idle:
        more = "Apart from that, hours" if audit.saving_at_list_price else "Hours"
        cost = _monthly(audit.probably_idle)
        yield f"{more} that cost {cost} at list prices are probably idle, by EC2's own metrics."


def _headline(audit: Audit) -> str:
    if audit.storage and not audit.lines:
        return " ".join([*storage.headline(audit), "No running GPU resource was found."])
    unpriced = sum(line.cost is None for line in audit.lines)
    used = "" if audit.percent is None else f", at {audit.percent:.0f}% GPU use"
    sentences = [
        *_findings(audit),
        f"The cost of {plural(len(audit.lines), 'GPU resource')} is {_monthly(audit.cost)}{used}.",
    ]
    if audit.unmeasured_cost:
        sentences.append(f"{whole_dollars(audit.unmeasured_cost)} of that is for resources without GPU metrics.")
    if audit.probably_in_use:
        sentences.append(f"Unmeasured hours that are probably in use cost {_monthly(audit.probably_in_use)}.")
    if brand_new := [line for line in audit.lines if line.is_brand_new and line.resource.hourly]:
        if_left_on = _monthly(MONTH_HOURS * sum(line.resource.hourly or 0 for line in brand_new))
        counted = f"{plural(len(brand_new), 'resource')} with under a day of history"
        sentences.append(f"That has only the hours so far of {counted}, which would cost {if_left_on} if left on.")
    if unpriced:
        sentences.append(f"No price is known for {plural(unpriced, 'resource')}.")
    return " ".join([*sentences, *storage.headline(audit)])


def _unseen(audit: Audit) -> Iterator[str]:
    """Yields what the audit could not see, besides what was refused."""
    lines = audit.lines
    named = {
        "The price of": [f"{line.resource.label} ({line.hours:,.1f} hours)" for line in lines if line.cost is None],
        "The GPU use of": [line.resource.label for line in lines if line.percent is None and line.hours],
        "A whole week of history for": [line.resource.label for line in lines if line.has_short_history],
        "The past instance counts of": [line.resource.label for line in lines if line.is_assumed],
        "The price of this storage:": [line.resource.label for line in audit.storage if line.cost is None],
        "The cost of endpoints that were deleted in the last two weeks:": audit.deleted_endpoints,
    }
    for what, names in named.items():
        if names:
            yield f"{what} {some_of(names, most=advice.MOST_NAMED)}."
    yield from audit.unseen_storage
    yield from audit.commitment_notes
    yield from _NEVER_SEEN
