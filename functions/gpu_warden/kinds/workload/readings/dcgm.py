"""Pods' readings from Prometheus: dcgm-exporter's, cAdvisor's and request counters. Eight queries, for any cluster."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from itertools import chain
from math import ceil
from statistics import fmean

from gpu_warden.clock import now
from gpu_warden.core.facts.signals import CPU, DISK, GPU, NETWORK, Point, Series
from gpu_warden.core.settings import Settings
from gpu_warden.core.units import MINUTE

from ..model.facts import WHOLE_POD, ClusterState, Pod, PodName, PodReadings, highest
from .prometheus import Parts, Prometheus, Row, by_pod, in_parts, span
from .rules.activity import lookback
from .rules.signals import REQUESTS, summed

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


def with_dcgm(prometheus: Prometheus, cluster: ClusterState, settings: Settings) -> ClusterState:
    end = now().replace(microsecond=0)  # listing a large cluster takes a while
    start = end - STEP * ceil(lookback(settings) / STEP)
    pods = [*cluster.holders, *cluster.cpu_pods]
    queries = _timelines(prometheus, cluster, settings)
    with ThreadPoolExecutor(max_workers=2) as pool:
        answers = [pool.submit(prometheus.at, _totals(prometheus, cluster, settings), end)]
        cards = prometheus.over(queries.pop("peak"), start, end, STEP, "peak")
        busy = [card for card in cards if _is_busy(card, settings, since=end - STEP)]
        # Most of a large answer is about pods that are only reported, and whose GPUs have settled their verdict.
        reported = [pod for pod in cluster.holders if not pod.has_opted_in]
        settled = {name for name, own in _own_rows(busy, reported, cluster).items() if own}
        for part, query in queries.items():
            without = settled if part in CADVISOR else ()
            answers.append(pool.submit(prometheus.over, query, start, end, STEP, part, without))
    by_name = _own_rows(chain(cards, *(answer.result() for answer in answers)), pods, cluster)
    shared = _sharing(by_name.values(), since=end - 2 * STEP)
    readings = {pod.name: _readings(pod, by_name[pod.name], start - STEP, is_shared=pod.name in shared) for pod in pods}
    lately_busy = (card for card in cards if _is_busy(card, settings, since=end - 2 * STEP))
    return replace(cluster, readings=readings, busy_nodes=_nodes_of(lately_busy, cluster))


def _own_rows(rows: Iterable[Row], pods: Sequence[Pod], cluster: ClusterState) -> dict[PodName, Parts]:
    """A counter that may be somebody else's can show requests, but not that there were none."""
    places = {pod.name: names_for_place(pod, cluster) for pod in pods}
    by_name: dict[PodName, Parts] = {pod.name: defaultdict(list) for pod in pods}
    for row in rows:
        if row.pod not in places or not row.points:
            continue
        owner = whose(row.labels, places[row.pod])
        if owner is Whose.OWN:
            by_name[row.pod][row.part].append(row)
        elif owner is Whose.UNSURE and row.part == REQUESTS:
            by_name[row.pod][row.part].append(row._replace(points=[point for point in row.points if point.value]))
    return by_name


def _is_busy(card: Row, settings: Settings, since: datetime) -> bool:
    return any(at >= since and percent >= settings.idle.gpu_percent for at, percent in card.points[-2:])


def _nodes_of(cards: Iterable[Row], cluster: ClusterState) -> set[str]:
    """Whoever uses those cards, since a pod can use a GPU without asking for it."""
    named = {name for card in cards for name in _nodes_named(card.labels)}
    return {node for node in cluster.nodes if not named.isdisjoint(_names_for_node(node, cluster))}


def _sharing(pods: Iterable[Parts], since: datetime) -> set[PodName]:
    """The pods that have a slice, or a card that another one has had too since then."""
    users = defaultdict(set)
    sliced = set()
    for parts in pods:
        sliced |= {row.pod for row in (*parts["peak"], *parts["memory"]) if row.labels.get("GPU_I_ID")}
        for card in parts["peak"]:
            if card.points[-1].at > since:
                users[card.labels.get("UUID") or card.pod].add(card.pod)
    return sliced.union(*(some for some in users.values() if len(some) > 1))


