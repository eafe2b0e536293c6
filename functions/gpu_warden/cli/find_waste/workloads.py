"""`workloads`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpu_warden.core.finding import Finding
from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.money.commitments import LIST_PRICE
from gpu_warden.core.parsing import suggest
from gpu_warden.core.tags import is_silenced
from gpu_warden.core.units import plural, some_of
from gpu_warden.kinds.job.rules.findings import RECENT
from gpu_warden.kinds.job.rules.sightings import pod_tasks
from gpu_warden.kinds.job.rules.summary import MOST_DETAILED, Summary, paragraphs, summarise
from gpu_warden.kinds.workload.findings.capacity import (
    Group,
    Spare,
    empty_node,
    groups_by,
    spare_gpus,
    unknown_nodes,
    useless_quotas,
)
from gpu_warden.kinds.workload.findings.cluster import ClusterScan, summary_of, unread_gpus
from gpu_warden.kinds.workload.findings.workloads import Workload
from gpu_warden.kinds.workload.model.facts import ClusterState, Quota

from ..input.options import Formats
from ..render import render
from ..render.columns import FINDING, group_name, money, tenths
from ..render.output import warn
from ..render.report import Column, Part, Report, Section, Sentence, records, within
from .jobs import TASKS, paragraph_parts
from .workloads_input import Source, read_cluster

MOST_ROWS = 30


def _daily(hourly: float | None) -> str:
    return money(times(hourly, 24))


def _used(group: Group) -> str:
    return tenths(group.used_gpus) + (" or more" if 0 < group.measured_gpus < group.gpus else "")


def _cost(group: Group) -> str:
    return _daily(group.hourly) + (" or more" if 0 < group.unpriced_gpus < group.gpus else "")


_WORKLOADS: list[Column[Workload]] = [
    *within("owner", [Column("namespace", "Namespace"), Column("kind", "Kind"), Column("name", "Name")]),
    Column("gpus", "GPUs", str),
    Column("verdict", "Verdict", after="hourly").within("activity"),
    Column("reason", "Why", after="verdict", drop=1).within("activity"),
    Column("used_gpus", "GPUs used", tenths),
    Column("hourly", "Per day", _daily).within("resource"),
    Column("pods", value=lambda workload: [pod.name.name for pod in workload.pods]),
    Column("findings", value=lambda workload: records(FINDING, workload.findings)),
]
_GROUPS: list[Column[Group]] = [
    Column("workloads", "Workloads", str),
    Column("gpus", "GPUs", str),
    Column("measured_gpus"),
    Column("used_gpus", "GPUs used", tenths, text=_used),
    Column("idle_gpus", "Idle GPUs", str),
    Column("hourly", "Per day", _daily, text=_cost),
    Column("unpriced_gpus"),
]
_SPARE: list[Column[Spare]] = [
    Column("node", "Node", value=lambda spare: spare.node.name),
    Column("type", "Type").within("node"),
    Column("gpus", "GPUs", str, text=lambda spare: f"{spare.gpus} of {spare.node.gpus}"),
    Column("hourly", "Per day", _daily),
]


def show_workloads(source: Source, by: str, as_json: bool) -> int:
    scan, source_notes = read_cluster(source)
    cluster = scan.cluster
    groups = groups_by(by, scan.workloads)
    spare = spare_gpus(cluster)
    sections = _sections(scan, by.strip(), groups, spare)
    findings = [*(empty_node(node) for node in spare if node.kept_by), *unknown_nodes(cluster)]
    findings += useless_quotas(cluster.quotas)
    if cluster.readings and (unread := unread_gpus(scan)):
        findings.append(unread)
    seen = pod_tasks(cluster.name, cluster.sightings, failed_jobs=cluster.failed_jobs).values()
    tasks = [summarise(task, cluster.at - RECENT) for task in seen if not is_silenced(task.resource.tags)]
    notes = [*_notes(cluster, groups, by), *source_notes]
    problems = [f"{problem.reason} {problem.advice}" for problem in cluster.problems]
    data = {
        "cluster": cluster.name,
        "at": cluster.at,
        "basis": LIST_PRICE,
        **sections,
        "findings": records(FINDING, findings),
        "tasks": records(TASKS, tasks),
        "notes": notes,
        "unread": problems,
    }
    render(Report(_parts(scan, sections.values(), findings, tasks, notes), data), Formats(as_json))
    for problem in problems:
        warn(problem)
    return int(bool(problems))


def _sections(scan: ClusterScan, by: str, groups: Sequence[Group], spare: Sequence[Spare]) -> dict[str, Section]:
    quotas: list[Column[Quota]] = [
        Column("namespace", "Namespace"),
        Column("name", "Quota"),
        Column("key", "Resource"),
        Column("gpus", "Limit", str),
        Column("used", "Requested", str, scan.cluster.requested_under),
        Column("binds"),
    ]
    return {
        "workloads": Section("Workloads, most expensive first", _WORKLOADS, scan.workloads, most=MOST_ROWS),
        "groups": Section(f"By {by}", [group_name(by, unnamed="(no label)"), *_GROUPS], groups, most=MOST_ROWS),
        "unrequested": Section("GPUs that no pod asked for", _SPARE, spare, most=MOST_ROWS),
        "quotas": Section("Quotas", quotas, scan.cluster.quotas, most=MOST_ROWS),
    }


def _notes(cluster: ClusterState, groups: Sequence[Group], by: str) -> Iterator[str]:
    if [group.name for group in groups] == [""]:
        known = {key for pod in cluster.holders for key in pod.labels} | {"namespace"}
        yield f'No workload has the label "{by}"{suggest(by, known)}.'
    if waiting := sum(pod.gpus for pod in cluster.pods if not pod.node):
        yield f"Pods that wait for a node ask for {plural(waiting, 'more GPU')}. They cost nothing yet."
    yield "Each node's list price is split over its GPUs. GPUs used are those requested, times their mean use."


def _parts(
    scan: ClusterScan, sections: Iterable[Section], of_cluster: list[Finding], tasks: list[Summary], notes: list[str]
) -> Iterator[Part]:
    yield Sentence(f"{scan.cluster.name}: {summary_of(scan)}", "bold")
    for section in sections:
        yield section
        if section.left_out:
            yield f"And {len(section.left_out):,} more; --json lists all."
    findings = [(workload.resource.name, finding) for workload in scan.workloads for finding in workload.findings]
    findings += ((f"The cluster {scan.cluster.name}", finding) for finding in of_cluster)
    of_tasks = paragraphs(
        (f"{task.resource.label} ({task.namespace})", problem) for task in tasks for problem in task.findings
    )
    yield Section("Findings" if findings or of_tasks else "No findings")
    yield from paragraph_parts(of_tasks)
    yield from _finding_parts(findings)
    yield ""
    yield from (Sentence(note, "dim") for note in notes)


def _finding_parts(found: Iterable[tuple[str, Finding]]) -> Iterator[Part]:
    """Those with the same problem share a paragraph. The most expensive come first."""
    by_code = defaultdict(list)
    for name, finding in sorted(found, key=lambda pair: -(pair[1].hourly or 0)):
        by_code[finding.code].append((name, finding))
    for alike in by_code.values():
        headline = alike[0][1].headline
        first, *others = dict.fromkeys(name for name, _ in alike)
        subject = f"{len(others) + 1:,} workloads have the same problem: each" if others else first
        yield Sentence(f"{subject} {headline}.", "yellow")
        for name, finding in alike[:MOST_DETAILED]:
            yield f"  {name}: {finding.reason}" if others else f"  {finding.reason}"
        if rest := alike[MOST_DETAILED:]:
            names = some_of([name for name, _ in rest])
            yield f"  Also {names}." if others else f"  And {len(rest):,} more like this."
        for advice in dict.fromkeys(finding.advice for _, finding in alike):
            yield f"  {advice}"
