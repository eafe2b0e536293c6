"""Opting notebooks in."""

from collections.abc import Iterator

from gpu_warden.core.policy import Policy
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import Role
from gpu_warden.engine.capabilities.enroller import Enroller

from .notebooks import Notebooks
from .rules import NOTEBOOK_ROLES


class NotebookEnroller(Enroller):
    noun = "notebook"
    roles = NOTEBOOK_ROLES

    def candidates(self) -> list[Resource]:
        def refuse(what: str, why: str) -> None:
            raise Refused(why)

        return [notebook.resource() for notebook in self.account.service(Notebooks).taggable(refuse)]

    def tag(self, resource: Resource, tags: dict[str, str]) -> None:
        self.account.service(Notebooks).tag(resource.id, tags)

    def surprises(self, resource: Resource, policy: Policy) -> Iterator[str]:
        if policy.role is Role.DEV and not policy.ignores_its_hours:
            when = "At closing" if policy.hours else "It has no hours yet. Once its hours tag gives it some, at closing"
            yield f"{when} it is stopped, even if it is working."


ENROLLERS = (NotebookEnroller,)
