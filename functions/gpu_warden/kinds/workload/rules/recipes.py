"""How each kind of owner is parked. The patches, the RBAC and the admission policy are all made from this table."""

from dataclasses import dataclass
from typing import NamedTuple

from gpu_warden.core.tags import Role

Path = tuple[str, ...]
Value = bool | int | str | None  # None: the field is not there
ANNOTATIONS = ("metadata", "annotations")
REPLICAS = ("spec", "replicas")
THE_TIME = "the time of the park"


class Hazard(NamedTuple):
    """With one of these values in that field, a park would do harm."""

    path: Path
    values: tuple[Value, ...]
    why: str


@dataclass(frozen=True, kw_only=True)
class Recipe:
    group: str
    kind: str
    path: Path = ()  # of the field that parks it. Without one, it is evicted.
    off: Value = None
    roles: tuple[Role, ...] = ()  # `watch` stands for the first. Without any, it is a switch for other kinds.
    hazards: tuple[Hazard, ...] = ()
    annotates_pods: bool = False  # its operator copies annotations to the pods, so a change can restart them
    also_lost: str = ""

    @property
    def is_eviction(self) -> bool:
        return not self.path

    @property
    def is_annotation(self) -> bool:
        return self.path[:2] == ANNOTATIONS


def _deletes_volumes(*path: str) -> Hazard:
    return Hazard(path, ("Delete",), f"that would delete its volumes. Set {'.'.join(path[-2:])} to Retain")


_SERVER = (Role.DEV, Role.INFERENCE)
_RUN = (Role.TRAINING,)
_SUSPEND = ("spec", "suspend")
_RETENTION = "persistentVolumeClaimRetentionPolicy"
_STARTS_OVER = "When it is resumed, its pods start over, or from their own checkpoint."
_RAY_STATE = "Ray's jobs, actors and objects will be lost too."

KEDA = Recipe(group="keda.sh", kind="ScaledObject", path=(*ANNOTATIONS, "autoscaling.keda.sh/paused-replicas"), off="0")
KUEUE = Recipe(group="kueue.x-k8s.io", kind="Workload", path=("spec", "active"), off=False)
BARE_POD = Recipe(group="", kind="Pod", roles=_RUN)
JUPYTERHUB = Recipe(group="", kind="Pod", roles=(Role.DEV,))
PATCHED = (
    Recipe(group="apps", kind="Deployment", path=REPLICAS, off=0, roles=_SERVER),
    Recipe(
        group="apps",
        kind="StatefulSet",
        path=REPLICAS,
        off=0,
        roles=_SERVER,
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
        roles=(Role.DEV, Role.TRAINING),
        also_lost=_RAY_STATE,
    ),
    Recipe(
        group="ray.io",
        kind="RayJob",
        path=_SUSPEND,
        off=True,
        roles=_RUN,
        hazards=(
            Hazard(
                path=("spec", "shutdownAfterJobFinishes"),
                values=(None, False),
                why="KubeRay suspends a job only if it has shutdownAfterJobFinishes",
            ),
        ),
        also_lost=f"{_RAY_STATE} {_STARTS_OVER}",
    ),
    *(
        Recipe(group=group, kind=kind, path=_SUSPEND, off=True, roles=_RUN, also_lost=_STARTS_OVER)
        for group, kind in (("batch", "Job"), ("jobset.x-k8s.io", "JobSet"), ("trainer.kubeflow.org", "TrainJob"))
    ),
    *(
        Recipe(
            group="kubeflow.org",
            kind=kind,
            path=("spec", "runPolicy", "suspend"),
            off=True,
            roles=_RUN,
            also_lost=_STARTS_OVER,
        )
        for kind in ("JAXJob", "MPIJob", "PyTorchJob", "TFJob", "XGBoostJob")
    ),
    KEDA,
    KUEUE,
)
WATCHED_AS_INFERENCE = frozenset(one.kind for one in PATCHED if one.roles[:1] == (Role.INFERENCE,))


def plural_of(kind: str) -> str:
    """It holds for every kind that gpu-warden reads."""
    return f"{kind.lower()}s"
