"""What Prometheus remembers: GPU pods that have gone, from kube-state-metrics, and peak memory, from cAdvisor."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from gpu_warden.core.facts.sighting import Phase, Sighting
from gpu_warden.core.units import DAY, MINUTE

from ..cluster_api.tries import OOM, on_node
from ..model.facts import ClusterState, PodName
from .prometheus import POD, Parts, Prometheus, Row, by_pod, in_parts, span

LONGEST_LOOK_BACK = DAY
OVERLAP = 15 * MINUTE
_LABELS = {
    f"label_{name.replace('-', '_')}": name
    for name in ("dag_id", "task_id", "run_id", "try_number", "map_index", "gpu-warden")
}
_OF_A_CRON_JOB = re.compile(r"(.+)-[2-4]\d{7}")  # it ends with the minutes since 1970
_REQUESTS = "kube_pod_container_resource_requests"
_SCHEDULED_GPUS = ('resource=~"nvidia_com_(gpu|mig).*"', 'node!=""')
_CONTAINER = ("container", "exported_container")
_SOURCE = ("instance", "exported_instance", "cluster")
_NODE = ("node", "exported_node", *_SOURCE)


def with_past_pods(prometheus: Prometheus, cluster: ClusterState, read_until: datetime | None) -> list[Sighting]:
    """The cluster's sightings with their peaks, after those of pods that have gone since `read_until`."""
    look_back = min(cluster.at - read_until + OVERLAP, LONGEST_LOOK_BACK) if read_until else LONGEST_LOOK_BACK
    window = span(max(look_back, OVERLAP))
    rows = prometheus.at(_query(prometheus, window), cluster.at)
    anywhere = _by_uid(rows)
    sources = {_source(row) for row in rows if row.labels.get("node") in cluster.hostnames}
    past = {key: parts for key, parts in anywhere.items() if not sources.isdisjoint(map(_source, parts["gpus"]))}
    living = {PodName(sighting.namespace, sighting.pod) for sighting in cluster.sightings}
    living |= {pod.name for pod in cluster.pods}
    newest = dict(sorted(past, key=lambda key: _value(past[key], "started") or 0))
    gone = {(pod, uid): parts for (pod, uid), parts in past.items() if pod not in living or uid != newest[pod]}
    if undated := [parts["gpus"][0] for parts in gone.values() if not (parts["started"] and parts["ended"])]:
        for row in prometheus.at(_when_seen(prometheus, window, undated), cluster.at):
            if parts := gone.get((row.pod, row.labels.get("uid"))):
                parts[row.part].append(row)
    sightings = [*(_sighting(parts, cluster) for parts in gone.values()), *cluster.sightings]
    namesakes = Counter(pod for pod, _ in anywhere)
    peaks = _peaks(prometheus, window, cluster.at) if sightings else {}
    own_peaks = {tuple(pod): peak for pod, peak in peaks.items() if namesakes[pod] < 2}
    return [replace(sighting, memory_peak=own_peaks.get((sighting.namespace, sighting.pod))) for sighting in sightings]


def _source(row: Row) -> tuple[str | None, ...]:
    """The kube-state-metrics that reported it. One that names a node of this cluster also knew its earlier nodes."""
    return tuple(map(row.labels.get, _SOURCE))


def _peaks(prometheus: Prometheus, window: str, now: datetime) -> dict[PodName, float]:
    """Of each pod's largest container."""
    in_use = prometheus.select("container_memory_working_set_bytes", 'container!~"|POD"')
    rows = prometheus.at(by_pod(f"max_over_time({in_use}[{window}])"), now)
    return dict(sorted((row.pod, point.value) for row in rows for point in row.points))


