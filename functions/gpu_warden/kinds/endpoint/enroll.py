"""Opting endpoints in."""

from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import ENDPOINT_ROLES
from gpu_warden.engine.capabilities.enroller import Enroller

from .endpoints import Endpoints


class EndpointEnroller(Enroller):
    noun = "endpoint"
    roles = ENDPOINT_ROLES

    def candidates(self) -> list[Resource]:
        return self.account.service(Endpoints).resources()

    def tag(self, resource: Resource, tags: dict[str, str]) -> None:
        self.account.service(Endpoints).tag(resource.name, tags)


ENROLLERS = (EndpointEnroller,)
