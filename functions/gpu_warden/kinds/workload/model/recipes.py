"""How each kind of owner is parked. The patches, the RBAC and the admission policy are all made from this table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpu_warden.core.tags import Role

Path = tuple[str, ...]
Value = bool | int | str | None  # None: the field is not there
ANNOTATIONS = ("metadata", "annotations")
REPLICAS = ("spec", "replicas")
THE_TIME = "the time of the park"
_SERVER = (Role.DEV, Role.INFERENCE)
_RUN = (Role.TRAINING,)
_SUSPEND = ("spec", "suspend")
_KUBEFLOW_JOBS = ("JAXJob", "MPIJob", "PyTorchJob", "TFJob", "XGBoostJob")
_RETENTION = "persistentVolumeClaimRetentionPolicy"
_STARTS_OVER = "When it is resumed, its pods start over, or from their own checkpoint."
_RAY_STATE = "Ray's jobs, actors and objects will be lost too."
_RAY_NEEDS = "KubeRay suspends a job only if it has shutdownAfterJobFinishes and no clusterSelector"
_WOULD_COMPLETE = "one of its pods has succeeded, so it would count as complete"


class Hazard(NamedTuple):
    """A park would do harm to an object for which this holds."""

    holds: Callable[[Any], bool]
    why: str


def field_of(item: Any, *path: str) -> Any:
    for key in path:
        item = item.get(key) if isinstance(item, dict) else None
    return item


@dataclass(frozen=True, kw_only=True)
class Recipe:
    group: str
    kind: str
    path: Path = ()  # of the field that parks it. Without one, it is evicted.
    off: Value = None
    on: Value = None  # what a wake sets where the field was not there. By default it is removed again.
    keeps_files: bool = False  # people work in it, or it has state, so it needs a volume that outlasts it
    roles: tuple[Role, ...] = ()  # `watch` stands for the first. Without any, it is a switch for other kinds.
    hazards: tuple[Hazard, ...] = ()
    annotates_pods: bool = False  # its operator copies annotations to the pods, so a change can restart them
    also_lost: str = ""

    @property
    def is_eviction(self) -> bool:
        return not self.path

    @property
    def pointer(self) -> str:
        """Its field, as a JSON patch, Argo CD and Flux name one."""
        return "/" + "/".join(key.replace("/", "~1") for key in self.path)


def _deletes_volumes(*path: str) -> Hazard:
    why = f"that would delete its volumes. Set {'.'.join(path[-2:])} to Retain"
    return Hazard(lambda item: field_of(item, *path) == "Delete", why)


def _cannot_be_suspended(ray_job: Any) -> bool:
    ends_its_cluster = field_of(ray_job, "spec", "shutdownAfterJobFinishes")
    return not ends_its_cluster or bool(field_of(ray_job, "spec", "clusterSelector"))


def _training_run(group: str, kind: str, path: Path, *hazards: Hazard) -> Recipe:
    return Recipe(group=group, kind=kind, path=path, off=True, roles=_RUN, hazards=hazards, also_lost=_STARTS_OVER)


def _ends_with_its_last_pod(job: Any) -> bool:
    return field_of(job, "spec", "completions") is None and bool(field_of(job, "status", "succeeded"))


KEDA = Recipe(group="keda.sh", kind="ScaledObject", path=(*ANNOTATIONS, "autoscaling.keda.sh/paused-replicas"), off="0")
KUEUE = Recipe(group="kueue.x-k8s.io", kind="Workload", path=("spec", "active"), off=False)
BARE_POD = Recipe(group="", kind="Pod", roles=_RUN)
JUPYTERHUB = Recipe(group="", kind="Pod", roles=(Role.DEV,), keeps_files=True)
PATCHED = (
    Recipe(group="apps", kind="Deployment", path=REPLICAS, off=0, roles=_SERVER),
    Recipe(
        group="apps",
        kind="StatefulSet",
        path=REPLICAS,
        off=0,
        roles=_SERVER,
        keeps_files=True,
        hazards=(_deletes_volumes("spec", _RETENTION, "whenScaled"),),
    ),
    Recipe(
        group="leaderworkerset.x-k8s.io",
        kind="LeaderWorkerSet",
        path=REPLICAS,
        off=0,
        roles=_SERVER,
        hazards=(
            _deletes_volumes("spec", "leaderWorkerTemplate", _RETENTION, "whenScaled"),
            _deletes_volumes("spec", "leaderWorkerTemplate", _RETENTION, "whenDeleted"),  # each group is deleted
        ),
    ),
    Recipe(
        group="kubeflow.org",
        kind="Notebook",
        path=(*ANNOTATIONS, "kubeflow-resource-stopped"),
        off=THE_TIME,  # any value stops it
        roles=(Role.DEV,),
        keeps_files=True,
        annotates_pods=True,
    ),
    Recipe(
        group="serving.kserve.io",
        kind="InferenceService",
        path=(*ANNOTATIONS, "serving.kserve.io/stop"),
        off="true",
        roles=(Role.INFERENCE, Role.DEV),
        annotates_pods=True,
    ),
    Recipe(
        group="ray.io",
        kind="RayCluster",
        path=_SUSPEND,
        off=True,
        on=False,  # without the field, KubeRay leaves it suspended
        roles=(Role.DEV, Role.TRAINING),
        also_lost=_RAY_STATE,
    ),
    Recipe(
        group="ray.io",
        kind="RayJob",
        path=_SUSPEND,
        off=True,
        roles=_RUN,
        hazards=(Hazard(_cannot_be_suspended, _RAY_NEEDS),),
        also_lost=f"{_RAY_STATE} {_STARTS_OVER}",
    ),
    _training_run("batch", "Job", _SUSPEND, Hazard(_ends_with_its_last_pod, _WOULD_COMPLETE)),
    _training_run("jobset.x-k8s.io", "JobSet", _SUSPEND),
    _training_run("trainer.kubeflow.org", "TrainJob", _SUSPEND),
    *(_training_run("kubeflow.org", kind, ("spec", "runPolicy", "suspend")) for kind in _KUBEFLOW_JOBS),
    KEDA,
    KUEUE,
)
REPLICATED = {recipe.kind for recipe in PATCHED if recipe.path == REPLICAS}  # their pods are never meant to end
WATCHED_AS_INFERENCE = {recipe.kind for recipe in PATCHED if recipe.roles[:1] == (Role.INFERENCE,)}


def plural_of(kind: str) -> str:
    """Every kind that gpu-warden reads has this simple plural."""
    return f"{kind.lower()}s"
