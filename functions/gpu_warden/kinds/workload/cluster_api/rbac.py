"""What gpu-warden may do in a cluster: its RBAC, and an admission policy, since RBAC cannot see labels or fields."""

import json
from collections.abc import Mapping, Sequence
from string import Template

from ..model.recipes import KEDA, KUEUE, PATCHED, plural_of
from ..model.switch import NOTE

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
GROUP = "gpu-warden"
_POLICY = Template("""\
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-warden
spec:
  failurePolicy: Fail
  matchConditions:
    - name: only-gpu-warden
      expression: "'$group' in request.userInfo.?groups.orValue([])"
  matchConstraints:
    resourceRules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["*/*"]
  variables:
    - name: resource
      expression: request.resource.group + '/' + request.resource.resource + '/' + request.?subResource.orValue('')
    - name: isEviction
      expression: variables.resource == '/pods/eviction'
    - name: switch  # the one field that parks this kind
      expression: >-
        {
$switches
        }[?variables.resource].orValue('')
    - name: isPatch
      expression: request.operation == 'UPDATE' && variables.switch != ''
    - name: namespaceRole
      expression: dyn(namespaceObject).?metadata.?labels[?'gpu-warden'].orValue('').lowerAscii()
    - name: role
      expression: oldObject.metadata.?labels[?'gpu-warden'].orValue(variables.namespaceRole).lowerAscii()
    - name: removesOurNote  # so that what has opted out can still be woken
      expression: >-
        oldObject.metadata.?annotations[?'$note'].hasValue() &&
        !object.metadata.?annotations[?'$note'].hasValue()
    - name: parts  # each has a prefix, and that part before and after
      expression: >-
        [
          dyn([dyn(''), dyn(oldObject), dyn(object)]),
          dyn([dyn('metadata.'), oldObject.metadata, object.metadata]),
          dyn([dyn('metadata.annotations.'),
            dyn(oldObject.metadata.?annotations.orValue({})), dyn(object.metadata.?annotations.orValue({}))]),
          dyn([dyn('spec.'), dyn(oldObject.?spec.orValue({})), dyn(object.?spec.orValue({}))]),
          dyn([dyn('spec.runPolicy.'),
            dyn(oldObject.?spec.?runPolicy.orValue({})), dyn(object.?spec.?runPolicy.orValue({}))])
        ]
  validations:
    - message: gpu-warden may only park, wake and evict
      expression: variables.isPatch || variables.isEviction
    - message: gpu-warden may evict only in a namespace with the label gpu-warden=watch, dev, inference or training
      expression: "!variables.isEviction || variables.namespaceRole in ['dev', 'inference', 'training', 'watch']"
    - message: gpu-warden may not change labels
      expression: "!variables.isPatch || object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})"
    - message: gpu-warden may change only an object that has its label, or whose namespace has it
      expression: "!variables.isPatch || variables.role in ['dev', 'inference', 'training'] || variables.removesOurNote"
    - message: gpu-warden may change only the field that parks a workload
      expression: >-
        !variables.isPatch || variables.parts.all(part, [part[1], part[2]].all(fields, fields.all(key,
          (key in part[1] && key in part[2] && part[1][key] == part[2][key]) ||
          part[0] + key == variables.switch ||
          part[0] + key in [
            'metadata', 'metadata.annotations', 'spec', 'spec.runPolicy',
            'metadata.generation', 'metadata.managedFields', 'metadata.annotations.$note'
          ]
        )))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-warden
spec:
  policyName: gpu-warden
  validationActions: [Deny]
---
""")


def manifest(cluster: str, *, read_only: bool = False) -> str:
    """The policy comes first, so that the rights are never there without it."""
    groups = {**OWNERS, **_OTHERS}
    rules = _rules({group: (*OWNERS.get(group, ()), *_OTHERS.get(group, ())) for group in groups}, verbs="get, list")
    if read_only:
        return _READING.format(cluster=cluster) + _ROLE.format(group=GROUP, rules=rules)
    patched = {group: [recipe.kind for recipe in PATCHED if recipe.group == group] for group in groups}
    rules += _rules(patched, verbs="patch")
    rules += _RULE.format(group=json.dumps(""), resources="pods/eviction", verbs="create")
    switches = (
        f"          '{recipe.group}/{plural_of(recipe.kind)}/': '{'.'.join(recipe.path)}'" for recipe in PATCHED
    )
    policy = _POLICY.substitute(group=GROUP, note=NOTE, switches=",\n".join(switches))
    return _ACTING.format(cluster=cluster) + policy + _ROLE.format(group=GROUP, rules=rules)


def _rules(kinds_by_group: Mapping[str, Sequence[str]], verbs: str) -> str:
    return "".join(
        _RULE.format(group=json.dumps(group), resources=", ".join(sorted(map(plural_of, kinds))), verbs=verbs)
        for group, kinds in kinds_by_group.items()
        if kinds
    )