def _readings(pod: Pod, parts: Parts, since: datetime, *, is_shared: bool) -> PodReadings:
    peaks = highest(row.points for name in ("peak", "other work") for row in parts[name])
    unbroken = _cards_and_steps(parts["peak"]) & _cards_and_steps(parts["minutes"], least=STEP // MINUTE)
    cards_by_step = Counter(at for *_, at in unbroken)
    cores, network, disk = (_by_container([*parts[name], *parts[f"earlier {name}"]]) for name in (CPU, NETWORK, DISK))
    return PodReadings(
        gpu=Series(since=since, points=peaks, partial={at for at, _ in peaks if cards_by_step[at] < pod.gpus}),
        period=STEP,
        cpu=_of_whole_pod(cores),
        network=_of_whole_pod(network),
        disk=highest(map(_of_whole_pod, (disk, _by_container(parts["cache"])))),
        percent_of_limit=pod.percent_of_cpu_limit(cores),
        requests=highest(row.points for row in parts[REQUESTS]),
        sampled=dict(_sampled(pod, parts)),
        mean_percent=fmean(row.points[0].value for row in parts["mean"]) if parts["mean"] else None,
        gpu_memory_share=max((row.points[0].value for row in parts["memory"]), default=None),
        is_shared=is_shared,
    )


def _by_container(rows: Iterable[Row]) -> dict[str, list[Point]]:
    """A target that is scraped twice counts once. The pod's own cgroup and its sandbox have no container's name."""
    series = defaultdict(list)
    for row in rows:
        name = row.labels.get("container", WHOLE_POD)
        series[WHOLE_POD if name == "POD" else name].append(row.points)
    return {name: highest(some) for name, some in series.items()}


def _of_whole_pod(containers: Mapping[str, Sequence[Point]]) -> list[Point]:
    named = [points for name, points in containers.items() if name != WHOLE_POD]
    return highest([named[0] if len(named) == 1 else summed(named), containers.get(WHOLE_POD, ())])


def _sampled(pod: Pod, parts: Parts) -> Iterator[tuple[str, datetime]]:
    """For its GPUs, it is the newest sample of the card that is furthest behind."""
    for name in (GPU, CPU, NETWORK, DISK, REQUESTS):
        rows = sorted(parts[f"newest {name}"], key=lambda row: row.points[0].value)
        newest = sorted({_card(row): row.points[0].value for row in rows}.values())
        needed = max(1, pod.gpus) if name == GPU else 1
        if len(newest) >= needed:
            yield name, datetime.fromtimestamp(newest[-needed], UTC)


def _card(row: Row) -> tuple[str | None, str | None]:
    return row.labels.get("UUID"), row.labels.get("gpu")


def _cards_and_steps(rows: Sequence[Row], least: float = 0) -> set[tuple[object, datetime]]:
    cards = ((_card(row), row.points) for row in rows)
    return {(card, at) for card, points in cards for at, value in points if value >= least}


def _timelines(prometheus: Prometheus, cluster: ClusterState, settings: Settings) -> dict[str, str]:
    """Gives the range queries by part. Our code joins their series, since over a range each operator is slow."""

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


def _totals(prometheus: Prometheus, cluster: ClusterState, settings: Settings) -> str:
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
    return {*_names_for_node(pod.node, cluster), *pod.addresses}


def _names_for_node(node: str, cluster: ClusterState) -> set[str]:
    """What a series may call it. An exporter that is not told its node's name gives that of its own pod."""
    agents = (pod for pod in cluster.by_node.get(node, ()) if pod.goes_with_node)
    of_agents = (name for agent in agents for name in (agent.name.name, *agent.addresses))
    return {node, node.partition(".")[0], cluster.hostnames.get(node) or node, *of_agents}


def _nodes_named(labels: Mapping[str, str]) -> set[str]:
    return {labels[key] for key in NODE_LABELS if labels.get(key)}


def whose(labels: Mapping[str, str], own_names: Collection[str]) -> Whose:
    if nodes := _nodes_named(labels):
        return Whose.OTHERS if nodes.isdisjoint(own_names) else Whose.OWN
    target = labels.get("instance", "")
    host = target.rpartition(":")[0].strip("[]") or target
    return Whose.OWN if not target or host in own_names else Whose.UNSURE
