"""Pods' readings from Prometheus: dcgm-exporter's, cAdvisor's and request counters. Eight queries, for any cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from math import ceil
from statistics import fmean

from gpu_warden.clock import now
from gpu_warden.core.facts.signals import CPU, DISK, GPU, NETWORK, Point, Series
from gpu_warden.core.settings import Settings
from gpu_warden.core.units import MINUTE

from ..model.facts import WHOLE_POD, ClusterState, Pod, PodName, PodReadings, highest
from .prometheus import Parts, Prometheus, Row
from .queries import CADVISOR, STEP, Whose, names_for_node, names_for_place, nodes_named, timelines, totals, whose
from .rules.activity import lookback
from .rules.signals import REQUESTS, summed


def with_dcgm(prometheus: Prometheus, cluster: ClusterState, settings: Settings) -> ClusterState:
    end = now().replace(microsecond=0)  # listing a large cluster takes a while
    start = end - STEP * ceil(lookback(settings) / STEP)
    pods = [*cluster.holders, *cluster.cpu_pods]
    queries = timelines(prometheus, cluster, settings)
    with ThreadPoolExecutor(max_workers=2) as pool:
        answers = [pool.submit(prometheus.at, totals(prometheus, cluster, settings), end)]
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
    named = {name for card in cards for name in nodes_named(card.labels)}
    return {node for node in cluster.nodes if not named.isdisjoint(names_for_node(node, cluster))}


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