def _query(prometheus: Prometheus, look_back: str) -> str:
    def highest(metric: str, *matchers: str, by: Sequence[str] = ()) -> str:
        return by_pod(f"max_over_time({prometheus.select(metric, *matchers)}[{look_back}])", "uid", *by)

    gpus = highest(_REQUESTS, *_SCHEDULED_GPUS, by=(*_CONTAINER, "resource", *_NODE))
    parts = in_parts(
        gpus=gpus,
        started=highest("kube_pod_start_time"),
        ended=highest("kube_pod_completion_time"),
        phase=highest("kube_pod_status_phase", 'phase=~"Succeeded|Failed"', by=["phase"]) + " > 0",
        pod_reason=highest("kube_pod_status_reason", by=["reason"]) + " > 0",
        reason=highest("kube_pod_container_status_terminated_reason", by=(*_CONTAINER, "reason")) + " > 0",
        last_reason=highest("kube_pod_container_status_last_terminated_reason", by=(*_CONTAINER, "reason")) + " > 0",
        labels=highest("kube_pod_labels", by=list(_LABELS)),
        job=highest("kube_pod_owner", 'owner_kind="Job"', by=["owner_name"]),
        request=highest(_REQUESTS, 'resource="memory"'),
        limit=highest("kube_pod_container_resource_limits", 'resource="memory"'),
    )
    nodes = f"max by ({', '.join(_NODE)}) (max_over_time({prometheus.select('kube_node_info')}[{look_back}]))"
    return f"(({parts}) and on ({POD}) {gpus}) or {in_parts(nodes=nodes)}"


def _when_seen(prometheus: Prometheus, look_back: str, pods: Sequence[Row]) -> str:
    """The end of the first and last minute with a sample. It is slow, so only the pods that need it are named."""
    label = "exported_pod" if "exported_pod" in pods[0].labels else "pod"
    names = json.dumps("|".join(sorted({re.escape(row.pod.name) for row in pods})))
    requests = prometheus.select(_REQUESTS, *_SCHEDULED_GPUS, f"{label}=~{names}")
    minutes = f"timestamp(count_over_time({requests}[59999ms]))[{look_back}:1m]"
    return in_parts(
        first_seen=by_pod(f"min_over_time({minutes})", "uid"),
        last_seen=by_pod(f"max_over_time({minutes})", "uid"),
    )


def _by_uid(rows: Sequence[Row]) -> dict[tuple[PodName, str | None], Parts]:
    pods = defaultdict[tuple[PodName, str | None], Parts](lambda: defaultdict(list))
    for row in rows:
        if row.points:
            pods[row.pod, row.labels.get("uid")][row.part].append(row)
    return {key: parts for key, parts in pods.items() if parts["gpus"]}


def _value(parts: Parts, name: str) -> float | None:
    pick = min if name == "first_seen" else max
    return pick((point.value for row in parts[name] for point in row.points), default=None)


def _sighting(parts: Parts, cluster: ClusterState) -> Sighting:
    def time(exact: str, fallback: str) -> datetime | None:
        seconds = _value(parts, exact) or _value(parts, fallback)
        return datetime.fromtimestamp(seconds, UTC) if seconds else None

    first = parts["gpus"][0]
    phase, reason = _end(parts)
    requests = {(row.labels.get("container"), row.labels["resource"]): row.points[0].value for row in parts["gpus"]}
    gpus = round(sum(requests.values()))
    labels = {_LABELS[key]: text for row in parts["labels"] for key, text in row.labels.items() if key in _LABELS}
    job = next((row.labels.get("owner_name", "") for row in parts["job"]), "")
    sighting = Sighting(
        namespace=first.pod.namespace,
        pod=first.pod.name,
        phase=phase,
        reason=reason,
        started=time("started", "first_seen"),
        until=time("ended", "last_seen"),
        labels={**cluster.namespace_labels.get(first.pod.namespace, {}), **labels},
        is_remembered=True,
        job=job,
        cron_job=scheduled[1] if (scheduled := _OF_A_CRON_JOB.fullmatch(job)) else "",
        gpus=gpus,
        memory_request=_value(parts, "request"),
        memory_limit=_value(parts, "limit"),
    )
    node = cluster.nodes.get(first.labels["node"])
    return on_node(sighting, node, cards=gpus * node.cards / node.gpus) if node else sighting


def _end(parts: Parts) -> tuple[Phase, str]:
    main = {row.labels.get("container") for row in parts["gpus"]}
    phases = {row.labels["phase"] for row in parts["phase"]}
    may_have_gone_on = parts["job"] and not phases  # a Job's container can be restarted inside its pod
    ends = parts["reason"] + ([] if may_have_gone_on else parts["last_reason"])
    of_main = (row for row in ends if row.labels.get("container") in main)
    reasons = [row.labels.get("reason", "") for row in (*parts["pod_reason"], *of_main)]
    if "Succeeded" in phases or reasons[:1] == ["Completed"]:
        return Phase.SUCCEEDED, ""
    if reasons or phases:
        return Phase.FAILED, OOM if OOM in reasons else next(iter(reasons), "")
    return Phase.GONE, ""
