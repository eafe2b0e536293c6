"""What `enroll` needs from a kind. Its folder has that in enroll.py."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from gpu_warden.aws.account import Account
from gpu_warden.core.policy import Policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import Role


@dataclass(frozen=True)
class EnrollOptions:
    role: str | None = None
    hours: str | None = None
    idle_after: str | None = None
    owner: str | None = None
    translate: bool = True
    schedule_table: str | None = None


class Enroller(ABC):
    """Finds and tags the resources of one kind. It needs no stack."""

    noun: ClassVar[str]
    roles: ClassVar[tuple[Role, ...]]  # the first is its usual one
    sees_idleness: ClassVar[bool] = False  # if not, idle-after does not apply, and only its own hours do
    only_by_name: ClassVar[bool] = False  # no filter picks one, and a name means one only if it means nothing else

    def __init__(self, account: Account, options: EnrollOptions) -> None:
        self.account = account
        self.options = options

    @abstractmethod
    def candidates(self) -> list[Resource]:
        """Lists all that could opt in."""

    @abstractmethod
    def tag(self, resource: Resource, tags: dict[str, str]) -> None:
        """Writes those tags, and leaves its others."""

    def instead(self, resource: Resource) -> str:
        """What to enroll in its place, if its own tags would not opt it in."""
        return ""

    def translated_hours(self, resource: Resource) -> tuple[str, str]:
        """The hours that another tool's tags give it, and a note on them."""
        return "", ""

    def surprises(self, resource: Resource, policy: Policy) -> Iterable[str]:
        """What that policy will lead to that its owner might not expect."""
        return ()

    def next_steps(self) -> Iterable[str]:
        """What to say once any has opted in."""
        return ()
