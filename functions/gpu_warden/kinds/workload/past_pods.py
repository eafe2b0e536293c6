"""What Prometheus remembers: GPU pods that have gone, from kube-state-metrics, and peak memory, from cAdvisor."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from gpu_warden.core.sighting import Phase, Sighting
from gpu_warden.core.units import DAY, MINUTE

from .dcgm import GPU_UTIL, Parts
from .prometheus import POD, Prometheus, Row, by_pod, in_parts, span
from .rules.facts import Snapshot
from .tries import OOM, on_node

LONGEST_LOOK_BACK = DAY
OVERLAP = 15 * MINUTE
_LABELS = {
    f"label_{name.replace('-', '_')}": name
    for name in ("dag_id", "task_id", "run_id", "try_number", "map_index", "gpu-warden")
}
_OF_A_CRON_JOB = re.compile(r"(.+)-[2-4]\d{7}")  # it ends with the minutes since 1970
_CONTAINER = ("container", "exported_container")


def with_past_pods(prometheus: Prometheus, snapshot: Snapshot, read_until: datetime | None) -> list[Sighting]:
    """The snapshot's sightings with their peaks, after those of pods that have gone since `read_until`."""
    look_back = min(snapshot.at - read_until + OVERLAP, LONGEST_LOOK_BACK) if read_until else LONGEST_LOOK_BACK
    rows = prometheus.at(_query(prometheus, span(max(look_back, OVERLAP))), snapshot.at)
    past = list(_sightings([row for row in rows if row.points and row.part != "peak"], snapshot))
    living = {(one.namespace, one.pod) for one in snapshot.sightings}
    newest = {(one.namespace, one.pod): one for one in sorted(past, key=lambda one: one.started or snapshot.at)}
    gone = [one for one in past if (one.namespace, one.pod) not in living or one is not newest[one.namespace, one.pod]]
    namesakes = Counter((one.namespace, one.pod) for one in past)
    peaks = {
        tuple(row.pod): row.points[0].value
        for row in rows
        if row.points and row.part == "peak" and namesakes[row.pod] < 2
    }
    return [replace(one, memory_peak=peaks.get((one.namespace, one.pod))) for one in (*gone, *snapshot.sightings)]


def _query(prometheus: Prometheus, look_back: str) -> str:
    def highest(metric: str, *matchers: str, by: Sequence[str] = ()) -> str:
        return by_pod(f"max_over_time({prometheus.select(metric, *matchers)}[{look_back}])", "uid", *by)

    requests = "kube_pod_container_resource_requests"
    scheduled_gpus = ('resource=~"nvidia_com_(gpu|mig).*"', 'node!=""')
    gpus = highest(requests, *scheduled_gpus, by=(*_CONTAINER, "resource", "node", "exported_node"))
    # The end of each minute that has a sample. `timestamp` would be exact, but is many times slower.
    minutes = f"(count_over_time({prometheus.select(requests, *scheduled_gpus)}[59999ms]) * 0 + time())[{look_back}:1m]"
    parts = in_parts(
        gpus=gpus,
        started=highest("kube_pod_start_time"),
        ended=highest("kube_pod_completion_time"),
        first_seen=by_pod(f"min_over_time({minutes})", "uid"),
        last_seen=by_pod(f"max_over_time({minutes})", "uid"),
        phase=highest("kube_pod_status_phase", 'phase=~"Succeeded|Failed"', by=["phase"]) + " > 0",
        pod_reason=highest("kube_pod_status_reason", by=["reason"]) + " > 0",
        reason=highest("kube_pod_container_status_terminated_reason", by=(*_CONTAINER, "reason")) + " > 0",
        last_reason=highest("kube_pod_container_status_last_terminated_reason", by=(*_CONTAINER, "reason")) + " > 0",
        labels=highest("kube_pod_labels", by=list(_LABELS)),
        job=highest("kube_pod_owner", 'owner_kind="Job"', by=["owner_name"]),
        request=highest(requests, 'resource="memory"'),
        limit=highest("kube_pod_container_resource_limits", 'resource="memory"'),
        peak=highest("container_memory_working_set_bytes", 'container!~"|POD"'),
    )
    return f"({parts}) and on ({POD}) ({gpus} or {highest(GPU_UTIL)})"


def _sightings(rows: Sequence[Row], snapshot: Snapshot) -> Iterator[Sighting]:
    pods = defaultdict[object, Parts](lambda: defaultdict(list))
    for row in rows:
        pods[row.pod, row.labels.get("uid")][row.part].append(row)
    return (_sighting(parts, snapshot) for parts in pods.values() if parts["gpus"])


def _sighting(parts: Parts, snapshot: Snapshot) -> Sighting:
    def value(*names: str) -> float | None:
        return next((row.points[0].value for name in names for row in parts[name]), None)

    def time(*names: str) -> datetime | None:
        return datetime.fromtimestamp(seconds, UTC) if (seconds := value(*names)) else None

    first = parts["gpus"][0]
    phase, reason = _end(parts)
    gpus = round(sum(row.points[0].value for row in parts["gpus"]))
    labels = {_LABELS[key]: text for row in parts["labels"] for key, text in row.labels.items() if key in _LABELS}
    job = next((row.labels.get("owner_name", "") for row in parts["job"]), "")
    sighting = Sighting(
        namespace=first.pod.namespace,
        pod=first.pod.name,
        phase=phase,
        reason=reason,
        started=time("started", "first_seen"),
        until=time("ended", "last_seen"),
        labels={**snapshot.namespace_labels.get(first.pod.namespace, {}), **labels},
        is_remembered=True,
        job=job,
        cron_job=scheduled[1] if (scheduled := _OF_A_CRON_JOB.fullmatch(job)) else "",
        gpus=gpus,
        memory_request=value("request"),
        memory_limit=value("limit"),
    )
    node = snapshot.nodes.get(_own(first, "node"))
    return on_node(sighting, node, cards=gpus * node.cards / node.gpus) if node else sighting


def _end(parts: Parts) -> tuple[Phase, str]:
    main = {_own(row, "container") for row in parts["gpus"]}
    phases = {row.labels["phase"] for row in parts["phase"]}
    may_have_gone_on = parts["job"] and not phases  # a Job's container can be restarted inside its pod
    ends = parts["reason"] + ([] if may_have_gone_on else parts["last_reason"])
    of_main = (row for row in ends if _own(row, "container") in main)
    reasons = [row.labels.get("reason", "") for row in (*parts["pod_reason"], *of_main)]
    if "Succeeded" in phases or reasons[:1] == ["Completed"]:
        return Phase.SUCCEEDED, ""
    if reasons or phases:
        return Phase.FAILED, OOM if OOM in reasons else next(iter(reasons), "")
    return Phase.GONE, ""


def _own(row: Row, label: str) -> str:
    return row.labels.get(f"exported_{label}") or row.labels.get(label, "")
