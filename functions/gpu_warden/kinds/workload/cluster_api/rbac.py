"""What gpu-warden may do in a cluster: the kinds of owner that it follows, and the RBAC for them."""

import json
from collections.abc import Mapping, Sequence

from ..model.recipes import KEDA, KUEUE, PATCHED, plural_of
from .admission import GROUP, admission_policy

# By API group. An owner of any other kind counts as the top.
OWNERS: Mapping[str, tuple[str, ...]] = {
    "": ("Pod", "ReplicationController"),
    "apps": ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"),
    "batch": ("CronJob", "Job"),
    "argoproj.io": ("CronWorkflow", "Rollout", "Workflow"),
    "batch.volcano.sh": ("Job",),
    "jobset.x-k8s.io": ("JobSet",),
    "kubeflow.org": ("JAXJob", "MPIJob", "Notebook", "PyTorchJob", "TFJob", "XGBoostJob"),
    "leaderworkerset.x-k8s.io": ("LeaderWorkerSet",),
    "ray.io": ("RayCluster", "RayJob", "RayService"),
    "serving.knative.dev": ("Configuration", "Revision", "Service"),
    "serving.kserve.io": ("InferenceService",),
    "trainer.kubeflow.org": ("TrainJob",),
}
_OTHERS = {
    "": ("Namespace", "Node", "PersistentVolume", "ResourceQuota"),
    "policy": ("PodDisruptionBudget",),
    **{recipe.group: (recipe.kind,) for recipe in (KEDA, KUEUE)},
}
_READING = """\
# Lets gpu-warden read the cluster {cluster}. It can change nothing, and cannot read Secrets.
# With that cluster as kubectl's context: gpu-warden connect-cluster {cluster} --read-only | kubectl apply -f -
"""
_ACTING = """\
# Lets gpu-warden read the cluster {cluster}, and park and wake what has opted in. It cannot read Secrets.
# The admission policy limits what the role allows. It needs Kubernetes 1.30 or newer.
# With that cluster as kubectl's context: gpu-warden connect-cluster {cluster} | kubectl apply -f -
"""
_ROLE = """\
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-warden
rules:
{rules}---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-warden
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-warden
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {group}
"""
_RULE = """\
  - apiGroups: [{group}]
    resources: [{resources}]
    verbs: [{verbs}]
"""


def manifest(cluster: str, *, read_only: bool = False) -> str:
    """The policy comes first, so that the rights are never there without it."""
    groups = {**OWNERS, **_OTHERS}
    rules = _rules({group: (*OWNERS.get(group, ()), *_OTHERS.get(group, ())) for group in groups}, verbs="get, list")
    if read_only:
        return _READING.format(cluster=cluster) + _ROLE.format(group=GROUP, rules=rules)
    patched = {group: [recipe.kind for recipe in PATCHED if recipe.group == group] for group in groups}
    rules += _rules(patched, verbs="patch")
    rules += _RULE.format(group=json.dumps(""), resources="pods/eviction", verbs="create")
    return _ACTING.format(cluster=cluster) + admission_policy() + _ROLE.format(group=GROUP, rules=rules)


def _rules(kinds_by_group: Mapping[str, Sequence[str]], verbs: str) -> str:
    return "".join(
        _RULE.format(group=json.dumps(group), resources=", ".join(sorted(map(plural_of, kinds))), verbs=verbs)
        for group, kinds in kinds_by_group.items()
        if kinds
    )
