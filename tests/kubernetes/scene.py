"""Setting a scene in a real control plane."""

import subprocess
from tempfile import TemporaryDirectory

import yaml

from gpu_warden.core.units import iso
from gpu_warden.kinds.workload.cluster_api.rbac import manifest
from gpu_warden.kinds.workload.model.recipes import PATCHED, REPLICAS, plural_of
from tests.kubernetes.control_plane import program, soon

GPU = "nvidia.com/gpu"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
AS_WARDEN = [("Impersonate-User", "warden"), ("Impersonate-Group", "gpu-warden")]
_PATHS = {
    "apps": ("deployments", "replicasets", "statefulsets", "daemonsets"),
    "batch": ("cronjobs", "jobs"),
    "policy": ("poddisruptionbudgets",),
    "autoscaling": ("horizontalpodautoscalers",),
}
CUSTOM = {plural_of(recipe.kind): recipe for recipe in PATCHED if "." in recipe.group}
HOME = {"name": "home", "nfs": {"server": "files.example.com", "path": "/"}}
NAMESPACES = ("ml", "web")


def path_of(plural, namespace="ml"):
    group = next((group for group, plurals in _PATHS.items() if plural in plurals), "")
    group = CUSTOM[plural].group if plural in CUSTOM else group
    return f"{f'/apis/{group}/v1' if group else '/api/v1'}/namespaces/{namespace}/{plural}"


def pod_spec(gpus=1, node="gpu-0", resource=GPU, sidecar=None, **more):
    resources = {"limits": {resource: gpus, "memory": "24Gi"}, "requests": {"memory": "16Gi"}} if gpus else {}
    containers = [{"name": "main", "image": "trainer", "resources": resources}]
    containers += [{"name": sidecar, "image": "proxy"}] if sidecar else []
    return {"nodeName": node, "containers": containers, **more}


def owned_by(owner):
    about = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    return {"ownerReferences": [about | {key: owner["metadata"][key] for key in ("name", "uid")}]}


def container(name, state, **more):
    return {"name": name, "image": name, "imageID": "", "ready": False, "restartCount": 0, "state": state, **more}


def terminated(start, end, reason="Completed"):
    code = {"Completed": 0, "OOMKilled": 137}.get(reason, 1)
    return {"terminated": {"startedAt": iso(start), "finishedAt": iso(end), "reason": reason, "exitCode": code}}


