"""Anything that gpu-warden looks at."""

import re
from dataclasses import dataclass, field

from .tags import Tags, owner_of

HOST_PREFIX = "i-"
INSTANCE_ID = re.compile(r"i-[0-9a-f]{8,32}")


@dataclass(frozen=True)
class Resource:
    id: str
    name: str = ""
    type: str = ""
    hourly: float | None = None
    tags: Tags = field(default_factory=dict)

    # The engine fills these in. They are not stored, since a table serves one account and region.
    kind: str = ""
    account: str = ""
    region: str = ""
    link: str = ""  # to its page in the AWS console

    @property
    def owner(self) -> str:
        return owner_of(self.tags)

    @property
    def label(self) -> str:
        return self.name or self.id


def by_price(resource: Resource) -> tuple[float, str]:
    """A sort key that puts the most expensive first."""
    return -(resource.hourly or 0), resource.id
