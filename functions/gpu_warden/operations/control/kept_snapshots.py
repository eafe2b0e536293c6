"""The snapshots that no timer deletes, and deleting a host's snapshots when a person asks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gpu_warden.aws.snapshots import SNAPSHOT_OF, Snapshots
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Snapshot, billed
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.money.own_cost import SNAPSHOT_GIGABYTE
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds.host.kind import HostKind
from gpu_warden.kinds.host.model.state import HostState


def kept_snapshots(deployment: Deployment, loaded: Iterable[Record[Any]]) -> list[tuple[Resource, float]]:
    """Each host that has some, with their dollars a month. Those that outlast their date count too."""
    snapshots = [snapshot for snapshot in deployment.service(Snapshots).ours() if snapshot.status == "completed"]
    records = deployment.service(HostKind).records
    stored = {record.resource.id: record for record in loaded}
    keep = deployment.settings.training.keep_snapshots
    kept: dict[str, list[Snapshot]] = defaultdict(list)
    for snapshot in snapshots:
        state = stored.setdefault(snapshot.host_id, records.new(Resource(snapshot.host_id))).state
        retention = state.retention
        expiry = retention.ends(keep) if retention and retention.covers(snapshot) else None
        if not _is_being_terminated(state) and not (expiry and now() < expiry + DAY):
            kept[snapshot.host_id].append(snapshot)
    gigabytes = {host_id: sum(snapshot.gigabytes for snapshot in billed(its)) for host_id, its in kept.items()}
    return [(stored[host_id].resource, size * SNAPSHOT_GIGABYTE) for host_id, size in gigabytes.items()]


def delete_snapshots(
    deployment: Deployment, host_id: str, by: str, agrees: Callable[[Sequence[Snapshot]], bool]
) -> list[Snapshot]:
    service = deployment.service(Snapshots)
    _unless_being_terminated(deployment, host_id)
    snapshots = service.of(host_id)
    if kept := [snapshot.id for snapshot in snapshots if not snapshot.is_tagged]:
        raise Refused(
            f"Somebody has removed our tag from {', '.join(kept)}, which keeps all snapshots of {host_id}. "
            f"To delete them anyway, tag it again: {SNAPSHOT_OF} = {host_id}"
        )
    if not snapshots:
        raise Refused(f"gpu-warden keeps no snapshots of {host_id}.")
    if not agrees(snapshots):
        raise Refused("Nothing was deleted.")
    host = _unless_being_terminated(deployment, host_id).resource  # the answer may have taken long
    left = []
    for snapshot in snapshots:
        if service.delete(snapshot):
            reason = f"{by} deleted {snapshot.id}."
            deployment.history.add(Entry(at=now(), event=Event.SNAPSHOT_DELETED, resource=host, reason=reason))
        else:
            left.append(snapshot.id)
    if in_use := service.existing(left):
        raise Refused(f"An image needs {', '.join(sorted(in_use))}. Deregister it, and try again.")
    return snapshots


def _unless_being_terminated(deployment: Deployment, host_id: str) -> Record[HostState]:
    records = deployment.service(HostKind).records
    record = records.get(host_id) or records.new(Resource(host_id))
    if _is_being_terminated(record.state):
        raise Refused(f"{record.resource.label} is about to be terminated, which needs its snapshots.")
    return record


def _is_being_terminated(state: HostState) -> bool:
    return bool(state.retirement or state.termination) and not state.was_terminated
