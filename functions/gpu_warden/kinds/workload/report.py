"""What clusters add to `status`, `doctor`, the digest, our own cost and the showback."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from importlib.util import find_spec

from gpu_warden.clock import now
from gpu_warden.core.finding import Finding
from gpu_warden.core.money.daily import DailyUsage
from gpu_warden.core.money.ledger import describe_freed
from gpu_warden.core.money.own_cost import monthly_cluster_cost
from gpu_warden.core.settings.clusters import Cluster
from gpu_warden.core.units import HOUR, format_duration
from gpu_warden.engine.capabilities.reporter import FIRST, LOGS, Line, Reporter
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.fan_out import side_by_side

from .cluster_kind import ClusterKind
from .costs.holdings import read_holdings
from .costs.rules.holdings import split_nodes
from .findings.cluster import OVERDUE, UNREAD_FIX, ClusterScan
from .model.facts import CLUSTER, Link, cluster_of, link_finding

PROBE_SECONDS = 120
_NOT_TRIED_FIX = f"If it was just added, wait five minutes. In subnets, the function needs a NAT gateway. {LOGS}"
_WORKS = {
    Link.EKS: "The cluster exists.",
    Link.NETWORK: "Its API server answers.",
    Link.SIGN_IN: "It accepts the token.",
    Link.RBAC: "Its nodes, pods and their owners can be listed.",
    Link.READINGS: "Its GPU metrics can be queried.",
}


class ClusterReporter(Reporter):
    name = "clusters"
    heading = "Kubernetes"

    def gaps(self) -> Iterator[str]:
        """`status` would otherwise seem to say that they have no workloads."""
        states = self.deployment.service(ClusterKind).states() if self.deployment.settings.cluster else {}
        for cluster in self.deployment.settings.cluster:
            if not (cluster.name in states and states[cluster.name].is_current(now())):
                yield f"The cluster {cluster.name} has not been read lately. `gpu-warden doctor` shows why."

    def checks(self) -> Iterator[Finding]:
        """Each link on the way to each cluster, as the stack's own function last found it."""
        unseen = []
        for cluster in self.deployment.settings.cluster:
            name = f"cluster {cluster.name}"
            record = self.deployment.service(ClusterKind).records.get(CLUSTER + cluster.name)
            if record and record.state.tried_at and (age := now() - record.state.tried_at) <= OVERDUE:
                yield Finding("cluster", name, f"The clusters function checked it {format_duration(age)} ago.")
                problems = [link_finding(*problem) for problem in record.state.problems]
                if record.state.unread:
                    problems.append(link_finding(Link.READINGS, record.state.unread, UNREAD_FIX))
                yield from _links(name, problems, was_read=record.state.is_current(now()))
            else:
                found = f"The clusters function has not tried it in the last {format_duration(OVERDUE)}."
                yield Finding("cluster", name, found, _NOT_TRIED_FIX)
                unseen.append(cluster)
        if unseen and find_spec("lightkube"):
            yield from _probe(self.deployment, unseen)

    def digest(self, freed_gpu_hours: Callable[[], float]) -> Iterator[Line]:
        for name, state in self.deployment.service(ClusterKind).states().items():
            if state.is_current(now()):
                yield Line(f"{name}: {state.summary} This is already included in the cost of its nodes.")
            else:
                yield Line(f"{name} cannot be read. `gpu-warden doctor` shows why.", weight=FIRST)
        if self.deployment.settings.cluster and (freed := freed_gpu_hours()):
            yield Line(f"In the last 30 days: {describe_freed(freed)}")

    def own_monthly_cost(self, start: datetime, end: datetime) -> float:
        clusters = self.deployment.settings.cluster
        if not clusters:
            return 0
        hours = (end - start) / HOUR
        held = [holding.usage for holding in read_holdings(self.deployment.table, start.date(), gaps=[])]
        with_insights = {cluster.name for cluster in clusters if not cluster.prometheus}
        read = [usage for usage in held if cluster_of(usage.resource.id) in with_insights]
        items = monthly_cluster_cost(
            workloads=len(held),
            insights_gpus=sum(usage.gpu_hours for usage in read) / hours,
            idle_gpus=sum(usage.idle_gpu_hours for usage in read) / hours,
        )
        return sum(items.values())

    def share_out(self, usage: Iterable[DailyUsage], day: date, gaps: list[str]) -> Iterator[DailyUsage]:
        return split_nodes(usage, read_holdings(self.deployment.table, day, gaps))


def _probe(deployment: Deployment, clusters: Sequence[Cluster]) -> Iterator[Finding]:
    from .read_cluster import scan_eks

    scans = side_by_side(clusters, lambda cluster: scan_eks(deployment, cluster), PROBE_SECONDS)
    for cluster, scan in zip(clusters, scans, strict=True):
        name = f"cluster {cluster.name} (with your credentials)"
        if isinstance(scan, ClusterScan):
            yield from _links(name, scan.cluster.problems, was_read=True)
        elif isinstance(scan, Finding):
            yield from _links(name, [scan], was_read=False)
        else:
            advice = "Check that `kubectl get nodes` works from here."
            yield Finding("cluster", name, f"It could not be checked: {scan!r}.", advice)


def _links(name: str, problems: Sequence[Finding], *, was_read: bool) -> Iterator[Finding]:
    """Nothing is known of the links after one that ended the scan."""
    for link in Link:
        failed = [problem for problem in problems if problem.about == link]
        yield from (Finding("cluster", f"{name}, {link}", problem.reason, problem.advice) for problem in failed)
        if failed and not (link is Link.RBAC and was_read):
            return
        if not failed and link in _WORKS:
            yield Finding("cluster", f"{name}, {link}", _WORKS[link])


REPORTERS = (ClusterReporter,)
