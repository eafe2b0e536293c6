"""Which resource a person means by an id or a name."""

import re
from collections.abc import Iterable

from gpu_warden.core.parsing import suggest
from gpu_warden.core.resource import Resource
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import Scope
from gpu_warden.engine.run import Run
from gpu_warden.kinds import all_kinds
from gpu_warden.kinds.host.kind import HostKind

from .requests import Refused

_INSTANCE = re.compile(r"i-[0-9a-f]{8,32}")


class NotFound(Refused):
    """Another stack may have it."""


def find(run: Run, text: str, *, terminated: bool = False) -> Resource:
    """With `terminated`, a name is that of a host which we terminated."""
    wanted = text.strip().lower()
    if _INSTANCE.fullmatch(wanted):
        known = _by_instance_id(run.deployment, wanted)
    else:
        known = _search(run, wanted, scopes=[Scope.TERMINATED] if terminated else Scope)
    found = {one.id: one for one in known if _is_called(one, wanted)}
    if len(found) > 1:
        raise Refused(f"{text} could mean {' or '.join(sorted(found))}. Give one of those; `explain` tells them apart.")
    if not found:
        hint = suggest(text, (one.label for one in known))
        raise NotFound(f"Nothing called {text} is in {run.deployment.clients.region}{hint}.")
    return next(iter(found.values()))


def _by_instance_id(deployment: Deployment, host_id: str) -> list[Resource]:
    if hosts := deployment.instances.by_id([host_id]):
        return [host.resource(None) for host in hosts]
    return [record.resource for record in deployment.service(HostKind).records.load([host_id]).records.values()]


def _search(run: Run, wanted: str, scopes: Iterable[Scope]) -> list[Resource]:
    """The likeliest places are searched first, and the rest only if nothing there matches."""
    known: list[Resource] = []
    for scope in scopes:
        known += [one for kind in all_kinds(run.deployment) for one in kind.search(run, scope, wanted)]
        if any(_is_called(one, wanted) for one in known):
            break
    return known


def _is_called(resource: Resource, wanted: str) -> bool:
    return wanted in (resource.id.lower(), resource.name.lower())
