"""What an old snapshot or image costs at most, and what to do with it."""

from dataclasses import replace

from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.money.storage import StorageLine
from gpu_warden.core.money.storage_rates import ARCHIVED_SNAPSHOT, SNAPSHOT, Rate

from .backups import Backup
from .shared import Context, difference

_ARCHIVE = "The archive bills 90 days at least, and a restore takes up to 72 hours."
_ARCHIVE_SNAPSHOT = f"Archive it, or delete it if nobody needs it. {_ARCHIVE}"
_ARCHIVE_IMAGE = (
    "Disable it and archive its snapshots, or delete it if nobody needs it. A disabled image cannot be launched, "
    f"and is no longer shared with other accounts. {_ARCHIVE}"
)
_CHECK_IMAGE = "First check that no parameter, image recipe, pipeline or other account still names it."
_CHECK_SNAPSHOT = "First check that no launch template or script still makes volumes from it."
_DELETE = (
    "Delete it if nobody needs it, which frees only the blocks that no other snapshot shares. "
    "The archive stores every block, so it could cost more."
)


def cost_at_most(backup: Backup, context: Context, rate: Rate = SNAPSHOT) -> float | None:
    """Snapshots are incremental, and EC2 gives only the full size of each."""
    price = context.price(rate)
    size = gigabytes(backup)
    return None if price is None or size is None else price * size


def gigabytes(backup: Backup) -> float | None:
    return total(snapshot.gigabytes for snapshot in backup.snapshots)


def backup_line(backup: Backup, tie: str, context: Context) -> StorageLine:
    """`may_be_seed` says that the volumes that were made from it could not be read."""
    cost = cost_at_most(backup, context)
    age = "It was last launched, or else made, on" if backup.is_image else "It was taken on"
    delete = "deregister-image --image-id {} --delete-associated-snapshots"
    line = StorageLine(
        resource=backup.resource,
        pattern=f"old {backup.resource.kind}",
        gigabytes=gigabytes(backup),
        cost=cost,
        saving=cost,
        cost_is_upper_bound=True,
        saving_is_upper_bound=True,
        evidence=f"{age} {backup.since:%Y-%m-%d}. {tie}",
        action=_DELETE,
        deletion=context.command(
            f"ec2 {delete if backup.is_image else 'delete-snapshot --snapshot-id {}'}", backup.resource.id
        ),
    )
    if all(snapshot.is_alone for snapshot in backup.snapshots):
        line = _archived(line, backup, context)
    check = _CHECK_IMAGE if backup.is_image else _CHECK_SNAPSHOT
    return replace(line, action=f"{check} {line.action}", command=line.command and f"# {line.command}")


def _archived(line: StorageLine, backup: Backup, context: Context) -> StorageLine:
    archive = "ec2 modify-snapshot-tier --snapshot-id {} --storage-tier archive"
    steps = [context.command("ec2 disable-image --image-id {}", backup.resource.id)] if backup.is_image else []
    steps += (context.command(archive, snapshot.resource.id) for snapshot in backup.snapshots)
    return replace(
        line,
        saving=difference(line.cost, cost_at_most(backup, context, ARCHIVED_SNAPSHOT)),
        action=_ARCHIVE_IMAGE if backup.is_image else _ARCHIVE_SNAPSHOT,
        command=" && ".join(steps),
    )
