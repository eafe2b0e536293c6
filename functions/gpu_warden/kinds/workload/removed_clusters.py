"""Waking parked workloads before a deployment takes their cluster away."""

import json
import shlex
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from gpu_warden.core.refused import Refused
from gpu_warden.core.units import MINUTE
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import now

from .cluster_kind import ClusterKind
from .leaving import still_parked
from .rules.facts import cluster_of
from .start import LOOK_EVERY, WorkloadWaker

TWO_LOOKS = 11 * MINUTE


class Leaving(NamedTuple):
    """What nothing could wake once its cluster has left the settings."""

    parked: list[str]  # a sentence for each
    advice: str
    can_be_woken: bool = True


def wake_leaving(deployment: Deployment, staying: Collection[str]) -> Leaving:
    """Asks to wake what its hours would, in every other cluster."""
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
        return Leaving(
            list(left.values()),
            "They are being woken, so deploy again in ten minutes. If they stay parked, run `gpu-warden doctor`.",
        )
    key = json.dumps({"pk": {"S": records.kind}, "sk": {"S": unread[0]}})
    where = ["--region", deployment.clients.region, "--table-name", deployment.table.name]
    forget = shlex.join(["aws", "dynamodb", "delete-item", *where, "--key", key])
    advice = (
        "Their cluster cannot be read, and `gpu-warden doctor` shows why. "
        f"If it never will be again, wake each yourself, and then delete its record: {forget}"
    )
    return Leaving(list(left.values()), advice, can_be_woken=False)


def wait_for_leaving(deployment: Deployment, staying: Collection[str]) -> Leaving:
    """The same, once the `clusters` function has had time to wake them."""
    ends = now() + TWO_LOOKS
    while (leaving := wake_leaving(deployment, staying)).parked and leaving.can_be_woken and now() < ends:
        time.sleep(LOOK_EVERY.total_seconds())
    return leaving
