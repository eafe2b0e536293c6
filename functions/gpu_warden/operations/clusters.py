"""A run over the clusters in the settings. They are read side by side, and each is stored as soon as it answers."""

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from gpu_warden.aws.clients import describe
from gpu_warden.clock import now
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
from gpu_warden.kinds.workload.findings.cluster import ClusterHealth, ClusterScan
from gpu_warden.kinds.workload.kind import WorkloadKind
from gpu_warden.kinds.workload.model.facts import CLUSTER, Broken, ClusterState, Link, Problem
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
    states = deployment.service(ClusterKind).states()
    readings_end = run.share(fraction=0.5)
    calls: dict[str, WorkloadSteps] = {}

    def scan(cluster: Cluster) -> ClusterScan:
        state = states.get(cluster.name, ClusterHealth())
        api = connections.enter_context(from_eks(deployment.clients, cluster))
        calls[cluster.name] = WorkloadSteps(api, cluster.name)
        found = scan_cluster(api, cluster, deployment.settings, deployment, state.remembered_until, readings_end)
        return replace(found, last_read=state.read_at)

    with ExitStack() as connections:
        for number, result in as_they_end(clusters, scan, seconds=(run.share(fraction=0.6) - now()).total_seconds()):
            name = clusters[number].name
            found = _as_problem(run, name, result) if isinstance(result, BaseException) else result
            if isinstance(found, Problem):
                _name_overdue_wakes(run, name, states.get(name, ClusterHealth()))
            reconcile_cluster(run, name, found, calls.get(name))
    forget_removed_clusters(run)


def forget_removed_clusters(run: Run) -> None:
    """The digest does this too, since the last cluster takes its function with it."""
    deployment = run.deployment
    states = deployment.service(ClusterKind).states()
    for name in states.keys() - {one.name for one in deployment.settings.cluster}:
        workloads = WorkloadKind(deployment, name, last_read=states[name].read_at)
        with run.isolated(CLUSTER + name):
            if now() - (states[name].tried_at or now()) < LONGEST_DEPLOYMENT and still_parked(
                workloads.records, states
            ):
                continue  # the deployment fails over these, and is rolled back
            reconcile(run, workloads)
            _update_tasks(run, ClusterState(name=name, at=now()))
            reconcile(run, ClusterKind(deployment), only=[CLUSTER + name])


def reconcile_cluster(run: Run, name: str, scan: ClusterScan | Problem, calls: "WorkloadSteps | None" = None) -> None:
    """Workloads come first, while their readings are fresh."""
    deployment = run.deployment
    if isinstance(scan, ClusterScan):
        with run.isolated(f"workloads of {name}"):
            reconcile(run, WorkloadKind(deployment, name, scan, calls))
        scan = _with_tasks_stored(run, scan)
        with run.isolated(f"holdings of {name}"):
            store_holdings(deployment.table, scan.cluster, deployment.settings)
    for problem in scan.cluster.problems if isinstance(scan, ClusterScan) else [scan]:
        log.warning("%s %s", problem.found, problem.fix, extra={"resource": CLUSTER + name})
    with run.isolated(CLUSTER + name):
        reconcile(run, ClusterKind(deployment, {name: scan}), only=[CLUSTER + name])


def _name_overdue_wakes(run: Run, name: str, state: ClusterHealth) -> None:
    with run.isolated(f"workloads of {name}"):
        reconcile(run, WorkloadKind(run.deployment, name, last_read=state.read_at))


def _with_tasks_stored(run: Run, scan: ClusterScan) -> ClusterScan:
    """If any could not be stored, the scan gets a problem, so that the next one goes as far back again."""
    cluster = scan.cluster
    with run.isolated(f"{POD_TASK}{cluster.name}"):
        if _update_tasks(run, cluster):
            return scan
    problem = Problem(Link.PAST_PODS, "Not all of its tasks could be stored.", LOGS)
    return replace(scan, cluster=cluster.with_problem(problem))


def _update_tasks(run: Run, cluster: ClusterState) -> bool:
    """Whether all are stored."""
    prefix = f"{POD_TASK}{cluster.name}/"
    stored = TaskKind(run.deployment, prefix=prefix).histories()
    tasks = pod_tasks(cluster.name, cluster.sightings, stored, cluster.failed_jobs)
    evaluation = reconcile(run, TaskKind(run.deployment, tasks, prefix))
    return evaluation.has_stored(tasks)


def _as_problem(run: Run, name: str, error: BaseException) -> Problem:
    if isinstance(error, Broken):
        return error.problem
    if isinstance(error, TimeoutError):
        return Problem(
            Link.NETWORK, "Reading it took too long.", "Check the load on its API server and its Prometheus."
        )
    run.fail(CLUSTER + name, f"Reading it failed: {error!r}")
    return Problem(Link.NETWORK, f"Reading it failed: {describe(error)}", LOGS)
