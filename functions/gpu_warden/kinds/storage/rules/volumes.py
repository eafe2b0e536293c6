"""Volumes that are attached to nothing, and those that would be cheaper as gp3."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from math import ceil

from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.money.audit import LEAST_SAVING
from gpu_warden.core.money.storage import StorageLine
from gpu_warden.core.money.storage_rates import GP3_THROUGHPUT, SNAPSHOT, iops_rate, volume_rate
from gpu_warden.core.resource import Resource

from .shared import Context, Judged, difference, keeper_of, not_judged

GP3_IOPS = 3000  # these two come with every gp3 volume
GP3_MIB_A_SECOND = 125
IO2_FIRST_TIER = 32_000  # IOPS, above which we have no price
_SNAPSHOT_FIRST = (
    "If its owner no longer needs it, snapshot and delete it. The command deletes it only once the snapshot is "
    "complete. If it gives up after ten minutes, run it again when that snapshot is. "
)
_NET_SAVING = "The saving is net of a snapshot of a full volume."
_NO_SURE_SAVING = "A snapshot of a full volume would cost more, so this saves only if it is mostly empty."
_TO_GP3 = (
    "Change it to gp3 with the same performance, and in any template that made it. "
    "It stays in use meanwhile, and the change cannot be cancelled."
)


@dataclass(frozen=True, kw_only=True)
class Volume:
    resource: Resource
    gigabytes: int
    iops: int = 0
    mib_a_second: int = 0
    is_unattached: bool = False
    hosts: tuple[str, ...] = ()
    is_managed: bool = False  # by an AWS service
    can_be_gp3: bool = True  # it cannot on an Outpost, or if several hosts may attach it


def judge_volumes(volumes: Iterable[Volume], priced_hosts: Collection[str], context: Context) -> Judged:
    """The disks of `priced_hosts` are elsewhere in the audit. Each volume gets one line at most."""
    lines = []
    kept = []
    for volume in volumes:
        is_old_type = volume.resource.type in ("gp2", "io1") and volume.can_be_gp3
        if not (volume.is_unattached or is_old_type) or any(host in priced_hosts for host in volume.hosts):
            continue
        if volume.is_managed or keeper_of(volume.resource.tags):
            kept.append((volume.resource, monthly_cost(volume, context)))
        elif volume.is_unattached:
            lines.append(_unattached(volume, context))
        elif (line := _to_gp3(volume, context)).saving is None or line.saving >= LEAST_SAVING:
            lines.append(line)
    return Judged(lines, not_judged("volume", "(unattached, gp2 or io1) that Kubernetes or AWS manages", kept))


def monthly_cost(volume: Volume, context: Context) -> float | None:
    kind = volume.resource.type
    if kind == "io2" and volume.iops > IO2_FIRST_TIER:
        return None
    parts = [times(context.price(volume_rate(kind)), volume.gigabytes)]
    if kind in ("io1", "io2"):
        parts.append(times(context.price(iops_rate(kind)), volume.iops))
    if kind == "gp3" and volume.iops > GP3_IOPS:
        parts.append(times(context.price(iops_rate(kind)), volume.iops - GP3_IOPS))
    if kind == "gp3" and volume.mib_a_second > GP3_MIB_A_SECOND:
        parts.append(times(context.price(GP3_THROUGHPUT), (volume.mib_a_second - GP3_MIB_A_SECOND) / 1024))
    return total(parts)


def _unattached(volume: Volume, context: Context) -> StorageLine:
    resource = volume.resource
    cost = monthly_cost(volume, context)
    saving = difference(cost, times(context.price(SNAPSHOT), volume.gigabytes))
    may_cost_more = saving is not None and saving <= 0
    create = "ec2 create-snapshot --volume-id {} --description {} --query SnapshotId --output text"
    steps = [
        f"snapshot=$({context.command(create, resource.id, f'{resource.id} before deletion')})",
        context.command('ec2 wait snapshot-completed --snapshot-ids "$snapshot"'),
        context.command("ec2 delete-volume --volume-id {}", resource.id),
    ]
    return StorageLine(
        resource=resource,
        pattern="unattached volume",
        gigabytes=volume.gigabytes,
        cost=cost,
        saving=cost if may_cost_more else saving,
        saving_is_upper_bound=may_cost_more,
        evidence="EC2 does not say since when, or which host had it.",
        action=_SNAPSHOT_FIRST + (_NO_SURE_SAVING if may_cost_more else _NET_SAVING),
        command=" && ".join(steps),
    )


def _to_gp3(volume: Volume, context: Context) -> StorageLine:
    resource = volume.resource
    after = _as_gp3(volume)
    cost = monthly_cost(volume, context)
    change = "ec2 modify-volume --volume-id {} --volume-type gp3 --iops {} --throughput {}"
    return StorageLine(
        resource=resource,
        pattern=f"{resource.type} volume",
        gigabytes=volume.gigabytes,
        cost=cost,
        saving=difference(cost, monthly_cost(after, context)),
        evidence=f"It is attached to {', '.join(volume.hosts) or 'a host'}.",
        action=_TO_GP3 + (" A gp3 volume's latency is less even than io1's." if resource.type == "io1" else ""),
        command=context.command(change, resource.id, after.iops, after.mib_a_second),
    )


def _as_gp3(volume: Volume) -> Volume:
    """Returns it with at least the IOPS and the throughput that it can reach today."""
    if volume.resource.type == "gp2":
        iops = min(3 * volume.gigabytes, 16_000)
        speed = 128 if volume.gigabytes <= 170 else 250
    else:  # an io1 volume moves 256 KiB at a time up to 500 MiB/s, and beyond that 16 KiB
        iops = volume.iops
        speed = ceil(max(min(iops / 4, 500), iops / 64))
    resource = replace(volume.resource, type="gp3")
    return replace(volume, resource=resource, iops=max(iops, GP3_IOPS), mib_a_second=max(speed, GP3_MIB_A_SECOND))
