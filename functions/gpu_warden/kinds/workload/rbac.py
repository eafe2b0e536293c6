"""What gpu-warden may read in a cluster: the kinds of owner that it follows, and the RBAC for them."""

import json
from collections.abc import Mapping

GROUP = "gpu-warden"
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
_OTHERS = {"": ("Namespace", "Node", "ResourceQuota"), "policy": ("PodDisruptionBudget",)}
_MANIFEST = """\
# Lets gpu-warden read the cluster {cluster}. It can change nothing, and cannot read Secrets.
# With that cluster as kubectl's context: gpu-warden connect-cluster {cluster} | kubectl apply -f -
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
    verbs: [get, list]
"""


def plural_of(kind: str) -> str:
    """It holds for every kind named here."""
    return f"{kind.lower()}s"


def manifest(cluster: str) -> str:
    rules = ""
    for group in {**OWNERS, **_OTHERS}:
        kinds = (*OWNERS.get(group, ()), *_OTHERS.get(group, ()))
        rules += _RULE.format(group=json.dumps(group), resources=", ".join(sorted(map(plural_of, kinds))))
    return _MANIFEST.format(cluster=cluster, group=GROUP, rules=rules)
