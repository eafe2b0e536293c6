"""The clusters function against a real API server and a real Prometheus, which share the machine with it."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.simulator.account import SimulatedAccount
from tests.kinds.workload.stories import seen_labelled
from tests.kubernetes.authenticator import authenticator
from tests.kubernetes.control_plane import control_plane
from tests.kubernetes.prometheus import prometheus
from tests.kubernetes.scene import Scene, owned_by, pod_spec

from .fleet import START, Figures

GPUS_A_NODE = 8
PODS_A_JOB = 4
RUNS = 5
BEGAN = START - 2 * HOUR - 10 * MINUTE
ENDED = START + RUNS * 5 * MINUTE


def watching_pods(count: int, role: str | None = None) -> Figures:
    """Each pod has one GPU, four pods make a Job, and one Job in five is idle. The first run finds all of them new."""
    with (
        TemporaryDirectory() as folder,
        authenticator() as webhook,
        control_plane(Path(folder), webhook, with_controllers=False) as plane,
        prometheus(Path(folder)) as metrics,
    ):
        _fill_cluster(Scene(plane), count, role)
        with ProcessPoolExecutor(1) as apart:  # or its memory would count as the function's
            apart.submit(_fill_prometheus, metrics, count).result()
        settings = f'[[cluster]]\nname = "research"\nprometheus = "{metrics.url}"'
        with SimulatedAccount(START, settings, memory_table=True) as aws:
            aws.eks.add("research", plane.url, plane.certificate)
            for first in range(0, count, PODS_A_JOB):
                seen_labelled(f"workload/research/ml/Job/train-{first}", role, since=BEGAN)
            labelling = aws.calls.count("PutItem")
            seconds = []
            for run in range(RUNS):
                aws.wait(5 * run)
                began = time.perf_counter()
                aws.invoke("clusters")
                seconds.append(time.perf_counter() - began)
            workloads = aws.records("workload").load().records.values()
            return {
                "workloads": len(workloads),
                "idle": sum(workload.state.verdict == "idle" for workload in workloads),
                "parked": sum(workload.state.park is not None for workload in workloads),
                "failures": aws.metrics["Failures"],
                "queries a run": metrics.queries() / RUNS,
                "first run, s": round(seconds[0], 1),
                "median run, s": round(median(seconds), 1),
                "table writes a run": (aws.calls.count("PutItem") - labelling) // RUNS,
                "peak MB, with the simulator": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            }


def _fill_cluster(scene: Any, count: int, role: str | None) -> None:
    def node(number: int) -> None:
        scene.node(f"gpu-{number}", instance=f"i-{number:017x}")

    def job(first: int) -> None:
        spec = pod_spec(node=f"gpu-{first // GPUS_A_NODE}", restartPolicy="Never")
        owner = scene.create("jobs", f"train-{first}", {"template": {"spec": spec}})
        for number in range(first, first + PODS_A_JOB):
            scene.pod(f"pod-{number}", BEGAN, spec, **owned_by(owner))

    scene.ask("POST", "/api/v1/namespaces", {"metadata": {"name": "ml"}})
    scene.label_namespace(role)
    scene.apply_policy()
    scene.apply_rbac()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(node, range(count // GPUS_A_NODE)))
        list(pool.map(job, range(0, count, PODS_A_JOB)))


def _fill_prometheus(metrics: Any, count: int) -> None:
    for number in range(count):
        pod = {"namespace": "ml", "pod": f"pod-{number}", "container": "main"}
        node = f"gpu-{number // GPUS_A_NODE}"
        percent = 80 if number // PODS_A_JOB % 5 else 0
        card = metrics.gpu("ml", pod["pod"], BEGAN, ENDED, percent, exported=True, Hostname=node)
        metrics.cadvisor("ml", pod["pod"], BEGAN, ENDED, cores=0.1, network=900, disk=5000, node=node)
        for name, labels, value in (
            ("DCGM_FI_DEV_FB_USED", card, 30_000),
            ("DCGM_FI_DEV_FB_FREE", card, 10_000),
            ("container_memory_working_set_bytes", pod, 2**33),
            ("kube_pod_start_time", pod, BEGAN.timestamp()),
            ("kube_pod_container_resource_requests", pod | {"resource": "nvidia_com_gpu", "node": node}, 1),
        ):
            metrics.add(name, labels, BEGAN, ENDED, value)
    metrics.store()
