"""A cluster's API server, with controllers, a scheduler and a node autoscaler that act at once."""

import json
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count

import httpx2

from gpu_warden.core.formatting import iso
from gpu_warden.core.units import MINUTE
from gpu_warden.engine.run import now
from gpu_warden.kinds.workload.rules.recipes import PATCHED, plural_of

from .base import Json, Refused, minute_of
from .cloudwatch import CloudWatch, Series
from .machine import Machine

GPU = "nvidia.com/gpu"
EMPTY_FOR = 10 * MINUTE  # until a node is removed
_GROUPS = {one.kind: one.group for one in PATCHED}
_STOPPED = "kubeflow-resource-stopped"


@dataclass(eq=False)
class Running:
    """A workload. Each of its pods has one GPU."""

    item: Json
    percents: dict[int, float | None]  # its GPUs' use, by the minute from which it holds. None: no readings.
    pods: list[Json] = field(default_factory=list)
    evicted: bool = False

    @property
    def name(self) -> str:
        return str(self.item["metadata"]["name"])

    @property
    def wanted(self) -> int:
        spec = self.item["spec"]
        is_off = self.evicted or spec.get("suspend") or _STOPPED in self.item["metadata"]["annotations"]
        return 0 if is_off else int(spec.get("replicas", 1))

    def work(self, percent: float | None, since: datetime) -> None:
        self.percents[minute_of(since)] = percent

    def percent(self, minute: int) -> float | None:
        return self.percents[max((start for start in self.percents if start <= minute), default=min(self.percents))]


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
        version = f"{_GROUPS[kind]}/v1" if kind in _GROUPS else "v1"
        workload = Running({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}, {0: 0})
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

    def client(self, call: Callable[[str, Json], Json]) -> httpx2.Client:
        """`call` takes each request to one of the methods below, as the switchboard does for boto3."""

        def answer(request: httpx2.Request) -> httpx2.Response:
            operation = {"GET": "GetObjects", "PATCH": "PatchObject", "POST": "EvictPod"}[request.method]
            body = json.loads(request.content or "{}")
            try:
                asked = {"Path": request.url.path, "Body": body, "DryRun": "dryRun" in request.url.params}
                return httpx2.Response(200, json=call(operation, asked))
            except Refused as refusal:
                return httpx2.Response(refusal.status, json={"message": refusal.message})

        return httpx2.Client(base_url="https://127.0.0.1", transport=httpx2.MockTransport(answer), trust_env=False)

    def get_objects(self, request: Json) -> Json:
        *_, parent, last = request["Path"].split("/")
        if last == "apis":
            groups = {one.item["apiVersion"] for one in self.workloads} - {"v1"}
            return {"groups": [{"name": one.split("/")[0], "versions": [{"groupVersion": one}]} for one in groups]}
        if parent == "namespaces":
            return self.namespaces[last]
        if parent == "v1" or last == "poddisruptionbudgets":
            return {"items": list(self._all(last)), "metadata": {}}
        workload = self.at(request["Path"])
        return workload.pods[0] if parent == "pods" else workload.item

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
        for one in self.workloads:
            if (one.item["metadata"]["namespace"], one.name) == (namespace, name) and not one.evicted:
                return one
        raise Refused("NotFound", status=404)

    def _all(self, plural: str) -> Iterator[Json]:
        if plural == "nodes":
            for name, machine in self.nodes.items():
                spec = {"providerID": f"aws:///us-east-1a/{machine.id}"}
                yield {"metadata": {"name": name}, "spec": spec, "status": {"capacity": {GPU: "1", "cpu": "4"}}}
        elif plural == "namespaces":
            yield from self.namespaces.values()
        elif plural == "pods":
            yield from (pod for one in self.workloads for pod in one.pods)
        else:
            yield from (one.item for one in self.workloads if plural_of(one.item["kind"]) == plural)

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
            "volumes": [{"name": "home", "persistentVolumeClaim": {}}, {"name": "scratch", "emptyDir": {}}],
        }
        return {"metadata": metadata, "spec": spec, "status": {"phase": "Running", "startTime": iso(moment)}}

    def _publish(self, workload: Running, pod: Json, until: int = 10**9) -> None:
        def samples(minute: int) -> list[float]:
            percent = workload.percent(minute)
            return [] if percent is None else [percent]

        metadata = pod["metadata"]
        where = {"ClusterName": self.name, "Namespace": metadata["namespace"], "FullPodName": metadata["name"]}
        series = Series(samples, first=minute_of(datetime.fromisoformat(pod["status"]["startTime"])), end=until)
        self._cloudwatch.publish("ContainerInsights", "pod_gpu_utilization", where, series)
        self._cloudwatch.publish(
            "ContainerInsights", "pod_cpu_utilization", where, series._replace(samples=lambda _: [1])
        )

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
    if any(
        preconditions.get(key, item["metadata"][key]) != item["metadata"][key] for key in ("uid", "resourceVersion")
    ):
        raise Refused("Conflict", status=409)


def _merged(target: Json, patch: Json) -> Json:
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = _merged(target.get(key, {}), value) if isinstance(value, dict) else value
    return target
