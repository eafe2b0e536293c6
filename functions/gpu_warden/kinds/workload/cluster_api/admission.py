"""The admission policy with which a cluster holds gpu-warden to its recipes. RBAC cannot see labels or fields."""

from string import Template

from ..model.recipes import PATCHED, plural_of
from ..model.switch import NOTE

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


def admission_policy() -> str:
    lines = (f"          '{recipe.group}/{plural_of(recipe.kind)}/': '{'.'.join(recipe.path)}'" for recipe in PATCHED)
    return _POLICY.substitute(group=GROUP, note=NOTE, switches=",\n".join(lines))
