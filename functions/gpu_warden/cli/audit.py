"""`audit`: reading each account and region, and the terminal's view of the result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.core.formatting import plural
from gpu_warden.core.money.audit import Audit, Line
from gpu_warden.core.units import DAY
from gpu_warden.operations.audit.auditor import Auditor
from gpu_warden.operations.job_report import JobReport, report_jobs

from . import audit_data
from . import audit_page as page
from .connect import local_settings, stack_in
from .destinations import Location, is_one_place, names_targets
from .options import Formats, Selection
from .output import UNTAGGED, heading, money, number, print_json, say, table
from .progress import Progress
from .targets import Answers, each_account

JOBS_SPAN = 30 * DAY


class AuditOptions(NamedTuple):
    by: str
    required: Sequence[str]
    formats: Formats


def show_audit(selection: Selection, role: str | None, wanted: AuditOptions) -> int:
    formats = wanted.formats
    answers = _read(selection, role, with_jobs=bool(formats.html))
    audit = Audit.combined([audit for audit, _ in answers.by_location.values()], answers.failures)
    required = list(dict.fromkeys(tag.strip().lower() for tag in ",".join(wanted.required).split(",")))
    if formats.html:
        page.write_audit(formats.html, audit, answers, by=wanted.by, required=required, simulated=selection.demo)
    if formats.as_json:
        print_json(audit_data.as_json(audit, wanted.by, required) | {"unseen": list(page.unseen(audit))})
    elif formats.as_csv:
        audit_data.print_as_csv(audit, wanted.by, with_account=_has_accounts(selection, role))
    elif not formats.html and (audit.lines or audit.disks or audit.workloads or not audit.gaps):
        _print(audit, answers, wanted.by, required)
    return answers.finish(audit.gaps)


def _has_accounts(selection: Selection, role: str | None) -> bool:
    return bool(role) or names_targets(selection) or len(selection.profiles) > 1


def _read(selection: Selection, role: str | None, *, with_jobs: bool) -> Answers[tuple[Audit, JobReport]]:
    def read(account: Account, location: Location, progress: Progress) -> tuple[Audit, JobReport]:
        stack = stack_in(account, by_environment=is_one_place(selection) and not role)
        auditor = Auditor(account, progress.advance, account_id=location.account, stack=stack)
        audit = auditor.everything()
        return audit, report_jobs(auditor, auditor.end - JOBS_SPAN) if with_jobs else JobReport([], [])

    return each_account(selection, local_settings(selection.config), read, role=role, with_jobs=with_jobs)


def _print(audit: Audit, answers: Answers[Any], by: str, required: Sequence[str]) -> None:
    say(page.headline(audit), "bold")
    heading("The last seven days")
    table(
        [*answers.columns(), "Resource", "Type", *(f">{name}" for name in page.LINE_FIGURES)],
        ([*answers.cells(line.resource), *page.line_row(line)] for line in audit.ranked()),
        optional=[*answers.optional_columns(), ">Peak GB", ">p95", ">Per hour", "Type"],
    )
    say(page.METHOD, "dim")
    advised = [line for line in audit.ranked() if line.remedy.action]
    heading("What to do" if advised else page.no_remedy(audit))
    for line in advised:
        _print_remedy(line, where=", ".join(filter(None, answers.cells(line.resource))) or line.resource.region)
    if answers.is_many:
        heading("By account")
        table([*answers.columns(), *(f">{name}" for name in page.ACCOUNT_FIGURES)], page.account_rows(answers))
    heading(f"By {by}")
    rows = (
        (name or UNTAGGED, len(one.lines), money(one.cost, places=0), number(one.percent, "%"))
        for name, one in audit.by(by).items()
    )
    table([by, ">Resources", ">Cost", ">GPU use"], rows)
    for tag in required:
        if (part := audit.lacking(tag)).lines:
            names = ", ".join(line.resource.label for line in part.lines)
            cost = money(part.cost, places=0)
            say(f"No {tag} tag on {plural(len(part.lines), 'resource')}, {cost} a month: {names}.")
    if audit.disks:
        heading("Disks of GPU hosts stopped for over 30 days")
        disks = ([*answers.cells(one.resource), *page.disks_row(one)] for one in audit.disks)
        table([*answers.columns(), "Host", "Id", "Stopped", ">GB", ">Per month"], disks)
    if audit.workloads:
        heading("Kubernetes workloads")
        held = ([*answers.cells(one.resource), *page.held_row(one)] for one in audit.workloads[: page.MOST_WORKLOADS])
        table([*answers.columns(), "Workload", "Now", *(f">{name}" for name in page.HELD_FIGURES)], held)
        say(page.about_workloads(audit), "dim")
    heading("What it could not see")
    for sentence in (*audit.gaps, *page.unseen(audit)):
        say(f"- {sentence}")


def _print_remedy(line: Line, where: str) -> None:
    resource = line.resource
    remedy = line.remedy
    saving = "" if remedy.monthly is None else f", could save {money(remedy.monthly, places=0)} a month"
    say(f"{resource.label} ({resource.id}, {where}): {remedy.pattern}{saving}", "yellow")
    say(f"  {page.evidence(line)}")
    say(f"  {remedy.action}")
