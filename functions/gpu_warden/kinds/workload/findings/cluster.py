"""What is remembered and said about a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from gpu_warden.core.decision import Decision
from gpu_warden.core.finding import Finding
from gpu_warden.core.observation import Observation
from gpu_warden.core.tags import is_silenced
from gpu_warden.core.units import MINUTE, plural, some_of
from gpu_warden.core.verdict import Verdict

from ..model.facts import BROKEN_LINK, NO_SUCH_CLUSTER, ClusterState, Link, Pod
from ..readings.rules.activity import is_shared
from .capacity import empty_node, group_of, spare_gpus, unknown_nodes, useless_quotas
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
