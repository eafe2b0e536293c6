"""What is remembered and said about a cluster: its health, who holds its GPUs, spare nodes and useless quotas."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from gpu_warden.core.decision import Decision
from gpu_warden.core.finding import Finding
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.observation import Observation
from gpu_warden.core.tags import is_silenced, value_of
from gpu_warden.core.units import MINUTE, plural, some_of
from gpu_warden.core.verdict import Verdict

from ..model.facts import BROKEN_LINK, NO_SUCH_CLUSTER, ClusterState, Link, Node, Pod, Quota
from ..readings.rules.activity import is_shared
from .workloads import Workload, daily_cost

OVERDUE = 20 * MINUTE  # since the last scan of a cluster
PATIENCE = 15 * MINUTE  # with a link that fails, and with a new pod that has no readings
EMPTY_FOR = 30 * MINUTE  # longer than any autoscaler waits by default
UNREAD_FIX = (
    "Check that dcgm-exporter, or the CloudWatch agent, runs on their nodes. "
    "In Prometheus, its Hostname label must be the node's name. Check the address and prometheus_labels too."
)
_UNREAD = ("unread", "no readings")  # the keys for some GPUs, and for all


@dataclass(frozen=True)
class ClusterHealth:
    tried_at: datetime | None = None
    read_at: datetime | None = None
    remembered_until: datetime | None = None  # how far pods that have gone are read
    problems: tuple[tuple[str, str, str], ...] = ()  # the link, the reason and the advice of each
    failing_since: datetime | None = None
    empty_since: Mapping[str, datetime] = field(default_factory=dict)  # by node
    summary: str = ""
    unread: str = ""  # which GPUs lack readings
    is_deleted: bool = False

    def is_current(self, now: datetime) -> bool:
        return self.read_at is not None and now - self.read_at <= OVERDUE


@dataclass(frozen=True)
class ClusterScan:
    """A cluster as it has just been read, and the workloads that hold its GPUs."""

    cluster: ClusterState
    workloads: Sequence[Workload]
    last_read: datetime | None = None  # before this scan


ScanResult = ClusterScan | Finding  # the finding says why it could not be read


@dataclass(frozen=True, kw_only=True)
class ClusterObservation(Observation[ClusterHealth]):
    scan: ScanResult | None  # None: it is no longer in the settings


def decide_cluster(observation: ClusterObservation) -> Decision[ClusterHealth]:
    decision = replace(Decision.about(observation), verdict=Verdict.REPORT_ONLY)
    scan = observation.scan
    if scan is None:
        return replace(decision, state=ClusterHealth()).because("It is no longer in the settings.")
    if isinstance(scan, Finding):
        return _with_problems(decision, [scan]).keep_all_findings_open().keep(Verdict.UNKNOWN, scan.reason)
    cluster = scan.cluster
    empty = [spare for spare in spare_gpus(cluster) if spare.kept_by]
    since = {spare.node.name: decision.state.empty_since.get(spare.node.name, cluster.at) for spare in empty}
    findings = [empty_node(spare) for spare in empty if cluster.at - since[spare.node.name] >= EMPTY_FOR]
    findings += [*unknown_nodes(cluster), *useless_quotas(cluster.quotas)]
    broken = {problem.about for problem in cluster.problems}
    if Link.READINGS in broken:
        decision = decision.keep_finding_open(*_UNREAD)
    else:
        unread = unread_gpus(scan)
        findings += filter(None, [unread])
        decision = decision.with_state(unread=unread.reason if unread else "")
    if broken.isdisjoint({Link.READINGS, Link.PAST_PODS}):
        decision = decision.with_state(remembered_until=cluster.at)
    decision = decision.with_state(read_at=cluster.at, empty_since=since, summary=summary_of(scan))
    return _with_problems(decision.with_findings(*findings), cluster.problems).because(decision.state.summary)


def summary_of(scan: ClusterScan) -> str:
    whole = group_of("", scan.workloads)
    gpus = sum(node.gpus for node in scan.cluster.nodes.values())
    cost = daily_cost(whole.hourly)
    if whole.hourly and whole.unpriced_gpus:
        cost += f", without {plural(whole.unpriced_gpus, 'GPU')} of unknown price"
    requested = f"{whole.gpus:,} of {plural(gpus, 'GPU')} requested, by {plural(whole.workloads, 'workload')}"
    count = sum(switch.is_off for switch in scan.cluster.switches.values() if switch.note)
    parked = f" Parked: {plural(count, 'workload')}." if count else ""
    if whole.used_gpus is None:
        return f"{requested}: {cost}.{parked}"
    used = f"Of {plural(whole.measured_gpus, 'GPU')} with readings, {whole.used_gpus:,.1f} were in use on average."
    return f"{requested}: {cost}. {used} Idle workloads hold {plural(whole.idle_gpus, 'GPU')}.{parked}"


def _with_problems(decision: Decision[ClusterHealth], problems: Sequence[Finding]) -> Decision[ClusterHealth]:
    since = (decision.state.failing_since or decision.now) if problems else None
    decision = decision.with_state(
        tried_at=decision.now,
        problems=tuple((problem.about, problem.reason, problem.advice) for problem in problems),
        failing_since=since,
        is_deleted=any(problem.code == NO_SUCH_CLUSTER for problem in problems),
    )
    if since and decision.now - since >= PATIENCE:
        last = f" When it was last read: {decision.state.summary}" if decision.state.summary else ""
        for problem in problems:
            decision = decision.with_findings(replace(problem, code=BROKEN_LINK, reason=problem.reason + last))
    return decision


def unread_gpus(scan: ClusterScan) -> Finding | None:
    """One finding for them all, since one broken exporter hides many."""
    cluster = scan.cluster

    def should_report(pod: Pod) -> bool:
        is_settled = pod.started is not None and cluster.at - pod.started >= PATIENCE
        return is_settled and not (pod.waits_for or is_shared(pod, cluster))

    unknown = [
        workload
        for workload in scan.workloads
        if workload.activity.verdict is Verdict.UNKNOWN and not is_silenced(workload.resource.tags)
        if all(map(should_report, workload.pods)) and not workload.activity.may_have_callers
    ]
    if not unknown:
        return None
    group = group_of("", unknown)
    cost = daily_cost(group.hourly)
    names = some_of([workload.resource.name for workload in unknown])
    for_some, for_all = _UNREAD
    has_any = any(readings.gpu.points for readings in cluster.readings.values())
    return Finding(
        code=for_some if has_any else for_all,
        headline="has GPUs whose use is unknown" if has_any else "has no GPU readings at all",
        reason=f"Readings are missing for {plural(group.gpus, 'GPU')}, {cost}: {names}.",
        advice=UNREAD_FIX,
    )


@dataclass(frozen=True, kw_only=True)
class Group:
    name: str
    workloads: int
    gpus: int
    measured_gpus: int
    used_gpus: float | None  # of the measured ones
    idle_gpus: int
    hourly: float | None  # of those with a price
    unpriced_gpus: int


@dataclass(frozen=True, kw_only=True)
class Spare:
    """The GPUs of one node that no pod asked for."""

    node: Node
    gpus: int
    hourly: float | None
    kept_by: str  # empty unless none of its GPUs is asked for or at work, and nobody has silenced it


def group_of(name: str, workloads: Sequence[Workload]) -> Group:
    measured = [workload for workload in workloads if workload.used_gpus is not None]
    prices = [workload.resource.hourly for workload in workloads if workload.resource.hourly is not None]
    return Group(
        name=name,
        workloads=len(workloads),
        gpus=sum(workload.gpus for workload in workloads),
        measured_gpus=sum(workload.gpus for workload in measured),
        used_gpus=total(workload.used_gpus for workload in measured) if measured else None,
        idle_gpus=sum(workload.gpus for workload in workloads if workload.activity.verdict is Verdict.IDLE),
        hourly=sum(prices) if prices or not workloads else None,
        unpriced_gpus=sum(workload.gpus for workload in workloads if workload.resource.hourly is None),
    )


def groups_by(label: str, workloads: Iterable[Workload]) -> list[Group]:
    """The most expensive come first."""
    members = defaultdict(list)
    for workload in workloads:
        members[value_of(workload.resource.tags, label)].append(workload)
    groups = (group_of(name, some) for name, some in members.items())
    return sorted(groups, key=lambda group: (-(group.hourly or 0), group.name))


def spare_gpus(cluster: ClusterState) -> list[Spare]:
    """The most expensive come first."""
    found = []
    for node in cluster.nodes.values():
        held = sum(pod.gpus for pod in cluster.by_node[node.name])
        if held < node.gpus and not _has_claims(node, cluster):
            hourly = cluster.hourly_of(node.name, cluster.unrequested_cards(node))
            is_wanted = held or node.is_silenced or node.name in cluster.busy_nodes
            kept_by = "" if is_wanted else _what_keeps(node, cluster)
            found.append(Spare(node=node, gpus=node.gpus - held, hourly=hourly, kept_by=kept_by))
    return sorted(found, key=lambda spare: (-(spare.hourly or 0), spare.node.name))


def empty_node(spare: Spare) -> Finding:
    cost = daily_cost(spare.hourly)
    return Finding(
        code="empty",
        about=spare.node.name,
        headline="has an empty GPU node",
        reason=f"No pod asks for the {plural(spare.gpus, 'GPU')} of {spare.node.name}: {cost}. {spare.kept_by}",
        advice="Remove the node, or label it gpu-warden=off if it is meant to stay.",
        hourly=spare.hourly,
    )


def unknown_nodes(cluster: ClusterState) -> Iterator[Finding]:
    """One finding for all those whose GPUs may be claimed through Dynamic Resource Allocation."""
    claimed = (node for node in cluster.nodes.values() if _has_claims(node, cluster) and not node.is_silenced)
    if cards := {node.name: count for node in claimed if (count := cluster.unrequested_cards(node))}:
        cost = daily_cost(total(cluster.hourly_of(name, count) for name, count in cards.items()))
        yield Finding(
            code="claimed",
            headline="has GPU nodes whose use is unknown",
            reason=f"Pods claim devices through Dynamic Resource Allocation on {some_of(sorted(cards))}: {cost}.",
            advice="Only requests for nvidia.com/gpu are measured. To hide this, label the node gpu-warden=off.",
        )


def useless_quotas(quotas: Sequence[Quota]) -> Iterator[Finding]:
    bound = {(quota.namespace, quota.key.removeprefix("requests.")) for quota in quotas if quota.binds}
    for quota in quotas:
        resource = quota.key.removeprefix("limits.")
        if not quota.binds and (quota.namespace, resource) not in bound:
            yield Finding(
                code="quota",
                about=f"{quota.namespace}/{quota.name}",
                headline="has a GPU quota that has no effect",
                reason=f"The quota {quota.namespace}/{quota.name} sets {quota.key}, which Kubernetes ignores.",
                advice=f"Set requests.{resource} instead.",
            )


def _has_claims(node: Node, cluster: ClusterState) -> bool:
    return any(pod.has_claim for pod in cluster.by_node[node.name])


def _what_keeps(node: Node, cluster: ClusterState) -> str:
    others = [pod for pod in cluster.by_node[node.name] if not pod.goes_with_node]
    blockers = [f"the node {node.blocks_removal}"] if node.blocks_removal else []
    blockers += [f"the pod {pod.name} {pod.blocks_removal}" for pod in others if pod.blocks_removal]
    if blockers:
        return f"It stays because {some_of(blockers)}."
    running = f"Only pods that can be moved run there: {some_of([str(pod.name) for pod in others])}. " if others else ""
    return f"{running}No pod blocks its removal, so check its node group's minimum size, and that an autoscaler runs."
