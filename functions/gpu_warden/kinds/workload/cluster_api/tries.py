"""What a pod's status says of its tries, for the job watchdog."""

from dataclasses import replace
from datetime import datetime, timedelta

from gpu_warden.aws.clients import Json
from gpu_warden.core.facts.sighting import Phase, Sighting, airflow_try
from gpu_warden.core.money.arithmetic import times

from ..model.facts import Node, Pod
from ..model.recipes import field_of
from .objects import final_states, has_ended, main_containers, main_statuses, moment, quantity
from .owners import Chain

OOM = "OOMKilled"


def sightings_of(item: Json, pod: Pod, chain: Chain, node: Node | None, now: datetime) -> list[Sighting]:
    """Only Airflow's pods and those of Jobs have any."""
    owners = {above.kind: above.name for above, _ in chain if above.api_version == "batch/v1"}
    if not (pod.started and (owners or airflow_try(pod.labels))):
        return []
    resources = [container.get("resources", {}) for container in main_containers(item)]
    running = Sighting(
        namespace=pod.name.namespace,
        pod=pod.name.name,
        phase=Phase.RUNNING,
        started=pod.started,
        until=now,
        labels=pod.labels,
        job=owners.get("Job", ""),
        cron_job=owners.get("CronJob", ""),
        gpus=pod.gpus,
        memory_request=max(quantity(amounts.get("requests", {}).get("memory")) for amounts in resources) or None,
        memory_limit=max(quantity(amounts.get("limits", {}).get("memory")) for amounts in resources) or None,
    )
    running = on_node(running, node, pod.cards)
    if item["spec"].get("restartPolicy") == "OnFailure":
        return _restarts(item, running)
    return [_ended(item, running)]


def on_node(sighting: Sighting, node: Node | None, cards: float) -> Sighting:
    if not node:
        return sighting
    hourly = times(node.hourly, cards / max(cards, node.cards))
    return replace(sighting, type=node.type, is_spot=node.is_spot, hourly=hourly)


def _ended(item: Json, running: Sighting) -> Sighting:
    """Adds how the pod ended to its sighting, if it has ended."""
    if not (has_ended(item) or final_states(item)):
        return running
    status = item["status"]
    ends = [end for container in main_statuses(item) if (end := field_of(container, "state", "terminated"))]
    failed = [end for end in ends if end.get("reason") == OOM] or [end for end in ends if end.get("exitCode")]
    changes = [condition.get("lastTransitionTime") for condition in status.get("conditions", ())]
    times_seen = [end.get("finishedAt") for end in ends] or changes
    until = max(filter(None, [running.started, *map(moment, times_seen)]), default=None)
    ended = replace(running, until=until)
    if status["phase"] == "Succeeded" or (ends and not failed and not status.get("reason")):
        return replace(ended, phase=Phase.SUCCEEDED)
    reason = _reason(status if status.get("reason") or not failed else failed[0])
    if not reason.startswith((OOM, "DeadlineExceeded")):
        if running.is_spot and _is_disrupted(status):
            reason = "Terminated"
        elif _was_deleted_first(item, until):
            return replace(ended, phase=Phase.STOPPED)
    return replace(ended, phase=Phase.FAILED, reason=reason)


def _restarts(item: Json, running: Sighting) -> list[Sighting]:
    """The kubelet starts a failed container again inside its pod, and shows only its last two runs."""
    status = max(main_statuses(item), key=lambda container: container.get("restartCount", 0))
    number = status.get("restartCount", 0) + 1
    state = status.get("state", {})
    last = status.get("lastState", {}).get("terminated")

    def failed(end: Json, number: int) -> Sighting:
        return replace(
            running,
            phase=Phase.FAILED,
            reason=_reason(end),
            started=_start_of(end, running),
            until=moment(end.get("finishedAt")),
            container_try=number,
        )

    if last and "waiting" in state:
        return [failed(last, number)]
    present = state.get("running") or state.get("terminated") or {}
    started = _start_of(present, running) if number > 1 else running.started
    newest = _ended(item, replace(running, started=started, container_try=number))
    return [failed(last, number - 1), newest] if last and number > 1 else [newest]


def _start_of(state: Json, pod: Sighting) -> datetime | None:
    """A container that could not be started has a start time in 1970."""
    started = moment(state.get("startedAt"))
    has_started = started and pod.started and started >= pod.started
    return started if has_started else moment(state.get("finishedAt")) or pod.until


def _reason(status: Json) -> str:
    return f"{status.get('reason', 'Error')} {status.get('message', '')}".strip()


def _is_disrupted(status: Json) -> bool:
    conditions = status.get("conditions", ())
    return any(condition["type"] == "DisruptionTarget" and condition["status"] == "True" for condition in conditions)


def _was_deleted_first(item: Json, ended: datetime | None) -> bool:
    """A container exits with an error when somebody deletes its pod, but that is no failure."""
    deadline = moment(item["metadata"].get("deletionTimestamp"))
    grace = timedelta(seconds=item["metadata"].get("deletionGracePeriodSeconds", 0))
    return bool(deadline and ended and ended >= deadline - grace)
