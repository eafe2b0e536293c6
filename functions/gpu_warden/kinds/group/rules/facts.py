"""An Auto Scaling group and its members, as AWS describes them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gpu_warden.core.facts.ec2 import Hardware, Host
from gpu_warden.core.policy import Policy
from gpu_warden.core.tags import OWN_SIZES, ROLE, Role, Tags, is_silenced
from gpu_warden.core.units import iso

IN_SERVICE = "InService"
BACKSTOP = "gpu-warden-opening"  # the name of our scheduled action


@dataclass(frozen=True)
class Sizes:
    """The two sizes that we change. A group's maximum is never ours."""

    minimum: int
    desired: int

    def __str__(self) -> str:
        return f"minimum {self.minimum}, desired {self.desired}"


ZERO = Sizes(0, 0)


@dataclass(frozen=True)
class Backstop:
    """A one-time scheduled action that raises a group at its opening, and needs neither us nor its tags."""

    at: datetime
    minimum: int  # it names no other size, so it can never terminate a member


class Place(NamedTuple):
    """What a group says of one of its members."""

    lifecycle: str = IN_SERVICE
    is_protected: bool = False  # from scale-in
    weight: int = 1


class Template(NamedTuple):
    id: str
    version: str


@dataclass(frozen=True, kw_only=True)
class Group:
    name: str
    created: datetime
    sizes: Sizes
    maximum: int
    tags: Tags = field(default_factory=dict)
    places: Mapping[str, Place] = field(default_factory=dict)  # by instance id
    operator: str = ""  # the AWS service that owns it
    has_warm_pool: bool = False
    suspended: frozenset[str] = frozenset()
    templates: frozenset[Template] = frozenset()
    launch_configuration: str = ""
    images: frozenset[str] = frozenset()  # those that override its templates'

    @property
    def capacity(self) -> int:
        """What is in service, in the unit of its sizes."""
        return sum(place.weight for place in self.places.values() if place.lifecycle == IN_SERVICE)

    @property
    def is_in_reach(self) -> bool:
        """Whether its tags let IAM allow us to change it."""
        return OWN_SIZES in self.tags or self.tags.get(ROLE, "").lower() == Role.INFERENCE

    def marker(self, own: Sizes) -> str:
        """The value of the tag that keeps those sizes. It names the creation time, since tags get copied."""
        return f"min={own.minimum} desired={own.desired} created={iso(self.created)}"

    @property
    def marked_sizes(self) -> Sizes | None:
        """The sizes in its marker, unless that is unreadable or was copied from another group."""
        match = re.fullmatch(r"min=([0-9]{1,9}) desired=([0-9]{1,9}) created=(\S+)", self.tags.get(OWN_SIZES, ""))
        is_ours = match and match[3] == iso(self.created) and int(match[1]) <= int(match[2])
        return Sizes(int(match[1]), int(match[2])) if match and is_ours else None

    def restored(self, own: Sizes) -> Sizes:
        """Raises each size to its own, as far as the maximum allows, and lowers neither."""
        desired = max(self.sizes.desired, min(own.desired, self.maximum))
        return Sizes(max(self.sizes.minimum, min(own.minimum, desired)), desired)


@dataclass(frozen=True, kw_only=True)
class Member:
    host: Host
    policy: Policy  # from its own tags, read as if it had opted in
    hardware: Hardware | None = None
    hourly: float | None = None

    @property
    def has_a_role(self) -> bool:
        """Whether it has tried to opt in by itself."""
        return ROLE in self.host.tags and not is_silenced(self.host.tags)


@dataclass(frozen=True, kw_only=True)
class Details:
    """What takes calls of its own, and so is read only for a group that is due."""

    policies: tuple[str, ...] = ()
    schedules: tuple[str, ...] = ()
    is_refreshing: bool = False
    missing: str = ""  # what new members would be launched from, if it is gone
    protected: tuple[str, ...] = ()  # the members that EC2 protects from termination or from stops
    snoozed: tuple[str, ...] = ()  # those that a command or a button has snoozed
    failure: str = ""  # the above could not be read
