"""`workloads`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gpu_warden.core.finding import Finding
from gpu_warden.core.formatting import plural, some_of
from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.money.commitments import LIST_PRICE
from gpu_warden.core.parsing import suggest
from gpu_warden.core.tags import is_silenced
from gpu_warden.kinds.job.rules.findings import RECENT
from gpu_warden.kinds.job.rules.problem import MOST_DETAILED, paragraphs
from gpu_warden.kinds.job.rules.sightings import pod_tasks
from gpu_warden.kinds.job.rules.summary import Summary, summarise
from gpu_warden.kinds.workload.rules.capacity import (
    Group,
    Spare,
    empty_node,
    groups_by,
    spare_gpus,
    unknown_nodes,
    useless_quotas,
)
from gpu_warden.kinds.workload.rules.cluster import Look, summary_of, unread_gpus
from gpu_warden.kinds.workload.rules.facts import Snapshot
from gpu_warden.kinds.workload.rules.workloads import Workload

from .jobs import print_paragraphs, task_data
from .output import heading, money, number, print_json, say, table, warn
from .workloads_input import Source, read_cluster

MOST_ROWS = 30


@dataclass(frozen=True, kw_only=True)
class Report:
    look: Look
    by: str
    groups: Sequence[Group]
    spare: Sequence[Spare]
    cluster_findings: Sequence[Finding]
    tasks: Sequence[Summary]
    notes: Sequence[str]


def show_workloads(source: Source, by: str, as_json: bool) -> int:
    look, notes = read_cluster(source)
    snapshot = look.snapshot
    groups = groups_by(by, look.workloads)
    spare = spare_gpus(snapshot)
    tasks = pod_tasks(snapshot.cluster, snapshot.sightings, failed_jobs=snapshot.failed_jobs).values()
    unread = unread_gpus(look) if snapshot.readings else None
    report = Report(
        look=look,
        by=by.strip(),
        groups=groups,
        spare=spare,
        cluster_findings=[
            *(empty_node(one) for one in spare if one.kept_by),
            *unknown_nodes(snapshot),
            *useless_quotas(snapshot.quotas),
            *filter(None, [unread]),
        ],
        tasks=[summarise(task, snapshot.at - RECENT) for task in tasks if not is_silenced(task.resource.tags)],
        notes=[*_notes(snapshot, groups, by), *notes],
    )
    problems = [f"{one.found} {one.fix}" for one in snapshot.problems]
    if as_json:
        print_json(_data(report) | {"unread": problems})
    else:
        _print(report)
    for problem in problems:
        warn(problem)
    return int(bool(problems))


def _notes(snapshot: Snapshot, groups: Sequence[Group], by: str) -> Iterator[str]:
    if [group.name for group in groups] == [""]:
        known = {key for pod in snapshot.holders for key in pod.labels} | {"namespace"}
        yield f'No workload has the label "{by}"{suggest(by, known)}.'
    if waiting := sum(pod.gpus for pod in snapshot.pods if not pod.node):
        yield f"Pods that wait for a node ask for {plural(waiting, 'more GPU')}. They cost nothing yet."
    yield "Each node's list price is split over its GPUs. GPUs used are those requested, times their mean use."


def _print(report: Report) -> None:
    look = report.look
    snapshot = look.snapshot
    say(f"{snapshot.cluster}: {summary_of(look)}", "bold")
    _table(
        "Workloads, most expensive first",
        ["Namespace", "Kind", "Name", ">GPUs", ">GPUs used", ">Per day", "Verdict", "Why"],
        [_workload_row(one) for one in look.workloads],
        optional=["Why"],
    )
    _table(
        f"By {report.by}",
        [report.by, ">Workloads", ">GPUs", ">GPUs used", ">Idle GPUs", ">Per day"],
        [_group_row(one) for one in report.groups],
    )
    _table(
        "GPUs that no pod asked for",
        ["Node", "Type", ">GPUs", ">Per day"],
        [[one.node.name, one.node.type, f"{one.gpus} of {one.node.gpus}", _daily(one.hourly)] for one in report.spare],
    )
    _table(
        "Quotas",
        ["Namespace", "Quota", "Resource", ">Limit", ">Requested"],
        [[one.namespace, one.name, one.key, one.gpus, snapshot.requested_under(one)] for one in snapshot.quotas],
    )
    findings = [(one.resource.name, finding) for one in look.workloads for finding in one.findings]
    findings += ((f"The cluster {snapshot.cluster}", finding) for finding in report.cluster_findings)
    of_tasks = paragraphs(
        (f"{task.resource.label} ({task.namespace})", problem) for task in report.tasks for problem in task.problems
    )
    heading("Findings" if findings or of_tasks else "No findings")
    print_paragraphs(of_tasks)
    _print_findings(findings)
    say()
    for note in report.notes:
        say(note, "dim")


def _table(title: str, columns: list[str], rows: Sequence[Sequence[object]], optional: Sequence[str] = ()) -> None:
    if rows:
        heading(title)
        table(columns, rows[:MOST_ROWS], optional)
    if rest := rows[MOST_ROWS:]:
        say(f"And {len(rest):,} more; --json lists all.")


def _workload_row(one: Workload) -> list[object]:
    used = number(one.used_gpus, places=1)
    return [*one.owner, one.gpus, used, _daily(one.resource.hourly), one.activity.verdict, one.activity.reason]


def _group_row(one: Group) -> list[object]:
    used = number(one.used_gpus, places=1) + (" or more" if 0 < one.measured_gpus < one.gpus else "")
    cost = _daily(one.hourly) + (" or more" if 0 < one.unpriced_gpus < one.gpus else "")
    return [one.name or "(no label)", one.workloads, one.gpus, used, one.idle_gpus, cost]


def _daily(hourly: float | None) -> str:
    return money(times(hourly, 24))


def _print_findings(found: Iterable[tuple[str, Finding]]) -> None:
    """Those with the same problem share a paragraph. The most expensive come first."""
    by_code = defaultdict(list)
    for name, finding in sorted(found, key=lambda pair: -(pair[1].hourly or 0)):
        by_code[finding.code].append((name, finding))
    for alike in by_code.values():
        headline = alike[0][1].headline
        first, *others = dict.fromkeys(name for name, _ in alike)
        subject = f"{len(others) + 1:,} workloads have the same problem: each" if others else first
        say(f"{subject} {headline}.", "yellow")
        for name, finding in alike[:MOST_DETAILED]:
            say(f"  {name}: {finding.reason}" if others else f"  {finding.reason}")
        if rest := alike[MOST_DETAILED:]:
            say(f"  Also {some_of([name for name, _ in rest])}." if others else f"  And {len(rest):,} more like this.")
        for advice in dict.fromkeys(finding.advice for _, finding in alike):
            say(f"  {advice}")


def _data(report: Report) -> dict[str, Any]:
    snapshot = report.look.snapshot
    return {
        "cluster": snapshot.cluster,
        "at": snapshot.at,
        "basis": LIST_PRICE,
        "workloads": [_workload_data(one) for one in report.look.workloads],
        "groups": [asdict(one) for one in report.groups],
        "unrequested": [
            {"node": one.node.name, "type": one.node.type, "gpus": one.gpus, "hourly": one.hourly}
            for one in report.spare
        ],
        "quotas": [
            asdict(one) | {"used": snapshot.requested_under(one), "binds": one.binds} for one in snapshot.quotas
        ],
        "findings": [_finding_data(one) for one in report.cluster_findings],
        "tasks": [task_data(task) for task in report.tasks],
        "notes": report.notes,
    }


def _workload_data(one: Workload) -> dict[str, Any]:
    return one.owner._asdict() | {
        "gpus": one.gpus,
        "verdict": one.activity.verdict,
        "reason": one.activity.reason,
        "used_gpus": one.used_gpus,
        "hourly": one.resource.hourly,
        "pods": [pod.name.name for pod in one.pods],
        "findings": [_finding_data(finding) for finding in one.findings],
    }


def _finding_data(finding: Finding) -> dict[str, Any]:
    return {"headline": finding.headline, "reason": finding.reason, "advice": finding.advice}
