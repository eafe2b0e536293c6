"""Pods' GPU readings from dcgm-exporter, their CPU and their requests: seven queries at most, for any cluster."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from math import ceil
from statistics import fmean

from gpu_warden.core.settings import Settings
from gpu_warden.core.signals import Series
from gpu_warden.core.units import MINUTE

from .prometheus import POD, Prometheus, Row, by_pod, in_parts, span
from .rules.activity import lookback
from .rules.facts import Pod, PodName, PodReadings, Snapshot, highest

STEP = 5 * MINUTE
GPU_UTIL = "DCGM_FI_DEV_GPU_UTIL"
# Of vLLM, Triton, Text Generation Inference and KServe.
REQUEST_COUNTERS = (
    "vllm:request_success_total",
    "nv_inference_request_success",
    "tgi_request_count",
    "request_predict_seconds_count",
)
CPU_SECONDS = "container_cpu_usage_seconds_total"
Parts = dict[str, list[Row]]


def read_dcgm(prometheus: Prometheus, snapshot: Snapshot, settings: Settings) -> dict[PodName, PodReadings]:
    now = snapshot.at
    pods = [*snapshot.holders, *snapshot.cpu_pods]
    start = now - STEP * ceil(lookback(settings) / STEP)
    by_name = {pod.name: defaultdict[str, list[Row]](list) for pod in pods}

    def keep(part: str, rows: list[Row]) -> None:
        for row in rows:
            if row.pod in by_name and row.points:
                by_name[row.pod][part].append(row)

    for part, query in _timelines(prometheus, settings).items():
        keep(part, prometheus.over(query, start, now, STEP))
    if namespaces := {pod.name.namespace for pod in snapshot.holders if pod.has_opted_in}:
        rows = prometheus.over(_for_parking(prometheus, namespaces), start, now, STEP)
        for part in ("cpu", "requests"):
            keep(part, [row for row in rows if row.part == part])
    for part, query in _totals(prometheus, settings).items():
        keep(part, prometheus.at(query, now))
    shared = _sharing(by_name.values(), since=now - 2 * STEP)
    return {pod.name: _readings(pod, by_name[pod.name], start - STEP, is_shared=pod.name in shared) for pod in pods}


def _timelines(prometheus: Prometheus, settings: Settings) -> dict[str, str]:
    """Cards are joined in our code. Over a range, each operator in a query is slow for a large cluster."""
    step = span(STEP)
    least_gpu = min(filter(None, [settings.idle.gpu_percent, *(one.gpu_percent for one in settings.policy)]))
    least_cores = min(filter(None, [settings.idle.cpu_cores, *(one.cpu_cores for one in settings.policy)]))

    def peak(metric: str) -> str:
        return f"max_over_time({prometheus.select(metric)}[{step}])"

    def cores(matcher: str) -> str:
        rate = f"rate({prometheus.select(CPU_SECONDS, matcher)}[{step}])"
        return f"sum by ({POD}) ({by_pod(rate, 'container', 'exported_container')}) >= {least_cores}"

    engines = (
        peak("DCGM_FI_DEV_ENC_UTIL"),
        peak("DCGM_FI_DEV_DEC_UTIL"),
        f"100 * {peak('DCGM_FI_PROF_GR_ENGINE_ACTIVE')}",
    )
    return {
        "peak": peak(GPU_UTIL),
        # How many of a step's minutes have a sample in the five minutes before them.
        "minutes": f"count_over_time({peak(GPU_UTIL)}[{step}:1m])",
        "other work": " or ".join(f"{one} >= {least_gpu}" for one in engines),
        "cpu": " or ".join(map(cores, ('container!~"|POD"', 'container=""'))),  # its containers', or the whole pod's
    }


def _for_parking(prometheus: Prometheus, namespaces: Collection[str]) -> str:
    """A park needs to know that a quiet CPU was measured, and of requests that the samples of a GPU can miss."""
    wanted = json.dumps("|".join(sorted(namespaces)))  # a namespace has only letters, digits and dashes
    selections = (prometheus.select(CPU_SECONDS, f"{label}=~{wanted}") for label in ("namespace", "exported_namespace"))
    # The longer span has the work that was done while a few scrapes failed.
    measured = " or ".join(f"(rate({one}[{span(3 * STEP)}]) and rate({one}[{span(STEP)}]))" for one in selections)
    # These steps overlap, so that no request falls between two.
    requests = " or ".join(f"increase({prometheus.select(one)}[{span(STEP + MINUTE)}]) > 0" for one in REQUEST_COUNTERS)
    return in_parts(cpu=by_pod(measured), requests=f"ceil({by_pod(requests)})")


def _totals(prometheus: Prometheus, settings: Settings) -> dict[str, str]:
    def over_window(function: str, metric: str) -> str:
        return f"{function}_over_time({prometheus.select(metric)}[{span(settings.workloads.idle_after)}])"

    used = over_window("max", "DCGM_FI_DEV_FB_USED")
    return {
        "mean": over_window("avg", GPU_UTIL),
        "memory": f"{used} / ({used} + {over_window('min', 'DCGM_FI_DEV_FB_FREE')})",
    }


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
    return PodReadings(
        gpu=Series(since=since, points=peaks, partial={at for at, _ in peaks if cards_by_step[at] < pod.gpus}),
        period=STEP,
        cpu=highest(row.points for row in parts["cpu"]),
        requests=highest(row.points for row in parts["requests"]),
        mean_percent=fmean(row.points[0].value for row in parts["mean"]) if parts["mean"] else None,
        gpu_memory_share=max((row.points[0].value for row in parts["memory"]), default=None),
        is_shared=is_shared,
    )


def _cards_and_steps(rows: Sequence[Row], least: float = 0) -> set[tuple[str | None, str | None, datetime]]:
    return {
        (row.labels.get("UUID"), row.labels.get("gpu"), at)
        for row in rows
        for at, value in row.points
        if value >= least
    }
