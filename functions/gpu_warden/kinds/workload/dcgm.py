"""Pods' GPU readings from dcgm-exporter, and their CPU from cAdvisor: two queries, however many pods there are."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from math import ceil

from gpu_warden.core.settings import Settings
from gpu_warden.core.signals import Series
from gpu_warden.core.units import MINUTE

from .prometheus import POD, Prometheus, Row, by_pod, in_parts, span
from .rules.facts import Pod, PodName, PodReadings, highest

STEP = 5 * MINUTE
GPU_UTIL = "DCGM_FI_DEV_GPU_UTIL"
_CARD = ("UUID", "gpu")
Parts = dict[str, list[Row]]


def read_dcgm(
    prometheus: Prometheus, pods: Sequence[Pod], settings: Settings, now: datetime
) -> dict[PodName, PodReadings]:
    start = now - STEP * ceil(settings.workloads.idle_after / STEP)
    rows = prometheus.over(_timeline(prometheus, settings), start, now, STEP)
    rows += prometheus.at(_totals(prometheus, settings), now)
    by_name = {pod.name: defaultdict[str, list[Row]](list) for pod in pods}
    for row in rows:
        if row.pod in by_name and row.points:
            by_name[row.pod][row.part].append(row)
    shared = _sharing([row for parts in by_name.values() for row in parts["card"]])
    return {pod.name: _readings(pod, by_name[pod.name], start - STEP, is_shared=pod.name in shared) for pod in pods}


def _timeline(prometheus: Prometheus, settings: Settings) -> str:
    step = span(STEP)

    def peak(metric: str) -> str:
        return by_pod(f"max_over_time({prometheus.select(metric)}[{step}])")

    def cores(*matchers: str) -> str:
        rate = f"rate({prometheus.select('container_cpu_usage_seconds_total', *matchers)}[{step}])"
        return f"sum by ({POD}) ({by_pod(rate, 'container', 'exported_container')})"

    # A card counts in a step if, at each of its minutes, it had a number in the five minutes before.
    minutes = f"count_over_time((max_over_time({prometheus.select(GPU_UTIL)}[{step}]) >= 0)[{step}:1m])"
    of_containers = cores('container!~"|POD"')
    of_whole_pod = cores('container=""')
    return in_parts(
        peak=peak(GPU_UTIL),
        encoder=f"{peak('DCGM_FI_DEV_ENC_UTIL')} > 0",
        decoder=f"{peak('DCGM_FI_DEV_DEC_UTIL')} > 0",
        engine=f"100 * {peak('DCGM_FI_PROF_GR_ENGINE_ACTIVE')} > 0",
        cards=f"count by ({POD}) ({by_pod(minutes, *_CARD)} >= 5)",
        cpu=f"({of_containers} or {of_whole_pod}) >= {settings.idle.cpu_cores}",
    )


def _totals(prometheus: Prometheus, settings: Settings) -> str:
    window = span(settings.workloads.idle_after)

    def of_card(function: str, metric: str) -> str:
        return by_pod(f"{function}_over_time({prometheus.select(metric)}[{window}])", *_CARD)

    def lately(metric: str) -> str:
        return by_pod(f"count_over_time({prometheus.select(metric)}[{span(STEP)}])", "UUID", "GPU_I_ID")

    used = of_card("max", "DCGM_FI_DEV_FB_USED")
    return in_parts(
        mean=f"avg by ({POD}) ({of_card('avg', GPU_UTIL)})",
        memory=f"max by ({POD}) ({used} / ({used} + {of_card('min', 'DCGM_FI_DEV_FB_FREE')}))",
        card=f"{lately(GPU_UTIL)} or {lately('DCGM_FI_DEV_FB_USED')}",  # a slice has no GPU_UTIL
    )


def _sharing(cards: Sequence[Row]) -> set[PodName]:
    """The pods that have a slice, or a card that another one has too."""
    users = defaultdict(set)
    for card in cards:
        users[card.labels.get("UUID") or card.pod].add(card.pod)
    sliced = {card.pod for card in cards if card.labels.get("GPU_I_ID")}
    return sliced.union(*(pods for pods in users.values() if len(pods) > 1))


def _readings(pod: Pod, parts: Parts, since: datetime, *, is_shared: bool) -> PodReadings:
    peaks = highest(row.points for name in ("peak", "encoder", "decoder", "engine") for row in parts[name])
    measured = {point.at for row in parts["peak"] for point in row.points}
    whole = {point.at for row in parts["cards"] for point in row.points if point.value >= pod.gpus} & measured
    return PodReadings(
        gpu=Series(since=since, points=peaks, partial={point.at for point in peaks} - whole),
        period=STEP,
        cpu=highest(row.points for row in parts["cpu"]),
        mean_percent=next((row.points[0].value for row in parts["mean"]), None),
        gpu_memory_share=next((row.points[0].value for row in parts["memory"]), None),
        is_shared=is_shared,
    )
