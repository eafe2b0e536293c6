"""Opting Auto Scaling groups in."""

from collections.abc import Iterator

from gpu_warden.core.facts.ec2 import id_of_group
from gpu_warden.core.policy import Policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import Role
from gpu_warden.engine.capabilities.enroller import Enroller

from .groups import Groups, tags_in


class GroupEnroller(Enroller):
    noun = "Auto Scaling group"
    roles = (Role.INFERENCE, Role.WATCH)
    sees_idleness = True
    only_by_name = True  # since its members are terminated

    def candidates(self) -> list[Resource]:
        described = self.account.service(Groups).described()
        return [Resource(id_of_group(name), name, tags=tags_in(group)) for name, group in described.items()]

    def tag(self, resource: Resource, tags: dict[str, str]) -> None:
        self.account.service(Groups).tag(resource.name, tags)

    def surprises(self, resource: Resource, policy: Policy) -> Iterator[str]:
        if policy.role is Role.INFERENCE:
            yield "Outside its hours it goes to zero: its members are terminated with their disks."
        if policy.role and "hours" not in policy.from_tags:
            yield "It stays up until it has hours of its own: add --hours."


ENROLLERS = (GroupEnroller,)
