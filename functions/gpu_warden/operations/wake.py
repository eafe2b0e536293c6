"""Waking parked workloads from the command line."""

import time
from datetime import datetime, timedelta

from gpu_warden.core.formatting import format_duration
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import SECOND
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import now
from gpu_warden.kinds.workload.kind import WorkloadKind
from gpu_warden.kinds.workload.rules.state import Park

from .refused import Refused
from .requests import park_of

LOOK_EVERY = 10 * SECOND


def parks_since(deployment: Deployment, since: datetime) -> list[tuple[Resource, Park]]:
    """Those that still hold, evictions too, the oldest first."""
    records = deployment.service(WorkloadKind).records.all() if deployment.settings.cluster else []
    parks = [(one.resource, park) for one in records if (park := one.state.park) and park.at >= since]
    return sorted(parks, key=lambda pair: pair[1].at)


def wait_until_woken(deployment: Deployment, workload: Resource, patience: timedelta) -> None:
    ends = now() + patience
    while park := park_of(deployment, workload):
        if now() >= ends:
            late = f"{workload.label} was not woken in {format_duration(patience)}. gpu-warden will keep trying."
            raise Refused(f"{late} `gpu-warden explain` shows why. To wake it yourself: {park.command}")
        time.sleep(LOOK_EVERY.total_seconds())
