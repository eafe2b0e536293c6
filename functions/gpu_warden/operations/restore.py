"""Launching a terminated training host again from its snapshots."""

from gpu_warden.core.ec2 import Host, Power
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.tags import FINISHED
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import now
from gpu_warden.kinds.host.kind import HostKind
from gpu_warden.kinds.host.relaunch import relaunch
from gpu_warden.kinds.host.rules.state import Blueprint
from gpu_warden.kinds.host.snapshots import Snapshots

from .refused import Refused


def restore(deployment: Deployment, host_id: str, by: str) -> tuple[str, Blueprint]:
    """Returns the new host's id."""
    record = deployment.service(HostKind).records.get(host_id)
    if not record or not (termination := record.state.termination):
        for host in deployment.instances.by_id([host_id]):
            _refuse_if_alive(host)
        raise Refused(f"gpu-warden did not terminate {host_id}, or its snapshots expired long ago.")
    kept = {snapshot.id for snapshot in deployment.service(Snapshots).ours()}
    if lost := [volume.snapshot for volume in termination.blueprint.volumes if volume.snapshot not in kept]:
        raise Refused(f"{host_id} cannot be restored: {', '.join(lost)} no longer exists.")
    earlier = [one for one in deployment.history.between(termination.at, now(), host_id) if one.event is Event.RESTORED]
    for host in deployment.instances.by_id([str(entry.evidence["as"]) for entry in earlier]):
        if host.power is not Power.GONE:
            raise Refused(f"{host_id} has been restored already, as {host.id}.")
    tags = {key: value for key, value in record.resource.tags.items() if key != FINISHED and not key.startswith("aws:")}
    new_id = relaunch(deployment.clients, host_id, record.resource.type, termination.blueprint, tags)
    deployment.history.add(
        Entry(
            at=now(),
            event=Event.RESTORED,
            resource=record.resource,
            reason=f"{by} restored it as {new_id}.",
            evidence={"as": new_id, "by": by},
        )
    )
    return new_id, termination.blueprint


def _refuse_if_alive(host: Host) -> None:
    if host.is_down:
        raise Refused(
            f"{host.label} is only stopped, so it needs no restoring. To start it: gpu-warden start {host.id}"
        )
    if host.power is not Power.GONE:
        raise Refused(f"gpu-warden did not terminate {host.label}: it is running.")
