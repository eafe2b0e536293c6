"""A cluster's workloads, each with its verdict, its price and what is wrong with it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean

from gpu_warden.core.facts.sighting import airflow_try
from gpu_warden.core.finding import Finding
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.resource import Resource, by_price
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import ROLE, is_silenced
from gpu_warden.core.units import MINUTE, dollars, plural, some_of
from gpu_warden.core.verdict import Verdict

from ..model.annotations import most_careful
from ..model.facts import ClusterState, Owner, Pod
from ..readings.rules.activity import Activity, activity_of, is_shared

LIGHT_MEAN = 30  # percent
LIGHT_PEAK = 60
LIGHT_MEMORY = 0.5
CRASH_LOOP = "CrashLoopBackOff"
IDLE = "idle"
SIDECAR = "sidecar"
SUPERSEDED = "superseded"
SETTLING = 10 * MINUTE  # for a pod to start, or for a sidecar to finish after the work
Tries = Mapping[tuple[str, str, str], Sequence[tuple[int, datetime]]]  # numbers and starts, by namespace, task and run


@dataclass(frozen=True, kw_only=True)
class Workload:
    resource: Resource
    owner: Owner
    pods: Sequence[Pod]
    activity: Activity
    used_gpus: float | None  # the requested ones, times their mean use in the window
    findings: Sequence[Finding]

    @property
    def gpus(self) -> int:
        return sum(pod.gpus for pod in self.pods)


def workloads_of(cluster: ClusterState, settings: Settings) -> list[Workload]:
    """The most expensive come first."""
    by_owner = defaultdict(list)
    for pod in cluster.holders:
        by_owner[pod.owner].append(pod)
    tries = _tries(cluster)
    found = (_workload(owner, pods, cluster, settings, tries) for owner, pods in by_owner.items())
    return sorted(found, key=lambda workload: by_price(workload.resource))


def resource_of(owner: Owner, pods: Sequence[Pod], cluster: ClusterState, settings: Settings) -> Resource:
    """Its tags are the labels that all of `pods` have, and the annotations that any has.

    `off`, a snooze or another protection on any of its pods, with a GPU or without, holds for all.
    """
    annotations = {pair for pod in pods for pair in pod.annotations.items()}
    labels = set.intersection(*(set(pod.labels.items()) for pod in pods))
    members = cluster.by_owner.get(owner, pods)
    protections = most_careful((pair for pod in members for pair in pod.protections), settings.timezone)
    off = {ROLE: "off"} if any(is_silenced(pod.labels) for pod in members) else {}
    return Resource(
        id=cluster.id_of(owner),
        name=f"{owner.namespace}/{owner.name}",
        type=", ".join(sorted({cluster.nodes[pod.node].type for pod in pods if pod.node in cluster.nodes} - {""})),
        hourly=_hourly(pods, cluster),
        tags={**dict(sorted(labels | annotations)), **protections, **off, "namespace": owner.namespace},
    )


def daily_cost(hourly: float | None) -> str:
    return dollars(times(hourly, 24), " a day at list price")


def _workload(owner: Owner, pods: Sequence[Pod], cluster: ClusterState, settings: Settings, tries: Tries) -> Workload:
    resource = resource_of(owner, pods, cluster, settings)
    activity = activity_of(pods, cluster, settings)
    findings = [*_finished(pods, cluster), *_superseded(pods, cluster, tries), *_unable_to_start(pods, cluster)]
    if activity.may_have_callers or (activity.verdict is Verdict.IDLE and not findings):
        findings.append(_idle(pods, cluster, activity))
    findings += _knative(pods, cluster)
    if activity.verdict in (Verdict.WORKING, Verdict.QUIET):
        findings += _light(pods, cluster, settings)
    means = ((pod, None if is_shared(pod, cluster) else cluster.readings.get(pod.name)) for pod in pods)
    return Workload(
        resource=resource,
        owner=owner,
        pods=pods,
        activity=activity,
        used_gpus=total(times(read.mean_percent if read else None, pod.gpus / 100) for pod, read in means),
        findings=[] if is_silenced(resource.tags) else findings,
    )


def _idle(pods: Sequence[Pod], cluster: ClusterState, activity: Activity) -> Finding:
    reason = f"{activity.reason} {_holding(pods, cluster)}"
    hourly = _hourly(pods, cluster)
    if activity.may_have_callers:  # it is filed as idle, so that traffic which comes and goes brings no new message
        headline = "holds idle GPUs, but may have callers"
        advice = "Have Prometheus scrape a request counter from each of its pods. If it has no callers, stop it."
        return Finding("may-have-callers", headline, reason, advice, filed_under=IDLE, hourly=hourly)
    advice = "Stop it while nobody needs it, or remove its GPU request."
    if crashing := [pod for pod in pods if pod.waits_for == CRASH_LOOP]:
        advice = f"Read the logs of {_names(crashing)}, which keeps crashing. {advice}"
    return Finding(IDLE, "holds idle GPUs", reason, advice, hourly=hourly)


def _finished(pods: Sequence[Pod], cluster: ClusterState) -> Iterator[Finding]:
    if done := [pod for pod in pods if pod.work_ended]:
        sidecars = some_of(sorted({name for pod in done for name in pod.sidecars}))
        ended = f"The main container of {_names(done)} has ended, and {sidecars} still runs."
        yield Finding(
            code=SIDECAR,
            headline="has finished, but a sidecar keeps its GPUs",
            reason=f"{ended} {_holding(done, cluster)}",
            advice="Delete the pod. To prevent this, make the sidecar an init container with restartPolicy: Always.",
            hourly=_hourly(done, cluster),
            is_note=not any(_is_long_ago(pod.work_ended, cluster) for pod in done),
        )


def _superseded(pods: Sequence[Pod], cluster: ClusterState, tries: Tries) -> Iterator[Finding]:
    def is_superseded(pod: Pod) -> bool:
        """A run that is triggered anew counts from one again, so the higher try must also be the later one."""
        own = airflow_try(pod.labels)
        if not (own and own.number and pod.started):
            return False
        others = tries.get((pod.name.namespace, own.task, own.run), ())
        return any(number > own.number and started >= pod.started for number, started in others)

    if old := [pod for pod in pods if not pod.work_ended and is_superseded(pod)]:
        yield Finding(
            code=SUPERSEDED,
            headline="is an old Airflow try that still runs",
            reason=f"Airflow has started a newer try, but {_names(old)} has not ended. {_holding(old, cluster)}",
            advice="Airflow no longer waits for its result, so delete the pod.",
            hourly=_hourly(old, cluster),
        )


def _unable_to_start(pods: Sequence[Pod], cluster: ClusterState) -> Iterator[Finding]:
    """A crash loop is left to the readings, since a scan may fall between two crashes."""
    if stuck := [pod for pod in pods if pod.waits_for not in ("", CRASH_LOOP) and _is_long_ago(pod.started, cluster)]:
        yield Finding(
            code="unstarted",
            headline="holds GPUs, but cannot start",
            reason=f"Kubernetes says {stuck[0].waits_for} for {_names(stuck)}. {_holding(stuck, cluster)}",
            advice="`kubectl describe pod` shows the cause. Correct it, or delete the workload.",
            hourly=_hourly(stuck, cluster),
        )


def _knative(pods: Sequence[Pod], cluster: ClusterState) -> Iterator[Finding]:
    if minimum := max(pod.knative_minimum for pod in pods):
        yield Finding(
            code="knative",
            headline="can never scale to zero",
            reason=f"Its Knative minimum is {minimum}. {_holding(pods, cluster)}",
            advice='If callers can wait for a cold start, set autoscaling.knative.dev/min-scale to "0".',
        )


def _light(pods: Sequence[Pod], cluster: ClusterState, settings: Settings) -> Iterator[Finding]:
    readings = [cluster.readings[pod.name] for pod in pods]
    peak = max(point.value for of_pod in readings for point in of_pod.gpu.points)
    mean = fmean(100 if of_pod.mean_percent is None else of_pod.mean_percent for of_pod in readings)
    memory = max((of_pod.gpu_memory_share for of_pod in readings if of_pod.gpu_memory_share is not None), default=None)
    is_settled = all(pod.started and cluster.at - pod.started >= settings.workloads.idle_after for pod in pods)
    is_light = settings.idle.gpu_percent <= peak < LIGHT_PEAK and mean < LIGHT_MEAN and (memory or 0) < LIGHT_MEMORY
    if is_settled and is_light:
        fits = "Its GPU memory use is unknown." if memory is None else f"It filled {memory:.0%} of a card's memory."
        yield Finding(
            code="light",
            headline="uses little of its GPU, and could share one",
            reason=f"Its GPUs averaged {mean:.0f}% and peaked at {peak:.0f}%. {fits} {_holding(pods, cluster)}",
            advice="Use time-slicing or a MIG slice.",
            is_note=True,  # it comes and goes with the load
        )


def _tries(cluster: ClusterState) -> Tries:
    """Only those that the API server shows. What Prometheus remembers may be of another cluster."""
    tries = defaultdict(list)
    for sighting in cluster.sightings:
        if sighting.started and not sighting.is_remembered and (airflow := airflow_try(sighting.labels)):
            tries[sighting.namespace, airflow.task, airflow.run].append((airflow.number, sighting.started))
    return tries


def _is_long_ago(moment: datetime | None, cluster: ClusterState) -> bool:
    return moment is not None and cluster.at - moment >= SETTLING


def _hourly(pods: Sequence[Pod], cluster: ClusterState) -> float | None:
    return total(cluster.hourly_of(pod.node, pod.cards) if pod.gpus else None for pod in pods)


def _holding(pods: Sequence[Pod], cluster: ClusterState) -> str:
    cost = daily_cost(_hourly(pods, cluster))
    return f"It holds {plural(sum(pod.gpus for pod in pods), 'GPU')}: {cost}."


def _names(pods: Sequence[Pod]) -> str:
    return some_of([pod.name.name for pod in pods])
