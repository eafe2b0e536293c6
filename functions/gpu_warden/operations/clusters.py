"""A run over the clusters in the settings. They are read side by side, and each is stored as soon as it answers."""

from dataclasses import replace

from gpu_warden.aws.clients import describe, log
from gpu_warden.core.settings.clusters import Cluster
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.engine.run import Run, now
from gpu_warden.kinds.job.rules.sightings import POD_TASK, pod_tasks
from gpu_warden.kinds.job.watchdog import TaskKind
from gpu_warden.kinds.workload.holdings import add_look
from gpu_warden.kinds.workload.kind import ClusterKind, WorkloadKind
from gpu_warden.kinds.workload.rules.cluster import ClusterState, Look
from gpu_warden.kinds.workload.rules.facts import CLUSTER, Link, Problem, Snapshot

from .check import LOGS
from .fan_out import as_they_end


def watch_clusters(run: Run) -> None:
    from gpu_warden.kinds.workload.look import look_at_eks  # the demo stores looks too, and has no Kubernetes client

    deployment = run.deployment
    clusters = deployment.settings.cluster
    states = deployment.service(ClusterKind).states()

    def look(cluster: Cluster) -> Look | Problem:
        return look_at_eks(deployment, cluster, states.get(cluster.name, ClusterState()).remembered_until)

    for number, result in as_they_end(clusters, look, seconds=(run.share(fraction=0.6) - now()).total_seconds()):
        name = clusters[number].name
        found = _as_problem(run, name, result) if isinstance(result, BaseException) else result
        store_look(run, name, found)
    forget_removed_clusters(run)


def forget_removed_clusters(run: Run) -> None:
    """The digest does this too, since the last cluster takes its function with it."""
    deployment = run.deployment
    for name in deployment.service(ClusterKind).states().keys() - {one.name for one in deployment.settings.cluster}:
        with run.isolated(CLUSTER + name):
            reconcile(run, WorkloadKind(deployment, name))
            _update_tasks(run, Snapshot(cluster=name, at=now()))
            reconcile(run, ClusterKind(deployment), only=[CLUSTER + name])


def store_look(run: Run, name: str, look: Look | Problem) -> None:
    """Pods that have gone cannot be read again, so their tasks come first."""
    deployment = run.deployment
    if isinstance(look, Look):
        look = _with_tasks_stored(run, look)
        with run.isolated(f"holdings of {name}"):
            add_look(deployment.table, look.snapshot, deployment.settings)
        with run.isolated(f"workloads of {name}"):
            reconcile(run, WorkloadKind(deployment, name, look.workloads))
    for problem in look.snapshot.problems if isinstance(look, Look) else [look]:
        log.warning("%s %s", problem.found, problem.fix, extra={"resource": CLUSTER + name})
    with run.isolated(CLUSTER + name):
        reconcile(run, ClusterKind(deployment, {name: look}), only=[CLUSTER + name])


def _with_tasks_stored(run: Run, look: Look) -> Look:
    """If any could not be stored, the look gets a problem, so that the next one goes as far back again."""
    snapshot = look.snapshot
    with run.isolated(f"{POD_TASK}{snapshot.cluster}"):
        if _update_tasks(run, snapshot):
            return look
    problem = Problem(Link.PAST_PODS, "Not all of its tasks could be stored.", LOGS)
    return replace(look, snapshot=snapshot.with_problem(problem))


def _update_tasks(run: Run, snapshot: Snapshot) -> bool:
    """Whether all are stored."""
    prefix = f"{POD_TASK}{snapshot.cluster}/"
    stored = TaskKind(run.deployment, prefix=prefix).histories()
    tasks = pod_tasks(snapshot.cluster, snapshot.sightings, stored, snapshot.failed_jobs)
    evaluation = reconcile(run, TaskKind(run.deployment, tasks, prefix))
    return evaluation.has_stored(tasks)


def _as_problem(run: Run, name: str, error: BaseException) -> Problem:
    if isinstance(error, TimeoutError):
        return Problem(
            Link.NETWORK, "Reading it took too long.", "Check the load on its API server and its Prometheus."
        )
    run.fail(CLUSTER + name, f"Reading it failed: {error!r}")
    return Problem(Link.NETWORK, f"Reading it failed: {describe(error)}", LOGS)
