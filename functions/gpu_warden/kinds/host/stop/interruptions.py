"""Noting that AWS takes a GPU Spot instance back, for the digest. Nothing is done about it."""

from collections.abc import Collection

from gpu_warden.clock import now
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.tags import is_silenced
from gpu_warden.core.units import iso
from gpu_warden.engine.deployment import Deployment


def note_interruptions(deployment: Deployment, host_ids: Collection[str]) -> None:
    """An event can come twice, and a boot ends only once, so the entry names the boot."""
    for host in deployment.instances.by_id(host_ids):
        hardware = deployment.instance_types.hardware_of(host.type) if host.is_spot else None
        if hardware and hardware.gpus and not is_silenced(host.tags):
            entry = Entry(
                at=now(),
                event=Event.INTERRUPTED,
                resource=host.resource(None),
                reason="AWS announced that it takes this Spot instance back.",
                evidence={"boot": iso(host.booted)},
            )
            deployment.history.add(entry)
