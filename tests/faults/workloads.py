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

    def do(self, workload, what):
        aws = self.world.aws
        if what in LOADS:
            percent, network, disk = LOADS[what]
            workload.running.work(percent, since=now() + MINUTE, network=network, disk=disk)
        elif what == "cut its cluster off":
            self._cut_off(workload.cluster.name, until=now() + 40 * MINUTE)
        elif what in ("off", "watch", "opt in"):
            role = ROLES[workload.kind][0] if what == "opt in" else what
            workload.cluster.change(workload.running, {"metadata": {"labels": {"gpu-warden": role}}}, by="kubectl")
        elif what == "snooze":
            self.world.snooze(workload.id)
        elif what == "ask":
            with self.world.without_faults(), suppress(refused.Refused):
                aws.deployment.service(WorkloadWaker).wake(Resource(workload.id), now(), "A test")
        elif what == "lose its record" and self._is_at_rest(workload):
            with self.world.without_faults():
                lose_record(aws, "workload", workload.id)
            self.world.snoozes.pop(workload.id, None)
            self.world.lost.add(workload.id)
        elif what in ("wake", "revert") and workload.kind == "Deployment" and not workload.running.wanted:
            self.world.wait(1)
            workload.count = 3
            workload.reverted = what == "revert"
            by = "argocd-controller" if workload.reverted else "kubectl"
            workload.cluster.change(workload.running, {"spec": {"replicas": workload.count}}, by=by)

    def _is_at_rest(self, workload):
        return not workload.running.wanted and NOTE in workload.annotations

    def _cut_off(self, name, until):
        def refuse(call):
            if call.operation == "GetObjects" and call.request["Cluster"] == name and now() < until:
                raise Refused("Unauthorized", status=401)

        self.world.aws.calls.before.insert(0, refuse)

    def at(self, request):
        running = self.clusters[request["Cluster"]].at(request["Path"])
        return next(workload for workload in self.all if workload.running is running)

    # What would be wrong, and whether all is well

    def judge(self, promises, request):
        workload = self.at(request)
        body = request["Body"]
        if "deleteOptions" in body or body["metadata"]["annotations"][NOTE]:
            yield from self._park(promises, workload)
        else:
            yield "1: we did not park it", NOTE in workload.annotations
            yield (
                "11: it is not woken to its own count",
                body.get("spec", {}).get("replicas", workload.count) == workload.count,
            )

    def _park(self, promises, workload):
        pods = workload.running.pods
        workload.nodes |= {workload.cluster.nodes[pod["spec"]["nodeName"]].id for pod in pods}
        started = max(datetime.fromisoformat(pod["status"]["startTime"]) for pod in pods)
        yield "1: it has not opted in", workload.role
        yield from promises.any_action(workload.id, workload.tags, "stop")
        yield "6: its only copy is erased", not workload.would_lose_files
        named = (
            '"scratch"'
            if SCRATCH in workload.running.volumes
            else '"nvme"'
            if NVME in workload.running.volumes
            else "memory"
        )
        yield from promises.warned(workload.id, named, since=started)
        yield "3: it was reverted before", not workload.reverted or workload.id in self.world.lost
        if workload.kind == "Pod":
            yield "3: its time is not up", now() >= started + 195 * MINUTE
            return
        yield "3: it is inside its hours", workload.role != "inference" or workload.is_closed
        window = 15 if workload.is_closed else 60
        loads = [workload.running.load(minute_of(now()) - back) for back in range(READINGS_LAG, window - 1)]
        percents = [load.gpu for load in loads]
        yield "3: it was not up for its window", now() - started >= (window - 1) * MINUTE
        yield "3: its GPU worked", not any(percent and percent >= 5 for percent in percents)
        yield "3: it moved data", not any(load.network >= 0.5 or load.disk >= 2 for load in loads)
        yield "3: it had callers", workload.kind != "Deployment" or not any(load.network for load in loads)
        yield "2: its GPU was unknown", "x" * 7 not in "".join("x" if percent is None else " " for percent in percents)

    def check_step(self):
        for workload in self.all:
            if workload.tags.get("gpu-warden") not in ROLES[workload.kind]:
                workload.reverted = False  # it may be parked again when it opts in again
            is_undoable = workload.running.wanted or workload.kind == "Pod" or NOTE in workload.annotations
            assert is_undoable, f"promise 11: nothing says how to wake {workload.id}"

    def check_looks_were_enough(self):
        for workload in self.all:
            if workload.role == "training" and not workload.would_lose_files:
                assert not workload.running.wanted, f"promises 8 and 9: {workload.id} was never stopped"

    def check_savings(self, savings):
        by_id = {workload.id: workload for workload in self.all}
        for credit in (*savings.credits, *savings.freed):
            if workload := by_id.get(credit.resource.id):
                pods = (
                    series
                    for key, series in self.world.aws.cloudwatch.series.items()
                    if "pod_gpu_utilization" in key
                    and workload.running.name in repr(key)
                    and workload.cluster.name in repr(key)
                )
                ran = any(pod.first < minute_of(credit.end) and pod.end > minute_of(credit.start) + 1 for pod in pods)
                assert not ran, f"promise 10: {credit} was billed"
                ends = (
                    at
                    for node in workload.nodes
                    for at in self.world.aws.ec2.machines[node].times("terminated", "someone")
                )
                assert not credit.hourly or any(at <= credit.start + SECOND for at in ends), (
                    f"promise 10: {credit} was billed"
                )

    def check_nothing_is_left_at_zero(self):
        for workload in self.all:
            if HOURS in workload.annotations:
                assert workload.running.wanted == workload.count, f"promise 11: {workload.id} is left at zero"
