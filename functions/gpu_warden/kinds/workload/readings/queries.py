"""The PromQL for pods' readings. Series are joined in our code: over a range, each operator is slow for many pods."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from enum import Enum, auto

from gpu_warden.core.facts.signals import CPU, DISK, GPU, NETWORK
from gpu_warden.core.settings import Settings
from gpu_warden.core.units import MINUTE

from ..model.facts import ClusterState, Pod
from .prometheus import Prometheus, by_pod, in_parts, span
from .rules.signals import REQUESTS

STEP = 5 * MINUTE
OVERLAPPING = STEP + MINUTE  # so that no rise of a counter falls between two steps
MEGABYTE = 1_000_000
GPU_UTIL = "DCGM_FI_DEV_GPU_UTIL"
REQUEST_COUNTERS = (
    "vllm:request_success_total",
    "sglang:num_requests_total",
    "nv_inference_request_success",  # Triton
    "tgi_request_count",  # Text Generation Inference
    "request_predict_seconds_count",  # KServe
    "ray_serve_deployment_request_counter_total",
)
# The counters of cAdvisor that add up to each signal.
CADVISOR = {
    CPU: ("container_cpu_usage_seconds_total",),
    NETWORK: ("container_network_receive_bytes_total", "container_network_transmit_bytes_total"),
    DISK: ("container_fs_reads_bytes_total", "container_fs_writes_bytes_total"),
}
# As dcgm-exporter, the Prometheus operator, the Prometheus chart and OpenTelemetry name a node.
NODE_LABELS = ("node", "hostname", "Hostname", "kubernetes_io_hostname", "kubernetes_node", "nodename", "k8s_node_name")
PLACE = (*NODE_LABELS, "instance", "exported_node", "exported_instance")
_CACHE = "container_memory_cache"
_BY_CONTAINER = (*PLACE, "container", "exported_container")


def timelines(prometheus: Prometheus, cluster: ClusterState, settings: Settings) -> dict[str, str]:
    """Gives the range queries, by the name of the part that each one reads."""

    def peak(metric: str) -> str:
        return f"max_over_time({prometheus.select(metric)}[{span(STEP)}])"

    engines = (
        peak("DCGM_FI_DEV_ENC_UTIL"),
        peak("DCGM_FI_DEV_DEC_UTIL"),
        f"100 * {peak('DCGM_FI_PROF_GR_ENGINE_ACTIVE')}",
    )
    counters = map(prometheus.select, REQUEST_COUNTERS)
    requests = " or ".join(f"increase({counter}[{span(OVERLAPPING)}])" for counter in counters)
    return {
        "peak": peak(GPU_UTIL),
        # How many of a step's minutes have a sample in the five minutes before them.
        "minutes": f"count_over_time({peak(GPU_UTIL)}[{span(STEP)}:1m])",
        "other work": " or ".join(f"{engine} >= {min(settings.values_of('gpu_percent'))}" for engine in engines),
        **{name: _rate(name, OVERLAPPING, prometheus, cluster.holders) for name in CADVISOR},
        REQUESTS: in_parts(
            **{REQUESTS: f"ceil({by_pod(requests, *PLACE)})"}, **_hidden_work(prometheus, cluster, settings)
        ),
    }


def _hidden_work(prometheus: Prometheus, cluster: ClusterState, settings: Settings) -> dict[str, str]:
    """Only what is over a threshold, so these parts show work and never that there was none."""
    least = {
        CPU: min(settings.values_of("cpu_cores")),
        NETWORK: min(settings.values_of("network_mb_per_s")),
        DISK: min(settings.values_of("disk_mb_per_s")),
    }
    # A longer span has the work that was done while a few scrapes failed. Only a park needs that.
    rates = {name: _rate(name, 3 * STEP, prometheus, cluster.opted_in) for name in least}
    parts = {f"earlier {name}": f"({rate}) >= {least[name]}" for name, rate in rates.items()}
    # Files on EFS or FSx cross neither the pod's network nor a disk, but they fill its page cache.
    cached = _near(cluster.holders, prometheus, _CACHE, lambda series: f"delta({series}[{span(OVERLAPPING)}])")
    return parts | {"cache": by_pod(f"({cached}) / {OVERLAPPING.seconds * MEGABYTE} >= {least[DISK]}", *_BY_CONTAINER)}


def _rate(name: str, length: timedelta, prometheus: Prometheus, pods: Sequence[Pod]) -> str:
    """Cores or MB/s of each container, over its interfaces or devices. A kubelet that is scraped twice counts once."""
    rates = (
        _near(pods, prometheus, metric, lambda series: f"rate({series}[{span(length)}])") for metric in CADVISOR[name]
    )
    each = (by_pod(rate, *_BY_CONTAINER, "interface", "device") for rate in rates)
    total = " + ".join(f"sum without (interface, device) ({rate})" for rate in each)
    return total if name == CPU else f"({total}) / {MEGABYTE}"


def totals(prometheus: Prometheus, cluster: ClusterState, settings: Settings) -> str:
    """One value of each part: over the whole window, or the time of the newest sample."""

    def over_window(function: str, metric: str) -> str:
        return f"{function}_over_time({prometheus.select(metric)}[{span(settings.workloads.idle_after)}])"

    used = over_window("max", "DCGM_FI_DEV_FB_USED")
    counted = " or ".join(f"timestamp({prometheus.select(counter)})" for counter in REQUEST_COUNTERS)
    parts = {
        f"newest {REQUESTS}": by_pod(counted, *PLACE),
        "mean": over_window("avg", GPU_UTIL),
        "memory": f"{used} / ({used} + {over_window('min', 'DCGM_FI_DEV_FB_FREE')})",
    }
    if cluster.opted_in:
        for name, (metric, *_) in {GPU: (GPU_UTIL,), **CADVISOR}.items():
            times = _near(cluster.opted_in, prometheus, metric, lambda series: f"timestamp({series})")
            parts[f"newest {name}"] = by_pod(times, *PLACE, "UUID", "gpu")
    return in_parts(**parts)


def _near(pods: Iterable[Pod], prometheus: Prometheus, metric: str, function: Callable[[str], str]) -> str:
    """That function of the metric, only in these pods' namespaces, since cAdvisor reports on every pod there is."""
    # A namespace has only letters, digits and dashes. An empty pattern would match series without the label.
    wanted = json.dumps("|".join(sorted({pod.name.namespace for pod in pods})) or "-")
    selections = (prometheus.select(metric, f"{label}=~{wanted}") for label in ("namespace", "exported_namespace"))
    return " or ".join(map(function, selections))


class Whose(Enum):
    OWN = auto()
    OTHERS = auto()
    UNSURE = auto()  # it names no node, and was scraped from an address that we do not know


def names_for_place(pod: Pod, cluster: ClusterState) -> set[str]:
    return {*names_for_node(pod.node, cluster), *pod.addresses}


def names_for_node(node: str, cluster: ClusterState) -> set[str]:
    """What a series may call it. An exporter that is not told its node's name gives that of its own pod."""
    agents = (pod for pod in cluster.by_node.get(node, ()) if pod.goes_with_node)
    of_agents = (name for agent in agents for name in (agent.name.name, *agent.addresses))
    return {node, node.partition(".")[0], cluster.hostnames.get(node) or node, *of_agents}


def nodes_named(labels: Mapping[str, str]) -> set[str]:
    return {labels[key] for key in NODE_LABELS if labels.get(key)}


def whose(labels: Mapping[str, str], own_names: Collection[str]) -> Whose:
    if nodes := nodes_named(labels):
        return Whose.OTHERS if nodes.isdisjoint(own_names) else Whose.OWN
    target = labels.get("instance", "")
    host = target.rpartition(":")[0].strip("[]") or target
    return Whose.OWN if not target or host in own_names else Whose.UNSURE
