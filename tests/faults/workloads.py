"""The fault machine's two clusters: what people do to their workloads, and the promises that bear on them."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from gpu_warden.clock import now
from gpu_warden.core import refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR, MINUTE, SECOND
from gpu_warden.kinds.workload.starter import WorkloadWaker
from gpu_warden.simulator.services.base import Refused, minute_of
from gpu_warden.simulator.services.kubernetes import HOME, NVME, SHARED_MEMORY, Kubernetes, Running
from tests.kinds.workload.stories import seen_labelled
from tests.stories import lose_record

NOTE = "gpu-warden/parked"
HOURS = "gpu-warden/hours"
MAX_RUNTIME = "gpu-warden/max-runtime"
ROLES = {"Deployment": ("dev", "inference"), "Notebook": ("dev",), "Job": ("training",), "Pod": ("training",)}
LOCAL_DISK = "gpu-warden/local-disk"
READINGS_LAG = 2  # minutes
CLUSTERS = ("research", "staging")
SCRATCH = {"name": "scratch", "emptyDir": {}}
VOLUMES = {
    "network": [HOME, SHARED_MEMORY],
    "none": [SHARED_MEMORY],
    "scratch": [HOME, SCRATCH],
    "disposable": [HOME, SCRATCH],
    "local": [HOME, NVME],
}
# The GPU's percent, and MB/s of network and of disk.
LOADS = {
    "work": (90, 0, 0),
    "rest": (0, 0, 0),
    "go blind": (None, 0, 0),
    "upload": (0, 80, 0),
    "write": (0, 0, 80),
    "serve": (2, 0.1, 0),
}


@dataclass(eq=False)
class Workload:
    cluster: Kubernetes
    running: Running
    id: str
    count: int  # as its owner last set it
    closes: datetime  # its hours close then each day, for two hours
    reverted: bool = False
    nodes: set = field(default_factory=set)  # the machines that it was parked from

    @property
    def kind(self):
        return self.running.item["kind"]

    @property
    def tags(self):
        return self.running.item["metadata"]["labels"]

    @property
    def annotations(self):
        return self.running.item["metadata"]["annotations"]

    @property
    def role(self):
        return role if (role := self.tags.get("gpu-warden")) in ROLES[self.kind] else None

    @property
    def would_lose_files(self):
        volumes = self.running.volumes
        has_only_copy = SCRATCH in volumes or NVME in volumes or (self.kind == "Notebook" and HOME not in volumes)
        return has_only_copy and not (self.role == "inference" or self.annotations.keys() & {LOCAL_DISK, MAX_RUNTIME})

    @property
    def is_closed(self):
        return HOURS in self.annotations and (now() - self.closes) % (24 * HOUR) < 2 * HOUR


class Workloads:
    def __init__(self, world):
        self.world = world
        self.clusters = {name: world.aws.cluster(name) for name in CLUSTERS}
        self.all = []

    def launch(self, kind, role, percent, volumes="disposable", cluster="research"):
        """It has been so for 55 minutes. Its hours close, or its max-runtime ends, in a quarter of an hour."""
        name = f"work{len(self.clusters[cluster].workloads):03}"  # so the other cluster has namesakes
        closes = (now() + 15 * MINUTE).replace(second=0, microsecond=0)
        annotations = {HOURS: f"daily {closes + 2 * HOUR:%H:%M}-{closes:%H:%M}"}
        if kind in ("Job", "Pod"):
            annotations = {MAX_RUNTIME: "195m"} if kind == "Pod" else {}
        annotations |= {LOCAL_DISK: "erase"} if volumes == "disposable" else {}
        spec = {"replicas": 2} if kind == "Deployment" else {}
        labels = {"gpu-warden": role} if role else {}
        started = now() - 3 * HOUR
        running = self.clusters[cluster].add(f"ml/{kind}/{name}", labels, annotations, started=started, **spec)
        running.mount(*VOLUMES[volumes])
        running.work(90, since=started)
        running.work(percent, since=now() - 55 * MINUTE)
        workload = Workload(
            self.clusters[cluster], running, f"workload/{cluster}/ml/{kind}/{name}", running.wanted, closes
        )
        with self.world.without_faults():
            seen_labelled(workload.id, role, since=started)
        self.all.append(workload)
        return workload

    def do(self, one, what):
        aws = self.world.aws
        if what in LOADS:
            percent, network, disk = LOADS[what]
            one.running.work(percent, since=now() + MINUTE, network=network, disk=disk)
        elif what == "cut its cluster off":
            self._cut_off(one.cluster.name, until=now() + 40 * MINUTE)
        elif what in ("off", "watch", "opt in"):
            role = ROLES[one.kind][0] if what == "opt in" else what
            one.cluster.change(one.running, {"metadata": {"labels": {"gpu-warden": role}}}, by="kubectl")
        elif what == "snooze":
            self.world.snooze(one.id)
        elif what == "ask":
            with self.world.without_faults(), suppress(refused.Refused):
                aws.deployment.service(WorkloadWaker).wake(Resource(one.id), now(), "A test")
        elif what == "lose its record" and self._is_at_rest(one):
            with self.world.without_faults():
                lose_record(aws, "workload", one.id)
            self.world.snoozes.pop(one.id, None)
            self.world.lost.add(one.id)
        elif what in ("wake", "revert") and one.kind == "Deployment" and not one.running.wanted:
            self.world.wait(1)
            one.count = 3
            one.reverted = what == "revert"
            by = "argocd-controller" if one.reverted else "kubectl"
            one.cluster.change(one.running, {"spec": {"replicas": one.count}}, by=by)

    def _is_at_rest(self, one):
        return not one.running.wanted and NOTE in one.annotations

    def _cut_off(self, name, until):
        def refuse(call):
            if call.operation == "GetObjects" and call.request["Cluster"] == name and now() < until:
                raise Refused("Unauthorized", status=401)

        self.world.aws.calls.before.insert(0, refuse)

    def at(self, request):
        running = self.clusters[request["Cluster"]].at(request["Path"])
        return next(one for one in self.all if one.running is running)

    # What would be wrong, and whether all is well

    def judge(self, promises, request):
        one = self.at(request)
        body = request["Body"]
        if "deleteOptions" in body or body["metadata"]["annotations"][NOTE]:
            yield from self._park(promises, one)
        else:
            yield "1: we did not park it", NOTE in one.annotations
            yield "11: it is not woken to its own count", body.get("spec", {}).get("replicas", one.count) == one.count

    def _park(self, promises, one):
        pods = one.running.pods
        one.nodes |= {one.cluster.nodes[pod["spec"]["nodeName"]].id for pod in pods}
        started = max(datetime.fromisoformat(pod["status"]["startTime"]) for pod in pods)
        yield "1: it has not opted in", one.role
        yield from promises.any_action(one.id, one.tags, "stop")
        yield "6: its only copy is erased", not one.would_lose_files
        named = '"scratch"' if SCRATCH in one.running.volumes else '"nvme"' if NVME in one.running.volumes else "memory"
        yield from promises.warned(one.id, named, since=started)
        yield "3: it was reverted before", not one.reverted or one.id in self.world.lost
        if one.kind == "Pod":
            yield "3: its time is not up", now() >= started + 195 * MINUTE
            return
        yield "3: it is inside its hours", one.role != "inference" or one.is_closed
        window = 15 if one.is_closed else 60
        loads = [one.running.load(minute_of(now()) - back) for back in range(READINGS_LAG, window - 1)]
        percents = [load.gpu for load in loads]
        yield "3: it was not up for its window", now() - started >= (window - 1) * MINUTE
        yield "3: its GPU worked", not any(percent and percent >= 5 for percent in percents)
        yield "3: it moved data", not any(load.network >= 0.5 or load.disk >= 2 for load in loads)
        yield "3: it had callers", one.kind != "Deployment" or not any(load.network for load in loads)
        yield "2: its GPU was unknown", "x" * 7 not in "".join("x" if one is None else " " for one in percents)

    def check_step(self):
        for one in self.all:
            if one.tags.get("gpu-warden") not in ROLES[one.kind]:
                one.reverted = False  # it may be parked again when it opts in again
            is_undoable = one.running.wanted or one.kind == "Pod" or NOTE in one.annotations
            assert is_undoable, f"promise 11: nothing says how to wake {one.id}"

    def check_looks_were_enough(self):
        for one in self.all:
            if one.role == "training" and not one.would_lose_files:
                assert not one.running.wanted, f"promises 8 and 9: {one.id} was never stopped"

    def check_savings(self, savings):
        by_id = {one.id: one for one in self.all}
        for credit in (*savings.credits, *savings.freed):
            if one := by_id.get(credit.resource.id):
                pods = (
                    series
                    for key, series in self.world.aws.cloudwatch.series.items()
                    if "pod_gpu_utilization" in key and one.running.name in repr(key) and one.cluster.name in repr(key)
                )
                ran = any(pod.first < minute_of(credit.end) and pod.end > minute_of(credit.start) + 1 for pod in pods)
                assert not ran, f"promise 10: {credit} was billed"
                ends = (
                    at for node in one.nodes for at in self.world.aws.ec2.machines[node].times("terminated", "someone")
                )
                assert not credit.hourly or any(at <= credit.start + SECOND for at in ends), (
                    f"promise 10: {credit} was billed"
                )

    def check_nothing_is_left_at_zero(self):
        for one in self.all:
            if HOURS in one.annotations:
                assert one.running.wanted == one.count, f"promise 11: {one.id} is left at zero"
