"""Reading a region's volumes, snapshots and images."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from gpu_warden.aws.account import gpu_hosts
from gpu_warden.aws.clients import FAILURES, Json, is_lasting, parse_each, tag_map
from gpu_warden.aws.snapshots import SNAPSHOT_OF
from gpu_warden.core.chunks import chunks
from gpu_warden.core.resource import Resource
from gpu_warden.engine.capabilities.survey import Survey

from .rules.backup_advice import backup_line, cost_at_most, gigabytes
from .rules.backups import NO_VOLUME, OLD, Backup, GpuHosts, Image, Snapshot, is_old, old_backups, with_lone_ones_marked
from .rules.shared import GIGABYTE, Context, Judged, not_judged
from .rules.volumes import Volume, judge_volumes

MOST_LISTED = 20_000  # volumes or snapshots. Pages come one after another, so more would keep a person waiting.
MOST_IMAGES = 100  # whose users are looked for, ten to a call
_EVERY_VERSION = [{"OptionName": "version-depth", "OptionValues": ["10000"]}]
_USERS_IN_EC2 = [
    {"ResourceType": "ec2:Instance"},
    {"ResourceType": "ec2:LaunchTemplate", "ResourceTypeOptions": _EVERY_VERSION},
]


def read_volumes(survey: Survey, context: Context, priced_hosts: Collection[str]) -> Judged:
    listed = _listing(survey, "describe_volumes", "Volumes", MOST_LISTED + 1)
    volumes = parse_each(listed[:MOST_LISTED], _volume, survey.report, name="VolumeId")
    lines, unseen = judge_volumes(volumes, priced_hosts, context)
    return Judged(lines, [*unseen, *_cut_short("Volumes", listed)])


def read_backups(survey: Survey, context: Context) -> Judged:
    listed = _listing(survey, "describe_snapshots", "Snapshots", MOST_LISTED + 1, OwnerIds=["self"])
    snapshots = list(parse_each(listed[:MOST_LISTED], _snapshot, survey.report, name="SnapshotId"))
    unseen = _cut_short("Snapshots", listed)
    if not any(is_old(snapshot, context.now) for snapshot in snapshots):
        return Judged(unseen=unseen)
    if len(snapshots) == len(listed):
        snapshots = with_lone_ones_marked(snapshots)
    # An image that was left out would make its snapshots look unused, so an unreadable one fails them all.
    every_image: Json = {"Owners": ["self"], "IncludeDisabled": True, "IncludeDeprecated": True}
    images = list(map(_image, _listing(survey, "describe_images", "Images", None, **every_image)))
    lines, more_unseen = _judge_backups(survey, context, old_backups(snapshots, images, context.now))
    return Judged(lines, [*more_unseen, *unseen])


def _judge_backups(survey: Survey, context: Context, backups: Sequence[Backup]) -> Judged:
    def costs(some: Sequence[Backup]) -> list[tuple[Resource, float | None]]:
        return [(backup.resource, cost_at_most(backup, context)) for backup in some]

    hosts = GpuHosts(host for host, _ in gpu_hosts(survey.account, with_terminated=True))
    ties = {backup.resource.id: hosts.tie(backup) for backup in backups}
    tied = sorted((each for each in backups if ties[each.resource.id]), key=lambda each: -(gigabytes(each) or 0))
    seeds = survey.attempt("the volumes made from old snapshots", partial(_seeds, survey, tied, context.now))
    tied = [backup for backup in tied if not any(each.resource.id in (seeds or ()) for each in backup.snapshots)]
    images = [backup for backup in tied if backup.is_image]
    unused = survey.attempt("the users of old images", partial(_unused, survey, images[:MOST_IMAGES])) or set()
    advised = (backup for backup in tied if not backup.is_image or backup.resource.id in unused)
    untied = [backup for backup in backups if not ties[backup.resource.id]]
    return Judged(
        [backup_line(backup, ties[backup.resource.id], context) for backup in advised],
        not_judged("old backup", "(a snapshot or an image) that nothing ties to a GPU host", costs(untied))
        + not_judged("old image", f"beyond the {MOST_IMAGES} largest", costs(images[MOST_IMAGES:])),
    )


def _seeds(survey: Survey, backups: Sequence[Backup], now: datetime) -> set[str]:
    """Returns the ids of their snapshots from which a volume was made lately."""
    ids = [snapshot.resource.id for backup in backups for snapshot in backup.snapshots]
    filters = ([{"Name": "snapshot-id", "Values": list(batch)}] for batch in chunks(ids, size=200))
    made = (volume for of in filters for volume in _listing(survey, "describe_volumes", "Volumes", None, Filters=of))
    return {volume["SnapshotId"] for volume in made if volume["CreateTime"] >= now - OLD}


def _unused(survey: Survey, images: Sequence[Backup]) -> set[str]:
    """Returns the ids of those that nothing is seen to name."""
    ids = [image.resource.id for image in images]
    ask = partial(_listing, survey, "describe_image_references", "ImageReferences", None, ResourceTypes=_USERS_IN_EC2)

    def used(**more: bool) -> set[str]:
        return {user["ImageId"] for batch in chunks(ids, size=10) for user in ask(ImageIds=batch, **more)}

    try:
        return set(ids) - used(IncludeAllResourceTypes=True)
    except FAILURES as error:  # that needs the right to read parameters, which the audit does not ask for
        if not is_lasting(error):
            raise
        return set(ids) - used()


def _listing(survey: Survey, operation: str, key: str, most: int | None, **request: Any) -> list[Json]:
    survey.account.instances.reads.wait()
    paginator: Any = survey.account.clients.ec2.get_paginator(operation)  # type: ignore[call-overload]
    size = {} if "ImageIds" in request else {"PageSize": 1000}
    pages = paginator.paginate(**request, PaginationConfig={"MaxItems": most, **size})
    return [item for page in pages for item in page.get(key, [])]


def _cut_short(what: str, listed: Sequence[Json]) -> list[str]:
    return [f"{what} beyond the first {MOST_LISTED:,}."] if len(listed) > MOST_LISTED else []


def _resource(described: Json, key: str, kind: str) -> Resource:
    tags = tag_map(described.get("Tags", []))
    name = tags.get("Name") or described.get("Name", "")
    return Resource(described[key], name, described.get("VolumeType", ""), tags=tags, kind=kind)


def _volume(described: Json) -> Volume:
    return Volume(
        resource=_resource(described, "VolumeId", "volume"),
        gigabytes=int(described["Size"]),
        iops=described["Iops"] if described["VolumeType"] in ("io1", "io2") else described.get("Iops", 0),
        mib_a_second=described.get("Throughput", 0),
        is_unattached=described.get("State") == "available",
        hosts=tuple(link["InstanceId"] for link in described.get("Attachments", []) if link.get("InstanceId")),
        is_managed=described.get("Operator", {}).get("Managed", False),
        can_be_gp3=described.get("State") == "in-use"
        and not (described.get("MultiAttachEnabled") or described.get("OutpostArn")),
    )


def _snapshot(described: Json) -> Snapshot:
    resource = _resource(described, "SnapshotId", "snapshot")
    description = described.get("Description", "")
    full_bytes = described.get("FullSnapshotSizeInBytes")
    return Snapshot(
        resource=resource,
        began=described["StartTime"],
        volume_id=described.get("VolumeId") or NO_VOLUME,
        description=description,
        gigabytes=full_bytes / GIGABYTE if full_bytes else described.get("VolumeSize"),
        is_standard=described["State"] == "completed"
        and described.get("StorageTier") != "archive"
        and not described.get("RestoreExpiryTime"),
        is_ours=SNAPSHOT_OF in resource.tags or description.startswith("gpu-warden:"),
    )


def _image(described: Json) -> Image:
    disks = (mapping.get("Ebs", {}) for mapping in described.get("BlockDeviceMappings", []))
    times = filter(None, (described["CreationDate"], described.get("LastLaunchedTime")))
    return Image(
        resource=_resource(described, "ImageId", "image"),
        last_used=max(map(datetime.fromisoformat, times)),
        description=f"{described.get('Name', '')} {described.get('Description', '')}",
        source_host=described.get("SourceInstanceId", ""),
        snapshot_ids=tuple(disk["SnapshotId"] for disk in disks if disk.get("SnapshotId")),
        is_protected=described.get("Public", False)
        or described["State"] not in ("available", "disabled")
        or described.get("DeregistrationProtection", "disabled") != "disabled",
    )
