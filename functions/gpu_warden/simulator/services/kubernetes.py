"""A cluster's API server, with controllers, a scheduler and a node autoscaler that act at once."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count, product

from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE, iso
from gpu_warden.kinds.workload.model.recipes import PATCHED, REPLICAS, field_of, plural_of

from .base import Json, Refused, minute_of, moment_of
from .cloudwatch import CloudWatch, Series
from .hosts.machine import Load, Machine

GPU = "nvidia.com/gpu"
EMPTY_FOR = 10 * MINUTE  # until a node is removed
CPUS = 4  # of a node
MB_PER_PERCENT = 0.05
HOME = {"name": "home", "persistentVolumeClaim": {"claimName": "home"}}  # every namespace has these two claims
NVME = {"name": "nvme", "persistentVolumeClaim": {"claimName": "nvme"}}
SHARED_MEMORY = {"name": "shm", "emptyDir": {"medium": "Memory"}}
_SOURCES = {"home": {"csi": {"driver": "ebs.csi.aws.com"}}, "nvme": {"local": {"path": "/mnt/nvme"}}}
_RECIPES = {recipe.kind: recipe for recipe in PATCHED}


@dataclass(eq=False)
class Running:
    """A workload. Each of its pods has one GPU."""

    item: Json
    loads: dict[int, Load]  # of each pod, by the minute from which it holds
    volumes: list[Json] = field(default_factory=lambda: [HOME, SHARED_MEMORY])  # of the pods to come
    pods: list[Json] = field(default_factory=list)
    others: list[Json] = field(default_factory=list)  # its pods without GPUs, which a story adds
    evicted: bool = False

    @property
    def name(self) -> str:
        return str(self.item["metadata"]["name"])

    @property
    def wanted(self) -> int:
        recipe = _RECIPES.get(self.item["kind"])
        is_off = self.evicted or (recipe and recipe.path != REPLICAS and field_of(self.item, *recipe.path))
        return 0 if is_off else int(self.item["spec"].get("replicas", 1))

    def work(self, percent: float | None, since: datetime, network: float | None = None, disk: float = 0) -> None:
        """None as `percent` means no GPU readings. Unless it is given, its traffic in MB/s follows its GPU's work."""
        network = (percent or 0) * MB_PER_PERCENT if network is None else network
        self.loads[minute_of(since)] = Load(gpu=percent, cores=0.04, network=network, disk=disk)

    def load(self, minute: int) -> Load:
        return self.loads[max((start for start in self.loads if start <= minute), default=min(self.loads))]

    def mount(self, *volumes: Json) -> None:
        self.volumes = list(volumes)
        for pod in self.pods:
            pod["spec"]["volumes"] = list(volumes)


