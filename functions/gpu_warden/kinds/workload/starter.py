"""Waking parked workloads, for a person or before a deployment takes their cluster away.

Only the `clusters` function can reach them, so a request is stored for its next scan.
"""

import json
import shlex
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from gpu_warden.aws.clients import FAILURES
from gpu_warden.clock import now
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import MINUTE, SECOND, format_duration
from gpu_warden.engine.capabilities.starter import BUSY, OurStop, Waker
from gpu_warden.engine.deployment import Deployment

from .cluster_api.invoke_clusters import invoke_clusters
from .cluster_kind import ClusterKind
from .kind import WorkloadKind
from .model.decision import PODS_FOLLOW
from .model.facts import cluster_of
from .model.state import Park, WorkloadState
from .parking.leaving import still_parked

POLL_EVERY = 10 * SECOND
TWO_SCANS = 11 * MINUTE
_EVICTED = "was evicted. Start a JupyterHub server again in JupyterHub. Any other pod has to be created again."


class WorkloadWaker(Waker[WorkloadState]):
    kind = WorkloadKind

    def is_down(self, resource: Resource) -> bool:
        return bool(self._park_of(resource))

    def start(self, resource: Resource, asked_about: datetime, by: str) -> str:
        reply = self.wake(resource, asked_about, by)
        with suppress(*FAILURES):  # the next scan on the schedule does it too
            invoke_clusters(self.deployment.clients, wait=False)
        return f"{reply} {PODS_FOLLOW}"

    def stops_since(self, since: datetime) -> list[OurStop]:
        stops = (
            OurStop(record.resource, park.at, park.reason, why_final=_EVICTED if park.is_eviction else "")
            for record in (self.records.all() if self.deployment.settings.cluster else [])
            if (park := record.state.park) and park.at >= since
        )
        return sorted(stops, key=lambda stop: stop.at)

    def wake(self, resource: Resource, asked_about: datetime, by: str) -> str:
        def change(record: Record[WorkloadState]) -> Record[WorkloadState]:
            park = record.state.park
            if not park:
                raise Refused(f"{resource.label} is not parked.")
            if park.is_eviction:
                raise Refused(f"{resource.label} {_EVICTED}")
            if park.at > asked_about + MINUTE:
                raise Refused(f"That message is out of date: {resource.label} has been parked again since.")
            if record.claimed(now()):
                raise Refused(BUSY)
            return replace(record, state=replace(record.state, park=replace(park, asked_by=by)))

        self.ask(resource, change, reason=f"{by} asked to wake it.", by=by)
        return f"{resource.label} will be woken within five minutes."

    def wake_and_wait(self, resource: Resource, patience: timedelta, by: str, tell: Callable[[str], None]) -> str:
        if not (park := self._park_of(resource)):
            return f"{resource.label} is not parked. `gpu-warden explain {resource.id}` shows its state."
        self.wake(resource, now(), by)
        tell(f"Waking {resource.label}. This takes up to five minutes. To do it at once: {park.command}")
        ends = now() + patience
        while park := self._park_of(resource):
            if now() >= ends:
                late = f"{resource.label} was not woken in {format_duration(patience)}. gpu-warden will keep trying."
                raise Refused(f"{late} `gpu-warden explain` shows why. To wake it yourself: {park.command}")
            time.sleep(POLL_EVERY.total_seconds())
        return f"{resource.label} is awake. {PODS_FOLLOW}"

    def _park_of(self, resource: Resource) -> Park | None:
        record = self.records.get(resource.id)
        return record.state.park if record else None


class Leaving(NamedTuple):
    """What nothing could wake once its cluster has left the settings."""

    parked: list[str]  # a sentence for each
    advice: str
    can_be_woken: bool = True


def wake_leaving(deployment: Deployment, staying: Collection[str]) -> Leaving:
    """Asks to wake what its hours would, in every cluster that is not staying."""
    waker = deployment.service(WorkloadWaker)
    records = waker.records
    clusters = deployment.service(ClusterKind).states()
    left = still_parked(records, clusters, staying)
    for record in records.load(left).records.values():
        if record.state.park and not record.state.park.asked_by:
            with suppress(Refused):  # a run has it, and it is asked again
                waker.wake(record.resource, now(), by="A deployment that removes its cluster")
    failing = {name for name, state in clusters.items() if state.tried_at and not state.is_current(state.tried_at)}
    unread = [key for key in left if cluster_of(key) in failing]
    if not unread:
        advice = "They are being woken, so deploy again in ten minutes. If they stay parked, run `gpu-warden doctor`."
        return Leaving(list(left.values()), advice)
    key = json.dumps({"pk": {"S": records.kind}, "sk": {"S": unread[0]}})
    where = ["--region", deployment.clients.region, "--table-name", deployment.table.name]
    forget = shlex.join(["aws", "dynamodb", "delete-item", *where, "--key", key])
    advice = (
        "Their cluster cannot be read, and `gpu-warden doctor` shows why. "
        f"If it never will be again, wake each yourself, and then delete its record: {forget}"
    )
    return Leaving(list(left.values()), advice, can_be_woken=False)


def wait_for_leaving(deployment: Deployment, staying: Collection[str]) -> Leaving:
    """Repeats `wake_leaving` until the `clusters` function has woken them, or has had time to."""
    ends = now() + TWO_SCANS
    while (leaving := wake_leaving(deployment, staying)).parked and leaving.can_be_woken and now() < ends:
        time.sleep(POLL_EVERY.total_seconds())
    return leaving


STARTERS = (WorkloadWaker,)
