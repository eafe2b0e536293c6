"""A run over the clusters in the settings. They are read side by side, and each is stored as soon as it answers."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from gpu_warden.aws.clients import describe
from gpu_warden.clock import now
from gpu_warden.core.finding import Finding
from gpu_warden.core.settings.clusters import Cluster
from gpu_warden.core.units import HOUR
from gpu_warden.engine.capabilities.reporter import LOGS
from gpu_warden.engine.fan_out import as_they_end
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.engine.run import Run
from gpu_warden.kinds.job.kind import TaskKind
from gpu_warden.kinds.job.rules.sightings import POD_TASK, pod_tasks
from gpu_warden.kinds.workload.cluster_kind import ClusterKind
from gpu_warden.kinds.workload.costs.holdings import store_holdings
from gpu_warden.kinds.workload.findings.cluster import ClusterHealth, ClusterScan, ScanResult
from gpu_warden.kinds.workload.kind import WorkloadKind
from gpu_warden.kinds.workload.model.facts import CLUSTER, Broken, ClusterState, Link, link_finding
from gpu_warden.kinds.workload.parking.leaving import still_parked
from gpu_warden.log import log

if TYPE_CHECKING:
    from gpu_warden.kinds.workload.parking.steps import WorkloadSteps

LONGEST_DEPLOYMENT = 3 * HOUR


def watch_clusters(run: Run) -> None:
    # Only this function needs the Kubernetes client.
    from gpu_warden.kinds.workload.cluster_api.eks import from_eks
    from gpu_warden.kinds.workload.parking.steps import WorkloadSteps
    from gpu_warden.kinds.workload.read_cluster import scan_cluster

    deployment = run.deployment
    clusters = deployment.settings.cluster
    states = defaultdict(ClusterHealth, deployment.service(ClusterKind).states())
    readings_end = run.share(fraction=0.5)
    calls: dict[str, WorkloadSteps] = {}

    def scan(cluster: Cluster) -> ClusterScan:
        state = states[cluster.name]
        api = connections.enter_context(from_eks(deployment.clients, cluster))
        calls[cluster.name] = WorkloadSteps(api, cluster.name)
        found = scan_cluster(api, cluster, deployment.settings, deployment, state.remembered_until, readings_end)
        return replace(found, last_read=state.read_at)

    with ExitStack() as connections:
        for number, result in as_they_end(clusters, scan, seconds=(run.share(fraction=0.6) - now()).total_seconds()):
            name = clusters[number].name
            found = _as_finding(run, name, result) if isinstance(result, BaseException) else result
            if isinstance(found, Finding):
                with run.isolated(f"workloads of {name}"):  # those that are due to be woken say that they cannot be
                    reconcile(run, WorkloadKind(deployment, name, last_read=states[name].read_at))
            reconcile_cluster(run, name, found, calls.get(name))
    forget_removed_clusters(run)


def forget_removed_clusters(run: Run) -> None:
    """The digest does this too, since the last cluster takes its function with it."""
    deployment = run.deployment
    states = deployment.service(ClusterKind).states()
    for name in states.keys() - {cluster.name for cluster in deployment.settings.cluster}:
        workloads = WorkloadKind(deployment, name, last_read=states[name].read_at)
        with run.isolated(CLUSTER + name):
            may_be_deploying = now() - (states[name].tried_at or now()) < LONGEST_DEPLOYMENT
            if may_be_deploying and still_parked(workloads.records, states):
                continue  # the deployment fails over these, and is rolled back
            reconcile(run, workloads)
            _update_tasks(run, ClusterState(name=name, at=now()))
            reconcile(run, ClusterKind(deployment), only=[CLUSTER + name])


def reconcile_cluster(run: Run, name: str, scan: ScanResult, calls: "WorkloadSteps | None" = None) -> None:
    """Workloads come first, while their readings are fresh."""
    deployment = run.deployment
    if isinstance(scan, ClusterScan):
        with run.isolated(f"workloads of {name}"):
            reconcile(run, WorkloadKind(deployment, name, scan, calls))
        scan = _with_tasks_stored(run, scan)
        with run.isolated(f"holdings of {name}"):
            store_holdings(deployment.table, scan.cluster, deployment.settings)
    for problem in scan.cluster.problems if isinstance(scan, ClusterScan) else [scan]:
        log.warning("%s %s", problem.reason, problem.advice, extra={"resource": CLUSTER + name})
    with run.isolated(CLUSTER + name):
        reconcile(run, ClusterKind(deployment, {name: scan}), only=[CLUSTER + name])


def _with_tasks_stored(run: Run, scan: ClusterScan) -> ClusterScan:
    """If any could not be stored, the scan gets a problem, so that the next one goes as far back again."""
    cluster = scan.cluster
    with run.isolated(f"{POD_TASK}{cluster.name}"):
        if _update_tasks(run, cluster):
            return scan
    problem = link_finding(Link.PAST_PODS, "Not all of its tasks could be stored.", LOGS)
    return replace(scan, cluster=cluster.with_problem(problem))


def _update_tasks(run: Run, cluster: ClusterState) -> bool:
    """Stores the tries of its pods, and says whether all were stored."""
    prefix = f"{POD_TASK}{cluster.name}/"
    stored = TaskKind(run.deployment, prefix=prefix).histories()
    tasks = pod_tasks(cluster.name, cluster.sightings, stored, cluster.failed_jobs)
    return reconcile(run, TaskKind(run.deployment, tasks, prefix)).has_stored(tasks)


def _as_finding(run: Run, name: str, error: BaseException) -> Finding:
    if isinstance(error, Broken):
        return error.finding
    if isinstance(error, TimeoutError):
        advice = "Check the load on its API server and its Prometheus."
        return link_finding(Link.NETWORK, "Reading it took too long.", advice)
    run.fail(CLUSTER + name, f"Reading it failed: {error!r}")
    return link_finding(Link.NETWORK, f"Reading it failed: {describe(error)}", LOGS)
