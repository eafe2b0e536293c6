"""Large Studio spaces, whose disks bill while they have no app."""

from typing import NamedTuple

from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.money.storage import StorageLine
from gpu_warden.core.money.storage_rates import STUDIO_SPACE
from gpu_warden.core.resource import Resource

from .shared import Context

LARGE_GIGABYTES = 100


class Space(NamedTuple):
    domain: str
    name: str
    gigabytes: int | None
    profile: str = ""  # of the user who owns it


def space_line(space: Space, gigabytes: int, context: Context) -> StorageLine:
    cost = times(context.price(STUDIO_SPACE), gigabytes)
    owner = f" It belongs to the user profile {space.profile}." if space.profile else ""
    return StorageLine(
        resource=Resource(f"space/{space.domain}/{space.name}", space.name, kind="space"),
        pattern="large space with no app",
        gigabytes=gigabytes,
        cost=cost,
        saving=cost,
        saving_is_upper_bound=True,
        evidence=f"It has no app now, and SageMaker does not say when it last had one.{owner}",
        action="Its disk cannot shrink. If its owner is done with it, they should copy its files to S3 and delete it.",
        deletion=context.command("sagemaker delete-space --domain-id {} --space-name {}", space.domain, space.name),
    )
