"""Which files a park would erase, and whether anybody has said that they may go."""

from collections.abc import Collection, Iterable, Sequence

from gpu_warden.core.tags import LOCAL_DISK, LocalData, Role, value_of
from gpu_warden.core.units import some_of

from ...model.decision import WorkloadDecision
from ...model.facts import ClusterState, Pod, Storage, Volume, rbac_fix
from ...model.recipes import Recipe

_MAY_GO = f"If those files may go, annotate it gpu-warden/local-disk={LocalData.ERASE}"


def why_files_hold_it(decision: WorkloadDecision, recipe: Recipe) -> str:
    """Empty if a park would erase nothing that may be the only copy."""
    cluster = decision.cluster
    pods = [pod for pod in decision.live.pods if pod.node and not _may_go(pod, decision)]
    if local := _names(pods, cluster, {Storage.POD, Storage.NODE}):
        return f"a park could erase the only copy of what is in {local}. Use network volumes instead. {_MAY_GO}"
    if unknown := _names(pods, cluster, {Storage.UNKNOWN}):
        fix = _MAY_GO
        if "PersistentVolume" in cluster.unlisted:
            fix = f"It could not list persistent volumes. If that lasts: {rbac_fix(cluster.name)}"
        return f"gpu-warden cannot tell whether the files in {unknown} would outlast its node. {fix}"
    is_notebook = recipe.roles == (Role.DEV,)
    if recipe.keeps_files and not all(_can_keep_files(pod, cluster, at_home=is_notebook) for pod in pods):
        use = "for its home or working folder" if is_notebook else "to write to"
        return f"it has no network volume {use}, so a park would erase its files. Give it one. {_MAY_GO}"
    return ""


def what_is_erased(pods: Sequence[Pod], cluster: ClusterState) -> str:
    kept = _names(pods, cluster, {Storage.NETWORK, Storage.READ_ONLY})
    with_pod = _names(pods, cluster, {Storage.POD})
    with_node = _names(pods, cluster, {Storage.NODE, Storage.UNKNOWN})
    sentences = (
        "Its memory will be lost, and so will all files outside network volumes.",
        f"That includes its emptyDir or ephemeral volumes: {with_pod}." if with_pod else "",
        f"What is in {with_node} may be lost when its node is removed." if with_node else "",
        f"Its network volumes are not affected: {kept}." if kept else "",
    )
    return " ".join(filter(None, sentences))


def _may_go(pod: Pod, decision: WorkloadDecision) -> bool:
    """The settings' `local_data` is no consent, since it was chosen for hosts."""
    policy = decision.policy
    if "local_data" in policy.from_tags and policy.local_data is not LocalData.ERASE:
        return False
    has_deadline = decision.role is Role.TRAINING and policy.max_runtime is not None
    wish = value_of(pod.annotations, LOCAL_DISK)  # its namespace's counts for a pod that has none of its own
    return wish == LocalData.ERASE if wish else has_deadline or decision.role is Role.INFERENCE


def _can_keep_files(pod: Pod, cluster: ClusterState, *, at_home: bool) -> bool:
    usable = (volume for volume in pod.volumes if volume.is_writable and (volume.is_home or not at_home))
    return any(_storage(volume, pod, cluster) is Storage.NETWORK for volume in usable)


def _names(pods: Iterable[Pod], cluster: ClusterState, storages: Collection[Storage]) -> str:
    names = {f'"{volume.name}"' for pod in pods for volume in pod.volumes if _storage(volume, pod, cluster) in storages}
    return some_of(sorted(names), most=20) if names else ""


def _storage(volume: Volume, pod: Pod, cluster: ClusterState) -> Storage:
    return cluster.claims.get((pod.name.namespace, volume.claim), volume.storage)
