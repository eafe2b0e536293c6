"""Opting endpoints in."""

from collections.abc import Iterator

from gpu_warden.core.policy import Policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import ENDPOINT_ROLES, NEVER, Role
from gpu_warden.core.units import format_duration
from gpu_warden.engine.capabilities.enroller import Enroller

from .endpoints import Endpoints


class EndpointEnroller(Enroller):
    noun = "endpoint"
    roles = ENDPOINT_ROLES

    def candidates(self) -> list[Resource]:
        return self.account.service(Endpoints).resources()

    def tag(self, resource: Resource, tags: dict[str, str]) -> None:
        self.account.service(Endpoints).tag(resource.name, tags)

    def surprises(self, resource: Resource, policy: Policy) -> Iterator[str]:
        if policy.role is Role.DEV and policy.idle_after != NEVER:
            sooner = ", or sooner outside its hours" if policy.hours else ""
            window = format_duration(policy.idle_after)
            yield f"Unless it can scale to zero, it is deleted after {window} without requests{sooner}."


ENROLLERS = (EndpointEnroller,)
