"""`audit`: reading each region, and the terminal's view of the result."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from gpu_warden.core.formatting import plural
from gpu_warden.core.money.arithmetic import TARGET_PERCENT
from gpu_warden.core.money.audit import Audit, Line
from gpu_warden.core.settings import Settings
from gpu_warden.core.units import DAY
from gpu_warden.operations.audit import Auditor
from gpu_warden.operations.job_report import JobReport, report_jobs
from gpu_warden.operations.requests import Refused

from . import audit_data, page
from .connect import account, local_settings
from .options import Place
from .output import heading, money, number, print_json, say, table, warn

JOBS_SPAN = 30 * DAY


class Wanted(NamedTuple):
    by: str
    required: Sequence[str]
    as_json: bool
    as_csv: bool
    html: Path | None


def show_audit(place: Place, regions: Sequence[str], config: Path | None, wanted: Wanted) -> None:
    if wanted.as_json and wanted.as_csv:
        raise Refused("--json and --csv both print, so give only one.")
    names = [] if place.demo else list(dict.fromkeys(",".join(regions).lower().replace(",", " ").split()))
    places = [place._replace(region=name) for name in names] or [place]
    audit, jobs = _read(places, local_settings(config), with_jobs=bool(wanted.html))
    required = list(dict.fromkeys(tag.strip().lower() for tag in ",".join([wanted.by, *wanted.required]).split(",")))
    if wanted.html:
        wanted.html.write_text(page.render(audit, jobs, wanted.by, required, place.demo), encoding="utf-8")
        warn(f"Wrote {wanted.html}")
    if wanted.as_json:
        print_json(audit_data.as_json(audit, wanted.by, required))
    elif wanted.as_csv:
        audit_data.print_csv(audit, wanted.by)
    elif not wanted.html and (audit.lines or audit.disks or not audit.gaps):
        _print(audit, wanted.by, required)
    if audit.gaps:
        raise Refused("\n".join(audit.gaps))


def _read(places: Sequence[Place], settings: Settings, *, with_jobs: bool) -> tuple[Audit, JobReport]:
    audits = list[Audit]()
    jobs = JobReport([], [])
    console = Console(stderr=True)
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Reading", total=0)

        def advance(done: int, found: int) -> None:
            bar.update(task, advance=done, total=(bar.tasks[0].total or 0) + found, refresh=True)

        for place in places:
            with account(place, settings, with_jobs=with_jobs) as aws:
                auditor = Auditor(aws, advance)
                audits.append(auditor.everything())
                if with_jobs:
                    more = report_jobs(auditor, auditor.end - JOBS_SPAN)
                    jobs = JobReport(jobs.tasks + more.tasks, jobs.workloads + more.workloads)
    lines = [line for one in audits for line in one.lines]
    disks = [disk for one in audits for disk in one.disks]
    gaps = [gap for one in audits for gap in one.gaps]
    return Audit(end=audits[0].end, lines=lines, disks=disks, gaps=gaps), jobs


def _print(audit: Audit, by: str, required: Sequence[str]) -> None:
    say(page.headline(audit), "bold")
    heading("The last seven days, in dollars a month")
    columns = ["Resource", "Type", ">An hour", ">Mean", ">p95", ">Peak GB", ">Effective GPU-hour", ">Cost"]
    table(
        [*columns, f">Waste against {TARGET_PERCENT}%"],
        map(page.line_row, audit.ranked()),
        optional=[">Peak GB", ">p95", ">An hour", "Type"],
    )
    heading("Remedies, one for each resource")
    say(page.SAVING_AND_WASTE, "dim")
    for line in (line for line in audit.ranked() if line.remedy.action):
        _print_remedy(line)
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
        table(["Host", "Id", "Stopped", ">GB", ">A month"], map(page.disks_row, audit.disks))


def _print_remedy(line: Line) -> None:
    resource = line.resource
    remedy = line.remedy
    saving = "" if remedy.monthly is None else f", {money(remedy.monthly, places=0)} a month"
    say(f"{resource.label} ({resource.id}, {line.region}): {remedy.pattern}{saving}", "yellow")
    say(f"  {page.evidence(line)}")
    say(f"  {remedy.action}")
