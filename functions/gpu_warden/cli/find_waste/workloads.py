"""`workloads` shows who holds and who uses the GPUs of a cluster from a kubeconfig, or of the demo."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from botocore.exceptions import NoRegionError

from gpu_warden.aws.account import Account
from gpu_warden.core.finding import Finding
from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.money.commitments import LIST_PRICE
from gpu_warden.core.money.list_prices import FALLBACK_DATE, FALLBACK_REGION
from gpu_warden.core.parsing import Unreadable, suggest, validating
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings.clusters import Cluster, parse_prometheus, workspace_of
from gpu_warden.core.tags import is_silenced
from gpu_warden.core.units import plural, some_of
from gpu_warden.demo.cluster import demo_scan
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
from gpu_warden.kinds.workload.model.facts import Broken, ClusterState, Quota

from ..accounts.connect import local_settings, session
from ..input.options import Formats, Place
from ..render import render
from ..render.columns import FINDING, group_name, money, tenths
from ..render.output import warn
from ..render.progress import Progress
from ..render.report import Column, Part, Report, Section, Sentence, records, within
from .jobs import TASKS, paragraph_parts

MOST_ROWS = 30
_BUILT_IN_PRICES = (
    f"Prices are from a short built-in list: on demand, in {FALLBACK_REGION}, on {FALLBACK_DATE}. "
    "With --profile or --region they come from AWS, Spot included."
)
_NO_READINGS = "Without --prometheus URL there are no GPU readings, so every verdict is unknown."


class Source(NamedTuple):
    place: Place
    kubeconfig: Path | None
    context: str | None
    prometheus: str | None
    config: Path | None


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
    scan, source_notes = _read_cluster(source)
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


def _read_cluster(source: Source) -> tuple[ClusterScan, list[str]]:
    """The scan, and what a reader should know about it. AWS is called only if an option or a setting asks for it."""
    settings = local_settings(source.config)
    if source.place.demo:
        if source.kubeconfig or source.context or source.prometheus:
            raise Unreadable("--demo has its own cluster, so it takes no --kubeconfig, --context or --prometheus.")
        return demo_scan(settings), ["This cluster is simulated."]
    if not find_spec("lightkube"):
        raise Refused("Reading a cluster needs the kubernetes extra: install gpu-warden[kubernetes].")
    from gpu_warden.kinds.workload.cluster_api.kubeconfig import from_kubeconfig
    from gpu_warden.kinds.workload.read_cluster import scan_cluster

    with validating("--prometheus"):
        address = "" if source.prometheus is None else parse_prometheus(source.prometheus)
    name, api = from_kubeconfig(source.kubeconfig, source.context)
    in_settings = (cluster for cluster in settings.cluster if cluster.name.lower() == name.lower())
    cluster = next(in_settings, Cluster.model_construct(name=name))
    cluster = cluster.model_copy(update={"prometheus": address or cluster.prometheus})
    account = None
    if source.place.profile or source.place.region or workspace_of(cluster.prometheus):
        account = Account(settings, session(source.place))
        if not account.clients.region:
            raise NoRegionError
    try:
        with api, Progress("Reading the cluster", may_prompt=True):
            scan = scan_cluster(api, cluster, settings, account)
    except Broken as broken:
        raise Refused(f"The cluster {name} cannot be read. {broken}") from None
    if account:
        return scan, []
    return scan, [_BUILT_IN_PRICES] if cluster.prometheus else [_NO_READINGS, _BUILT_IN_PRICES]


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