class Scene:
    def __init__(self, plane):
        self.plane = plane
        self.ask = plane.ask
        self._custom = set()

    def create(self, plural, name, spec, namespace="ml", **metadata):
        item = {"metadata": {"name": name, **metadata}, "spec": spec}
        if recipe := CUSTOM.get(plural):
            self._define(plural)
            item |= {"apiVersion": f"{recipe.group}/v1", "kind": recipe.kind}
        return self.ask("POST", path_of(plural, namespace), item)

    def get(self, plural, name):
        return self.ask("GET", f"{path_of(plural)}/{name}")

    def patch(self, plural, name, patch, by="kubectl-patch"):
        return self.ask("PATCH", f"{path_of(plural)}/{name}?fieldManager={by}", patch)

    def label_namespace(self, role, namespace="ml", annotations=None):
        metadata = {"labels": {"gpu-warden": role}, "annotations": annotations}
        self.ask("PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": metadata})

    def volume(self, claim, **source):
        """A persistent volume for that claim."""
        spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], **source}
        spec["claimRef"] = {"namespace": "ml", "name": claim}
        self.ask("POST", "/api/v1/persistentvolumes", {"metadata": {"name": claim}, "spec": spec})
        self.ask("PATCH", f"/api/v1/persistentvolumes/{claim}", {"metadata": {"finalizers": None}})
        return {"name": claim, "persistentVolumeClaim": {"claimName": claim}}

    def kubectl(self, *arguments, stdin=None):
        folder = self.plane.kubeconfig.parent
        command = [program("kubectl"), f"--kubeconfig={self.plane.kubeconfig}", *arguments]
        with TemporaryDirectory(dir=folder) as home:  # or it would cache which kinds there are
            subprocess.run(command, input=stdin, env={"HOME": home}, text=True, check=True)

    def as_warden(self, method, path, body):
        """The complaint, if there is one. Nothing is changed."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = [*AS_WARDEN, ("Content-Type", kind)]
        answer = self.plane.client.request(method, f"{path}?dryRun=All", json=body, headers=headers)
        return "" if answer.is_success else answer.json()["message"]

    def _define(self, plural):
        """No operator runs, and any field is accepted."""
        recipe = CUSTOM[plural]
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": recipe.group,
            "scope": "Namespaced",
            "names": {"plural": plural, "kind": recipe.kind},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        if recipe.path == REPLICAS:
            scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
            spec["versions"][0]["subresources"] = {"scale": scale}
        metadata = {"name": f"{plural}.{recipe.group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
        client = self.plane.client
        client.post(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json={"metadata": metadata, "spec": spec}
        )
        soon(lambda: client.get(path_of(plural)).is_success and f'"{recipe.group}/v1"' in client.get("/apis").text)
        self._custom.add(plural)

    def node(
        self, name="gpu-0", instance_type="p4d.24xlarge", gpus=8, instance="i-0123456789abcdef0", labels=(), **more
    ):
        room = {"cpu": "96", "memory": "1024Gi", "pods": "250", GPU: str(gpus)}
        metadata = {"name": name, "labels": {"node.kubernetes.io/instance-type": instance_type, **dict(labels)}, **more}
        node = {
            "metadata": metadata,
            "spec": {"providerID": f"aws:///us-east-1a/{instance}"},
            "status": {"capacity": room},
        }
        self.ask("POST", "/api/v1/nodes", node)

    def pod(self, name, started, spec=None, namespace="ml", **metadata):
        pod = self.create("pods", name, spec or pod_spec(), namespace, **metadata)
        self.status(name, namespace, phase="Running", startTime=iso(started))
        return pod

    def workload(self, plural, name, started, replicas=1, spec=None, namespace="ml", **metadata):
        """Its controller makes the pods. Returns their names."""
        template = {"metadata": {"labels": {"app": name}}, "spec": spec or pod_spec()}
        whole = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
        if plural == "jobs":
            template["spec"].setdefault("restartPolicy", "Never")
            whole = {"parallelism": replicas, "template": template}
        self.create(plural, name, whole, namespace, **metadata)
        path = f"{path_of('pods', namespace)}?labelSelector=app={name}"
        pods = soon(lambda: (found := self.ask("GET", path)["items"])[replicas - 1 :] and found)
        names = [pod["metadata"]["name"] for pod in pods]
        for pod in names:
            self.status(pod, namespace, phase="Running", startTime=iso(started))
        return names

    def status(self, pod, namespace="ml", **status):
        self.ask("PATCH", f"{path_of('pods', namespace)}/{pod}/status", {"status": status})

    def delete(self, pod):
        self.ask("DELETE", f"{path_of('pods')}/{pod}?gracePeriodSeconds=0")

    def apply_policy(self):
        """Once for each control plane, since it takes seconds to come into force."""
        policy, binding, *_ = yaml.safe_load_all(manifest("research"))
        self.ask("POST", f"{ADMISSION}/validatingadmissionpolicies", policy)
        self.ask("POST", f"{ADMISSION}/validatingadmissionpolicybindings", binding)
        headers = [*AS_WARDEN, ("Impersonate-Group", "system:masters")]
        probe = {"metadata": {"name": "probe"}}
        soon(
            lambda: (
                "may only" in self.plane.client.post("/api/v1/namespaces?dryRun=All", json=probe, headers=headers).text
            )
        )

    def apply_rbac(self, without=None, read_only=False):
        *_, role, binding = yaml.safe_load_all(manifest("research", read_only=read_only))
        role["rules"] = [rule for rule in role["rules"] if without not in rule["resources"]]
        self.ask("POST", f"{RBAC}/clusterroles", role)
        self.ask("POST", f"{RBAC}/clusterrolebindings", binding)
        soon(lambda: self.warden_may("list", "nodes"))

    def warden_may(self, verb, resource):
        spec = {"groups": ["gpu-warden"], "resourceAttributes": {"verb": verb, "resource": resource}}
        return self.ask("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"][
            "allowed"
        ]

    def clear(self):
        for plural in ("clusterroles", "clusterrolebindings"):
            self.plane.client.delete(f"{RBAC}/{plural}/gpu-warden")
        self.ask("DELETE", "/api/v1/nodes")
        self.ask("DELETE", "/api/v1/persistentvolumes")
        for namespace in NAMESPACES:
            self.label_namespace(None, namespace)
        soon(self._is_empty_after_deleting)

    def _is_empty_after_deleting(self):
        """A controller may make one more pod while its object goes."""
        plurals = (*self._custom, *(plural for some in _PATHS.values() for plural in some), "resourcequotas", "pods")
        paths = (path_of(plural, namespace) for namespace in NAMESPACES for plural in plurals)
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        deleted = [self.ask("DELETE", path, options)["items"] for path in paths]
        return not any(deleted) and not self.warden_may("list", "nodes")
