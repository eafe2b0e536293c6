"""`jobs`: cost first, then billed against useful hours, then durations, then GPU use in the long runs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from gpu_warden.aws.account import Account
from gpu_warden.core.formatting import plural
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.tags import value_of
from gpu_warden.kinds.job.rules.pods import Workload
from gpu_warden.kinds.job.rules.problem import Paragraph, paragraphs
from gpu_warden.kinds.job.rules.summary import Summary
from gpu_warden.operations.audit.auditor import Auditor
from gpu_warden.operations.job_report import JobReport, report_jobs

from .connect import local_settings, stack_in
from .destinations import Location, is_one_place
from .options import Selection
from .output import UNTAGGED, heading, money, number, print_json, say, table
from .progress import Progress
from .targets import Answers, each_account
from .times import start_of

MOST_ROWS = 12


def show_jobs(selection: Selection, since: str, by: str | None, as_json: bool) -> int:
    def read(account: Account, location: Location, progress: Progress) -> tuple[JobReport, list[str]]:
        stack = stack_in(account, by_environment=is_one_place(selection))
        auditor = Auditor(account, progress.advance, account_id=location.account, stack=stack)
        return report_jobs(auditor, start_of(since, account.settings.timezone)), auditor.gaps

    answers = each_account(selection, local_settings(selection.config), read, with_jobs=True)
    report = JobReport.combined([report for report, _ in answers.by_location.values()])
    gaps = [gap for _, gaps in answers.by_location.values() for gap in gaps]
    if as_json:
        data: dict[str, Any] = {
            "tasks": [task_data(task) for task in report.most_expensive_first],
            "pods": [asdict(one) | {"dollars": one.dollars} for one in report.workloads],
            "unread": [*answers.failures, *gaps],
        }
        if by:
            data["groups"] = _groups(report, by)
        print_json(data)
    elif report.tasks or report.workloads:
        _print(report, by, answers)
    elif not (gaps or answers.failures):
        say("No GPU job or pod ran in that time.")
    return answers.finish(gaps)


def _print(report: JobReport, by: str | None, answers: Answers[Any]) -> None:
    if by:
        heading(f"Cost by {by}")
        rows = ((one["name"] or UNTAGGED, one["tasks"], money(one["dollars"])) for one in _groups(report, by))
        table([by, ">Tasks", ">Cost"], rows)
    if report.tasks:
        heading("Tasks, most expensive first")
        columns = [
            "Task",
            "Service",
            ">Cost",
            ">Runs",
            ">GPU-hours billed",
            ">GPU-hours useful",
            ">Median time",
            ">p95 time",
            ">Longest",
        ]
        table(
            [*answers.columns(), *columns, ">GPU use in long runs"],
            ([*answers.cells(task.resource), *task_row(task)] for task in report.most_expensive_first[:MOST_ROWS]),
            optional=[*answers.optional_columns(), ">Runs", ">Longest", "Service"],
        )
    if rest := report.most_expensive_first[MOST_ROWS:]:
        say(f"And {plural(len(rest), 'more task')} at {money(total(one.dollars for one in rest))}; --json lists all.")
    if report.workloads:
        heading("GPU pods")
        table(
            [*answers.columns(), "Cluster", "Namespace", "Workload", ">GPU-hours", ">GPU use", ">Cost", ">Idle GPUs"],
            ([*answers.cells(one), *pod_row(one)] for one in report.workloads),
        )
    heading("Findings" if report.findings else "No findings")
    print_paragraphs(problems_of(report, answers))


def problems_of(report: JobReport, answers: Answers[Any]) -> list[Paragraph]:
    def located(task: Summary) -> str:
        where = ", ".join(filter(None, [task.service, task.namespace, *answers.cells(task.resource)]))
        return f"{task.resource.label} ({where})"

    return paragraphs((located(task), problem) for task, problem in report.findings)


def print_paragraphs(found: Iterable[Paragraph]) -> None:
    for paragraph in found:
        say(paragraph.title, "yellow")
        for line in paragraph.lines:
            say(f"  {line}")


def task_row(task: Summary) -> list[str]:
    cost = money(task.dollars)
    if task.dollars and task.unpriced_attempts:
        cost += " or more"
    hours = [number(one, places=1) for one in (task.billed_gpu_hours, task.useful_gpu_hours)]
    minutes = [number(one, "m") for one in (task.p50_minutes, task.p95_minutes, task.max_minutes)]
    return [
        task.resource.label,
        task.service,
        cost,
        str(task.runs),
        *hours,
        *minutes,
        number(task.long_run_percent, "%"),
    ]


def pod_row(one: Workload) -> list[str]:
    return [
        one.cluster,
        one.namespace,
        one.name,
        number(one.gpu_hours, places=1),
        number(one.percent, "%"),
        money(one.dollars),
        str(one.idle_gpus),
    ]


def _groups(report: JobReport, tag: str) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for task in report.most_expensive_first:
        groups[value_of(task.resource.tags, tag)].append(task.dollars)
    most_expensive_first = sorted(groups.items(), key=lambda group: -sum(filter(None, group[1])))
    return [{"name": name, "tasks": len(costs), "dollars": total(costs)} for name, costs in most_expensive_first]


def task_data(task: Summary) -> dict[str, Any]:
    figures = {key: value for key, value in asdict(task).items() if key != "resource"}
    resource = task.resource
    where = {"account": resource.account, "region": resource.region}
    return {"task": resource.name, "service": task.service, "type": resource.type} | figures | where
