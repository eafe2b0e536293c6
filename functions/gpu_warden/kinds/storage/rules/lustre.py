"""Lustre file systems that hardly anything read or wrote all week."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gpu_warden.core.facts.signals import Point
from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.money.storage import StorageLine
from gpu_warden.core.money.storage_rates import lustre_rate
from gpu_warden.core.money.usage import WEEK
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR

from .shared import GIGABYTE, Context, keeper_of

QUIET_BYTES = GIGABYTE  # in the week. One that nobody uses still shows a trickle.
FEWEST_HOURS = 0.95 * (WEEK / HOUR)
_THEN = "Deleting it takes no backup, and the saving leaves out what the copy costs."
_EXPORT = (
    "Export it to S3, which overwrites the objects of changed files. Delete it once that task has succeeded, "
    f"and whatever lies outside its linked folders is copied too. {_THEN}"
)
_BACK_UP = f"Back it up, and delete it once the backup is available. {_THEN}"
_COPY = f"Copy its files to S3 from a host that mounts it, and then delete it. {_THEN}"


@dataclass(frozen=True, kw_only=True)
class FileSystem:
    resource: Resource  # its type is the deployment's, such as SCRATCH_2
    gigabytes: int | None
    storage_type: str = "SSD"
    throughput: int | None = None  # MB/s for each TiB
    has_own_link: bool = False  # to S3, made with the file system rather than as an association
    reads: Sequence[Point] = ()  # bytes in each hour
    writes: Sequence[Point] = ()

    @property
    def bytes_moved(self) -> float:
        return sum(point.value for point in (*self.reads, *self.writes))

    @property
    def is_in_use(self) -> bool:
        return self.bytes_moved >= QUIET_BYTES

    @property
    def can_be_judged(self) -> bool:
        return min(len(self.reads), len(self.writes)) >= FEWEST_HOURS and not keeper_of(self.resource.tags)


def monthly_cost(system: FileSystem, context: Context) -> float | None:
    if not system.gigabytes:
        return None
    return times(context.price(lustre_rate(system.storage_type, system.throughput)), system.gigabytes)


def idle_line(system: FileSystem, linked: Collection[str] | None, context: Context) -> StorageLine:
    """`linked` holds the ids of those that have an association with S3, if they could be read."""
    name = system.resource.id
    action, command = _COPY, ""
    if system.has_own_link or name in (linked or ()):
        export = (
            "fsx create-data-repository-task --file-system-id {} --type EXPORT_TO_REPOSITORY --report Enabled=false"
        )
        action, command = _EXPORT, context.command(export, name)
    elif linked is not None and system.resource.type.startswith("PERSISTENT"):
        action, command = _BACK_UP, context.command("fsx create-backup --file-system-id {}", name)
    cost = monthly_cost(system, context)
    return StorageLine(
        resource=system.resource,
        pattern="idle Lustre file system",
        gigabytes=system.gigabytes,
        cost=cost,
        saving=cost,
        saving_is_upper_bound=True,
        evidence=f"It read and wrote {system.bytes_moved / 2**20:,.0f} MB this week.",
        action=action,
        command=command,
        deletion=context.command("fsx delete-file-system --file-system-id {}", name),
    )
