"""`audit`: reading each account and region, and the terminal's view of the result."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.core.money.audit import Audit, Line
from gpu_warden.core.money.commitments import LIST_PRICE
from gpu_warden.core.units import DAY, plural
from gpu_warden.operations.audit.auditor import Auditor
from gpu_warden.operations.jobs import JobReport, report_jobs

from ..accounts.connect import local_settings, stack_in
from ..accounts.destinations import Location, is_one_place
from ..accounts.targets import Answers, each_account
from ..input.options import Formats, Selection
from ..render import render
from ..render.columns import whole_dollars
from ..render.progress import Progress
from ..render.report import Part, Report, Section, Sentence, record
from . import audit_page as page
from . import audit_sections as sections

JOBS_SPAN = 30 * DAY


class AuditOptions(NamedTuple):
    by: str
    required: Sequence[str]
    formats: Formats


def show_audit(selection: Selection, role: str | None, wanted: AuditOptions) -> int:
    by, _, formats = wanted
    answers = _read(selection, role, with_jobs=bool(formats.html))
    audits = answers.map(lambda answer: answer[0])
    audit = Audit.combined(list(audits.by_location.values()), answers.failures)
    required = list(dict.fromkeys(tag.strip().lower() for tag in ",".join(wanted.required).split(",")))
    could_read = audit.lines or audit.disks or audit.workloads or not audit.gaps
    report = Report(
        parts=_parts(audit, audits, by, required) if could_read else (),
        data=_data(audit, audits, by, required),
        sheet=sections.sheet(audit, by),
        page=lambda: page.audit_page(audit, answers, by=by, required=required, simulated=selection.demo),
    )
    render(report, formats)
    return answers.finish(audit.gaps)


def _read(selection: Selection, role: str | None, *, with_jobs: bool) -> Answers[tuple[Audit, JobReport]]:
    def read(account: Account, location: Location, progress: Progress) -> tuple[Audit, JobReport]:
        stack = stack_in(account, by_environment=is_one_place(selection) and not role)
        auditor = Auditor(account, progress.advance, account_id=location.account, stack=stack)
        audit = auditor.everything()
        return audit, report_jobs(auditor, auditor.end - JOBS_SPAN) if with_jobs else JobReport([], [])

    return each_account(selection, local_settings(selection.config), read, role=role, with_jobs=with_jobs)


def _data(audit: Audit, answers: Answers[Audit], by: str, required: Sequence[str]) -> dict[str, object]:
    return record(sections.SUMS, audit) | {
        "end": audit.end,
        "basis": LIST_PRICE,
        "resources": sections.lines(audit, answers),
        "groups": sections.groups(audit, by),
        "missing_tags": {tag: [line.resource.id for line in audit.lacking(tag).lines] for tag in required},
        "stopped_disks": sections.disks(audit, answers),
        "workloads": sections.workloads(audit, answers),
        "unread": audit.gaps,
        "unseen": list(page.unseen(audit)),
    }


def _parts(audit: Audit, answers: Answers[Audit], by: str, required: Sequence[str]) -> Iterator[Part]:
    yield Sentence(page.headline(audit), "bold")
    yield sections.lines(audit, answers)
    advised = [line for line in audit.ranked() if line.remedy.action]
    yield Section("What to do" if advised else _no_remedy(audit))
    for line in advised:
        yield from _remedy(line, where=", ".join(filter(None, answers.cells(line.resource))) or line.resource.region)
    yield sections.accounts(answers)
    yield sections.groups(audit, by)
    for tag in required:
        if (part := audit.lacking(tag)).lines:
            names = ", ".join(line.resource.label for line in part.lines)
            yield f"No {tag} tag on {plural(len(part.lines), 'resource')}, {whole_dollars(part.cost)} a month: {names}."
    yield sections.disks(audit, answers)
    yield sections.workloads(audit, answers)
    yield Section("What it could not see")
    yield from (f"- {sentence}" for sentence in (*audit.gaps, *page.unseen(audit)))


def _remedy(line: Line, where: str) -> Iterator[Part]:
    resource = line.resource
    remedy = line.remedy
    saving = "" if remedy.monthly is None else f", could save {whole_dollars(remedy.monthly)} a month"
    yield Sentence(f"{resource.label} ({resource.id}, {where}): {remedy.pattern}{saving}", "yellow")
    yield f"  {page.evidence(line)}"
    yield f"  {remedy.action}"


def _no_remedy(audit: Audit) -> str:
    has_findings = any(held.findings for held in audit.workloads)
    return "Only the Kubernetes workloads below have findings." if has_findings else "There is nothing to change."
