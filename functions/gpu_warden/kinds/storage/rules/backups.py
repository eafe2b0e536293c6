"""Which old snapshots and images came from GPU hosts, and may be advised on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import written_value
from gpu_warden.core.units import DAY

from .shared import keeper_of

OLD = 90 * DAY
NO_VOLUME = "vol-ffffffff"  # a copy has this one
_HOST_OR_VOLUME = re.compile(r"\b(?:i|vol)-[0-9a-f]+")
_GPU_WORDS = re.compile(r"gpu|(?<![a-z])cuda|nvidia|dlami|deep.?learning|\b[gp]\d[\w-]*\.\d*x?large", re.IGNORECASE)
_MADE_BY_A_KEEPER = re.compile("AWS Backup service|Created for policy: policy-|^AwsBackup_|^DLM_policy-")


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    resource: Resource
    began: datetime
    volume_id: str = NO_VOLUME
    description: str = ""
    gigabytes: float | None  # with all its blocks, also those that other snapshots share
    is_standard: bool = True  # it is complete, and not in the archive
    is_ours: bool = False
    is_alone: bool = False  # its volume is known to have no other


@dataclass(frozen=True, kw_only=True)
class Image:
    resource: Resource
    last_used: datetime  # when it was last launched, or else made
    description: str = ""
    source_host: str = ""
    snapshot_ids: tuple[str, ...] = ()
    is_protected: bool = False  # it is public, not ready yet, or protected from deregistration


class Backup(NamedTuple):
    """An image with the snapshots that only it uses, or one snapshot that no image uses."""

    resource: Resource
    since: datetime
    snapshots: Sequence[Snapshot]
    words: str  # all that could say where it came from

    @property
    def is_image(self) -> bool:
        return self.resource.kind == "image"


def is_old(snapshot: Snapshot, now: datetime) -> bool:
    """Whether it is old, and no tool's to expire."""
    is_kept = snapshot.is_ours or _has_keeper(snapshot.resource, snapshot.description)
    return snapshot.is_standard and snapshot.began < now - OLD and not is_kept


def with_lone_ones_marked(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """They must be all of the account's. A copy may share blocks with other copies, so none is alone."""
    counts = Counter(snapshot.volume_id for snapshot in snapshots)
    return [replace(each, is_alone=each.volume_id != NO_VOLUME and counts[each.volume_id] == 1) for each in snapshots]


def old_backups(snapshots: Sequence[Snapshot], images: Sequence[Image], now: datetime) -> list[Backup]:
    """No snapshot is in two of them."""
    old = {snapshot.resource.id: snapshot for snapshot in snapshots if is_old(snapshot, now)}
    uses = Counter(name for image in images for name in set(image.snapshot_ids))
    backups = [Backup(each.resource, each.began, [each], _words(each)) for name, each in old.items() if not uses[name]]
    for image in images:
        if image.is_protected or image.last_used >= now - OLD or _has_keeper(image.resource, image.description):
            continue
        own = [old[name] for name in dict.fromkeys(image.snapshot_ids) if name in old and uses[name] == 1]
        if own and all(name in old for name in image.snapshot_ids):
            words = " ".join([image.source_host, image.description, _labels(image.resource), *map(_words, own)])
            backups.append(Backup(image.resource, image.last_used, own, words))
    return backups


class GpuHosts:
    """Ties a backup to a GPU host. EC2 forgets a terminated host within the hour, and then only words are left."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self._labels: dict[str, str] = {}  # by the ids of each host and its volumes
        self._names: set[str] = set()
        for host in hosts:
            self._labels |= dict.fromkeys([host.id, *(volume.id for volume in host.volumes)], host.label)
            self._names.add(written_value(host.tags, "name"))

    def tie(self, backup: Backup) -> str:
        """Returns the sentence that ties it to one, or nothing."""
        for name in _HOST_OR_VOLUME.findall(backup.words):
            if name in self._labels:
                return f"It came from the GPU host {self._labels[name]}."
        if backup.resource.name and backup.resource.name in self._names:
            return "It has the name of a GPU host."
        return "Its name, description or tags mention GPUs." if _GPU_WORDS.search(backup.words) else ""


def _has_keeper(resource: Resource, description: str) -> bool:
    return bool(keeper_of(resource.tags)) or any(map(_MADE_BY_A_KEEPER.search, (resource.name, description)))


def _labels(resource: Resource) -> str:
    return " ".join([resource.name, *resource.tags, *resource.tags.values()])


def _words(snapshot: Snapshot) -> str:
    return f"{snapshot.volume_id} {snapshot.description} {_labels(snapshot.resource)}"
