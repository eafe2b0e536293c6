"""Launching a terminated training host again from its snapshots."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from gpu_warden.aws.snapshots import Snapshots
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host, Power, Snapshot
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import FINISHED, NEXT_TYPE
from gpu_warden.core.units import DAY
from gpu_warden.engine.capabilities.starter import change_record
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds.host.kind import HostKind
from gpu_warden.kinds.host.model.state import Blueprint, HostState, SavedCopy, Termination
from gpu_warden.kinds.host.training.blueprint import for_another_type, relaunch


class Relaunched(NamedTuple):
    id: str
    blueprint: Blueprint
    has_local_files: bool
    label: str  # of the old host
    failed_snapshots: Sequence[str]  # later ones than those that it was made from


def restore(deployment: Deployment, host_id: str, by: str, as_type: str = "", subnet: str = "") -> Relaunched:
    records = deployment.service(HostKind).records
    record = records.get(host_id)
    for host in () if record and record.state.was_terminated else deployment.instances.by_id([host_id]):
        _refuse_if_alive(host)
    if not record or not (termination := record.state.termination):
        if left := ", ".join(snapshot.id for snapshot in deployment.service(Snapshots).of(host_id)):
            raise Refused(f"This stack has no record of terminating {host_id}. Make volumes from its snapshots: {left}")
        raise Refused(f"gpu-warden did not terminate {host_id}, or its snapshots are gone.")
    if termination.kept_until:  # first, since whatever follows can fail or be interrupted
        until = now() + deployment.settings.training.keep_snapshots
        change_record(records, record.resource, partial(_kept_until, until))
    entries = deployment.history.between(termination.at, now(), host_id)
    earlier_ids = [str(entry.evidence["as"]) for entry in entries if entry.event is Event.RESTORED]
    for host in deployment.instances.by_id(earlier_ids):
        if host.power is not Power.GONE:
            raise Refused(f"{host_id} has been restored already, as {host.id}. `gpu-warden resize` changes its type.")
    snapshots = deployment.service(Snapshots).of(host_id)
    blueprint, failed = _with_newest_snapshots(termination.blueprint, host_id, snapshots)
    blueprint = replace(blueprint, subnet=subnet or blueprint.subnet)
    if as_type not in ("", record.resource.type):
        blueprint = for_another_type(deployment, blueprint, record.resource.type, as_type)
    kept = (key for key in record.resource.tags if key not in (FINISHED, NEXT_TYPE) and not key.startswith("aws:"))
    tags = {key: record.resource.tags[key] for key in kept}
    new_id = relaunch(deployment.clients, host_id, as_type or record.resource.type, blueprint, tags)
    copies = termination.copies or _copied_by_release_0_1(deployment, host_id, termination)
    _hand_over(deployment, copies, Resource(new_id, tags=tags), [host_id, *earlier_ids])
    reason = f"{by} restored it as {new_id}."
    evidence = {"as": new_id, "by": by}
    entry = Entry(at=now(), event=Event.RESTORED, resource=record.resource, reason=reason, evidence=evidence)
    deployment.history.add(entry)
    return Relaunched(new_id, blueprint, bool(copies), record.resource.label, failed)


def _with_newest_snapshots(
    blueprint: Blueprint, host_id: str, snapshots: Sequence[Snapshot]
) -> tuple[Blueprint, list[str]]:
    """A host that ran to its end has later ones than its blueprint names. Also returns those of them that failed."""
    by_id = {snapshot.id: snapshot for snapshot in snapshots}
    if lost := [snapshot_id for snapshot_id in blueprint.snapshots if snapshot_id not in by_id]:
        raise Refused(f"{host_id} cannot be restored: {', '.join(lost)} no longer exists.")
    by_volume = {snapshot.volume_id: snapshot for snapshot in snapshots}
    newest = {old: by_volume[by_id[old].volume_id] for old in blueprint.snapshots}
    if failed := [snapshot.id for snapshot in newest.values() if snapshot.status == "error"]:
        return blueprint, failed  # all from one moment, since a file system may span several volumes
    if pending := [snapshot.id for snapshot in newest.values() if snapshot.status == "pending"]:
        raise Refused(f"{pending[0]}, which has the last writes of {host_id}, is not complete yet. Try again soon.")
    volumes = tuple(replace(volume, snapshot=newest[volume.snapshot].id) for volume in blueprint.volumes)
    return replace(blueprint, volumes=volumes), []


def _kept_until(until: datetime, record: Record[HostState]) -> Record[HostState]:
    termination = record.state.termination
    if not (termination and termination.kept_until):
        return record
    termination = replace(termination, kept_until=max(termination.kept_until, until))
    return replace(record, state=replace(record.state, termination=termination))


def _hand_over(deployment: Deployment, copies: Sequence[SavedCopy], heir: Resource, holders: Sequence[str]) -> None:
    """The new host has them before the old ones give them up, so that a failure loses none."""
    addresses = {copy.address for copy in copies}

    def having(wanted: Sequence[SavedCopy], record: Record[HostState]) -> Record[HostState]:
        others = (copy for copy in record.state.copies if copy.address not in addresses)
        return replace(record, state=replace(record.state, copies=(*others, *wanted)))

    if copies:
        change_record(deployment.service(HostKind).records, heir, partial(having, copies))
        for holder in holders:
            change_record(deployment.service(HostKind).records, Resource(holder), partial(having, ()))


def _copied_by_release_0_1(deployment: Deployment, host_id: str, termination: Termination) -> list[SavedCopy]:
    """That release kept the address nowhere but in the reason for the stop, and the size not at all."""
    keep_stopped = deployment.settings.training.keep_stopped
    entries = deployment.history.between(termination.at - keep_stopped - 7 * DAY, termination.at, host_id)
    last_stop = [entry for entry in entries if entry.event is Event.STOPPED][-1:]
    found = ((entry.at, re.search(r"s3://\S+Z\.tar(?=\.$)", entry.reason)) for entry in last_stop)
    return [SavedCopy(address=address[0], size=0, made=at, boot=at) for at, address in found if address]


def _refuse_if_alive(host: Host) -> None:
    if host.is_down:
        advice = f"To start it: gpu-warden start {host.id}"
        raise Refused(f"{host.label} is only stopped, so it needs no restoring. {advice}")
    if host.power is not Power.GONE:
        raise Refused(f"gpu-warden did not terminate {host.label}: it is running.")
