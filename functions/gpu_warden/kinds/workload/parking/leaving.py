"""Waking what only our hours would wake, before we lose the way into its cluster. If that fails, so does the change."""

import time
from collections.abc import Collection, Mapping

from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE
from gpu_warden.engine.run import WINDING_UP, Run
from gpu_warden.store.records import Records

from ..cluster_api.invoke_clusters import LONGEST_SCAN, invoke_clusters
from ..cluster_kind import ClusterKind
from ..findings.cluster import ClusterHealth
from ..model.facts import cluster_of
from ..model.state import WorkloadState

WAITS = (0 * MINUTE, MINUTE, 3 * MINUTE)  # the last try comes after any other run's claim has ended


def wake_everything(run: Run, records: Records[WorkloadState]) -> None:
    """The stack has been paused for its deletion, so an ordinary scan wakes them."""
    left = {"clusters": "No time was left to wake workloads."}
    for wait in WAITS:
        if not left or run.ends - now() < wait + LONGEST_SCAN + WINDING_UP:
            break
        time.sleep(wait.total_seconds())
        invoke_clusters(run.deployment.clients, wait=True)
        left = still_parked(records, run.deployment.service(ClusterKind).states())
    for resource_id, why in left.items():
        run.fail(resource_id, why)


def still_parked(
    records: Records[WorkloadState], clusters: Mapping[str, ClusterHealth], staying: Collection[str] = ()
) -> dict[str, str]:
    """What to say of each, by its id. Those in a cluster that is `staying`, or that has been deleted, are left out."""
    deleted = {name for name, state in clusters.items() if state.is_deleted}
    loaded = records.load()
    left = {key: f"{key} may be parked: {why}." for key, why in loaded.foreign.items()}
    for key, record in loaded.records.items():
        if (park := record.state.park) and park.for_hours:
            left[key] = f"{key} was still parked when it was last seen. To wake it: {park.command}"
    return {key: why for key, why in left.items() if cluster_of(key) not in {*deleted, *staying}}