class Kubernetes:
    """It has no RBAC and no admission policy. Each pod gets a node of its own."""

    def __init__(self, name: str, cloudwatch: CloudWatch, launch_node: Callable[[], Machine]) -> None:
        self.name = name
        self.workloads: list[Running] = []
        self.namespaces: dict[str, Json] = {}
        self.nodes: dict[str, Machine] = {}
        self._cloudwatch = cloudwatch
        self._launch_node = launch_node
        self._empty_since: dict[str, datetime] = {}
        self._numbers = count(1)

    def add(self, path: str, labels: Json, annotations: Json, *, started: datetime, **spec: object) -> Running:
        """`path` is NAMESPACE/KIND/NAME. It is idle until it is told to work."""
        namespace, kind, name = path.split("/")
        self.namespaces.setdefault(namespace, {"metadata": {"name": namespace, "labels": {}}})
        metadata = self._metadata(namespace, name, labels=labels, annotations=annotations)
        version = f"{_RECIPES[kind].group}/v1" if kind in _RECIPES else "v1"
        workload = Running({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}, loads={})
        workload.work(0, since=moment_of(0))
        self.workloads.append(workload)
        self._follow(workload, started)
        return workload

    def change(self, workload: Running, patch: Json, by: str) -> None:
        metadata = _merged(workload.item, patch)["metadata"]
        metadata["resourceVersion"] = str(next(self._numbers))
        if "spec" in patch:
            metadata["generation"] = metadata.get("generation", 0) + 1
            metadata["managedFields"] = [{"manager": by, "fieldsV1": {"f:spec": {f"f:{k}": {} for k in patch["spec"]}}}]
        self._follow(workload, now())

    def catch_up(self) -> None:
        for name in [name for name, since in self._empty_since.items() if now() >= since + EMPTY_FOR]:
            self.nodes.pop(name).become("terminated", self._empty_since.pop(name) + EMPTY_FOR)

    # Its API

    def get_objects(self, request: Json) -> Json:
        *_, parent, last = request["Path"].split("/")
        if last == "apis":
            versions = {workload.item["apiVersion"] for workload in self.workloads} - {"v1"}
            groups = [{"name": version.split("/")[0], "versions": [{"groupVersion": version}]} for version in versions]
            return {"groups": groups}
        if parent == "namespaces":
            return self.namespaces[last]
        if parent == "v1" or last == "poddisruptionbudgets":
            return {"items": list(self._all(last)), "metadata": {}}
        if parent != "pods":
            return self.at(request["Path"]).item
        for pod in self._all("pods"):
            if request["Path"].endswith("/{namespace}/pods/{name}".format_map(pod["metadata"])):
                return pod
        raise Refused("NotFound", status=404)

    def patch_object(self, request: Json) -> Json:
        workload = self.at(request["Path"])
        _check(request["Body"]["metadata"], workload.item)
        if not request["DryRun"]:
            self.change(workload, request["Body"], by="gpu-warden")
        return {}

    def evict_pod(self, request: Json) -> Json:
        workload = self.at(request["Path"])
        _check(request["Body"]["deleteOptions"]["preconditions"], workload.pods[0])
        if not request["DryRun"]:
            workload.evicted = True
            self._follow(workload, now())
        return {}

    def at(self, path: str) -> Running:
        namespace, _, name = path.removesuffix("/eviction").split("/")[-3:]
        for workload in self.workloads:
            if (workload.item["metadata"]["namespace"], workload.name) == (namespace, name) and not workload.evicted:
                return workload
        raise Refused("NotFound", status=404)

    def _all(self, plural: str) -> Iterator[Json]:
        if plural == "nodes":
            for name, machine in self.nodes.items():
                spec = {"providerID": f"aws:///us-east-1a/{machine.id}"}
                yield {"metadata": {"name": name}, "spec": spec, "status": {"capacity": {GPU: "1", "cpu": str(CPUS)}}}
        elif plural == "namespaces":
            yield from self.namespaces.values()
        elif plural == "persistentvolumes":
            for namespace, (name, source) in product(self.namespaces, _SOURCES.items()):
                yield {"spec": {"claimRef": {"namespace": namespace, "name": name}, **source}}
        elif plural == "pods":
            for workload in self.workloads:
                yield from workload.pods + (workload.others if workload.wanted else [])
        else:
            yield from (workload.item for workload in self.workloads if plural_of(workload.item["kind"]) == plural)

    # Its controllers

    def _follow(self, workload: Running, moment: datetime) -> None:
        self.catch_up()
        while len(workload.pods) > workload.wanted:
            pod = workload.pods.pop()
            self._empty_since[pod["spec"]["nodeName"]] = moment
            self._publish(workload, pod, until=minute_of(moment))
        while len(workload.pods) < workload.wanted:
            workload.pods.append(self._start_pod(workload, moment))
            self._publish(workload, workload.pods[-1])

    def _start_pod(self, workload: Running, moment: datetime) -> Json:
        item = workload.item
        metadata = item["metadata"]
        if item["kind"] != "Pod":
            owner = {"apiVersion": item["apiVersion"], "kind": item["kind"], "name": workload.name, "controller": True}
            name = f"{workload.name}-{next(self._numbers)}"
            metadata = self._metadata(metadata["namespace"], name, ownerReferences=[owner])
        spec = {
            "nodeName": self._free_node(),
            "containers": [{"name": "main", "resources": {"limits": {GPU: "1"}}}],
            "volumes": list(workload.volumes),
        }
        return {"metadata": metadata, "spec": spec, "status": {"phase": "Running", "startTime": iso(moment)}}

    def _publish(self, workload: Running, pod: Json, until: int = 10**9) -> None:
        def publish(metric: str, where: Json, read: Callable[[Load], float | None]) -> None:
            def samples(minute: int) -> list[float]:
                value = read(workload.load(minute))
                return [] if value is None else [value]

            first = minute_of(datetime.fromisoformat(pod["status"]["startTime"]))
            dimensions = {"ClusterName": self.name, **where}
            self._cloudwatch.publish("ContainerInsights", metric, dimensions, Series(samples, first=first, end=until))

        itself = {"Namespace": pod["metadata"]["namespace"], "FullPodName": pod["metadata"]["name"]}
        publish("pod_gpu_utilization", itself, lambda load: load.card(0))
        publish("pod_cpu_utilization", itself, lambda load: 100 * (load.cores or 0) / CPUS)
        for way in ("rx", "tx"):
            publish(f"pod_network_{way}_bytes", itself, lambda load: load.network * 1e6 / 2)
        if machine := self.nodes.get(pod["spec"]["nodeName"]):
            node = {"NodeName": pod["spec"]["nodeName"], "InstanceId": machine.id}
            publish("node_diskio_io_service_bytes_total", node, lambda load: load.disk * 1e6)

    def _free_node(self) -> str:
        if self._empty_since:
            return self._empty_since.popitem()[0]
        name = f"node-{next(self._numbers)}"
        self.nodes[name] = self._launch_node()
        return name

    def _metadata(self, namespace: str, name: str, **more: object) -> Json:
        number = str(next(self._numbers))
        return {"namespace": namespace, "name": name, "uid": number, "resourceVersion": number, **deepcopy(more)}


def _check(preconditions: Json, item: Json) -> None:
    if any(preconditions[key] != item["metadata"][key] for key in ("uid", "resourceVersion") if key in preconditions):
        raise Refused("Conflict", status=409)


def _merged(target: Json, patch: Json) -> Json:
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = _merged(target.get(key, {}), value) if isinstance(value, dict) else value
    return target
