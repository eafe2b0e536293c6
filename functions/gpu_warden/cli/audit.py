"""`audit`: reading each account and region, and the terminal's view of the result."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from gpu_warden.aws.account import Account
from gpu_warden.core.formatting import plural
from gpu_warden.core.money.arithmetic import TARGET_PERCENT
from gpu_warden.core.money.audit import Audit, Line
from gpu_warden.core.units import DAY
from gpu_warden.operations.audit import Auditor
from gpu_warden.operations.job_report import JobReport, report_jobs
from gpu_warden.operations.requests import Refused

from . import audit_data, page
from .connect import local_settings
from .destinations import Location, names_targets
from .options import Selection
from .output import heading, money, number, print_json, say, table, warn
from .targets import Answers, each_account

JOBS_SPAN = 30 * DAY


class Wanted(NamedTuple):
    by: str
    required: Sequence[str]
    as_json: bool
    as_csv: bool
    html: Path | None


def show_audit(selection: Selection, role: str | None, wanted: Wanted) -> int:
    if wanted.as_json and wanted.as_csv:
        raise Refused("--json and --csv both print, so give only one.")
    answers = _read(selection, role, with_jobs=bool(wanted.html))
    parts = [audit for audit, _ in answers.by_location.values()]
    audit = Audit(
        end=parts[0].end,
        lines=[line for part in parts for line in part.lines],
        disks=[disk for part in parts for disk in part.disks],
        gaps=[*answers.failures, *(gap for part in parts for gap in part.gaps)],
    )
    required = list(dict.fromkeys(tag.strip().lower() for tag in ",".join([wanted.by, *wanted.required]).split(",")))
    if wanted.html:
        jobs = JobReport.together([jobs for _, jobs in answers.by_location.values()])
        html = page.render(audit, jobs, answers, by=wanted.by, required=required, simulated=selection.demo)
        wanted.html.write_text(html, encoding="utf-8")
        warn(f"Wrote {wanted.html}")
    if wanted.as_json:
        print_json(audit_data.as_json(audit, wanted.by, required))
    elif wanted.as_csv:
        has_accounts = bool(role) or names_targets(selection) or len(selection.profiles) > 1
        audit_data.print_csv(audit, wanted.by, with_account=has_accounts)
    elif not wanted.html and (audit.lines or audit.disks or not audit.gaps):
        _print(audit, answers, wanted.by, required)
    return answers.finish(audit.gaps)


def _read(selection: Selection, role: str | None, *, with_jobs: bool) -> Answers[tuple[Audit, JobReport]]:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal)
    task = bar.add_task("Reading", total=0)
    counting = Lock()

    def advance(done: int, found: int) -> None:
        with counting:
            bar.update(task, advance=done, total=(bar.tasks[0].total or 0) + found, refresh=True)

    def read(account: Account, location: Location) -> tuple[Audit, JobReport]:
        auditor = Auditor(account, advance, account_id=location.account)
        audit = auditor.everything()
        return audit, report_jobs(auditor, auditor.end - JOBS_SPAN) if with_jobs else JobReport([], [])

    with bar:
        return each_account(selection, local_settings(selection.config), read, role=role, with_jobs=with_jobs)


def _print(audit: Audit, answers: Answers[Any], by: str, required: Sequence[str]) -> None:
    say(page.headline(audit), "bold")
    heading("The last seven days, in dollars a month")
    columns = ["Resource", "Type", ">An hour", ">Mean", ">p95", ">Peak GB", ">Effective GPU-hour", ">Cost"]
    table(
        [*answers.columns(), *columns, f">Waste against {TARGET_PERCENT}%"],
        ([*answers.cells(line.resource), *page.line_row(line)] for line in audit.ranked()),
        optional=[*answers.optional_columns(), ">Peak GB", ">p95", ">An hour", "Type"],
    )
    heading("Remedies, one for each resource")
    say(page.SAVING_AND_WASTE, "dim")
    for line in (line for line in audit.ranked() if line.remedy.action):
        _print_remedy(line, where=", ".join(filter(None, answers.cells(line.resource))) or line.region)
    if answers.is_many:
        heading("By account")
        table([*answers.columns(), ">Resources", ">Cost", ">Waste", ">Remedies would save"], page.account_rows(answers))
    heading(f"By {by}")
    rows = (
        (name or "(untagged)", len(one.lines), money(one.cost, places=0), number(one.percent, "%"))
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
        table([*answers.columns(), "Host", "Id", "Stopped", ">GB", ">A month"], disks)


def _print_remedy(line: Line, where: str) -> None:
    resource = line.resource
    remedy = line.remedy
    saving = "" if remedy.monthly is None else f", {money(remedy.monthly, places=0)} a month"
    say(f"{resource.label} ({resource.id}, {where}): {remedy.pattern}{saving}", "yellow")
    say(f"  {page.evidence(line)}")
    say(f"  {remedy.action}")
