"""`jobs`: cost first, then billed against useful hours, then durations, then GPU use in the long runs."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpu_warden.core.formatting import plural
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.tags import value_of
from gpu_warden.kinds.job.rules.pods import Workload
from gpu_warden.kinds.job.rules.summary import Summary
from gpu_warden.operations.audit import Auditor
from gpu_warden.operations.job_report import JobReport, report_jobs
from gpu_warden.operations.requests import Refused

from .connect import account, local_settings, start_of
from .options import Place
from .output import heading, money, number, print_json, say, table

MOST_ROWS = 12


def show_jobs(place: Place, config: Path | None, since: str, by: str | None, as_json: bool) -> None:
    with account(place, local_settings(config), with_jobs=True) as aws:
        auditor = Auditor(aws)
        report = report_jobs(auditor, start_of(since, aws.settings.timezone))
    if as_json:
        data: dict[str, Any] = {
            "tasks": [_data(task) for task in report.most_expensive_first],
            "pods": [asdict(one) | {"dollars": one.dollars} for one in report.workloads],
            "unread": auditor.gaps,
        }
        if by:
            data["groups"] = _groups(report, by)
        print_json(data)
    elif report.tasks or report.workloads:
        _print(report, by)
    elif not auditor.gaps:
        say("No GPU job or pod ran in that time.")
    if auditor.gaps:
        raise Refused("\n".join(auditor.gaps))


def _print(report: JobReport, by: str | None) -> None:
    if by:
        heading(f"Cost by {by}")
        rows = ((one["name"] or "(untagged)", one["tasks"], money(one["dollars"])) for one in _groups(report, by))
        table([by, ">Tasks", ">Cost"], rows)
    if report.tasks:
        heading("Tasks, most expensive first")
        columns = ["Task", "Service", ">Cost", ">Runs", ">GPU-hours billed", ">Useful", ">p50", ">p95", ">Longest"]
        table(
            [*columns, ">GPU use in long runs"],
            map(task_row, report.most_expensive_first[:MOST_ROWS]),
            optional=[">Runs", ">Longest", "Service"],
        )
    if rest := report.most_expensive_first[MOST_ROWS:]:
        say(f"And {plural(len(rest), 'more task')} at {money(total(one.dollars for one in rest))}; --json lists all.")
    if report.workloads:
        heading("GPU pods")
        table(
            ["Cluster", "Namespace", "Workload", ">GPU-hours", ">GPU use", ">Cost", ">Idle GPUs"],
            map(pod_row, report.workloads),
        )
    heading("Findings" if report.findings else "No findings")
    for task, problem in report.findings:
        say(f"{task.resource.label} ({task.service}) {problem.headline}.", "yellow")
        say(f"  {problem.reason}")
        say(f"  {problem.advice}")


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


def _data(task: Summary) -> dict[str, Any]:
    figures = {key: value for key, value in asdict(task).items() if key != "resource"}
    return {"task": task.resource.name, "service": task.service, "type": task.resource.type} | figures
