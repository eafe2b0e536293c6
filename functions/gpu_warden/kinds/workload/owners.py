"""Following a pod's controllers to the top. Each kind is listed once, when it is first met."""

from collections.abc import Iterator
from typing import NamedTuple

from gpu_warden.aws.clients import Json
from gpu_warden.core.tags import Tags

from .api import KubeApi
from .rbac import OWNERS
from .rules.facts import Broken, Link, Problem
from .rules.recipes import plural_of

_KNATIVE_MINIMUM = ("autoscaling.knative.dev/min-scale", "autoscaling.knative.dev/minScale")
_GAVE_UP = ("Failed", "FailureTarget")


class Reference(NamedTuple):
    api_version: str
    kind: str
    name: str


class Metadata(NamedTuple):
    labels: Tags
    controller: Reference | None = None
    knative_minimum: int = 0
    failure: str = ""  # why a Job gave up


Chain = list[tuple[Reference, Metadata]]


class Owners:
    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._listed: dict[tuple[str, str], dict[tuple[str, str], Metadata]] = {}
        self.problems: list[Problem] = []

    def chain(self, pod: Json) -> Chain:
        """From the pod itself to its top owner."""
        namespace = pod["metadata"]["namespace"]
        chain = {Reference("v1", "Pod", pod["metadata"]["name"]): (last := _metadata(pod))}
        while (above := last.controller) and above not in chain:
            last = self._all(above.api_version, above.kind).get((namespace, above.name), Metadata(labels={}))
            chain[above] = last
        return list(chain.items())

    def failed_jobs(self) -> dict[str, str]:
        return {"/".join(key): job.failure for key, job in self._all("batch/v1", "Job").items() if job.failure}

    def _all(self, api_version: str, kind: str) -> dict[tuple[str, str], Metadata]:
        if (api_version, kind) not in self._listed:
            self._listed[api_version, kind] = {
                (one["metadata"]["namespace"], one["metadata"]["name"]): _metadata(one)
                for one in self._list(api_version, kind)
            }
        return self._listed[api_version, kind]

    def _list(self, api_version: str, kind: str) -> Iterator[Json]:
        if kind in OWNERS.get(api_version.rpartition("/")[0], ()):
            yield from if_allowed(
                self._api.list(plural_of(kind), api_version, metadata_only=kind != "Job"), self.problems
            )


def if_allowed(items: Iterator[Json], problems: list[Problem]) -> Iterator[Json]:
    """One right that is missing must not hide the rest of the cluster."""
    try:
        yield from items
    except Broken as broken:
        if broken.problem.link != Link.RBAC:
            raise
        problems.append(broken.problem)


def controller_of(item: Json) -> Reference | None:
    references = item["metadata"].get("ownerReferences") or ()
    return next(
        (Reference(one["apiVersion"], one["kind"], one["name"]) for one in references if one.get("controller")), None
    )


def _metadata(item: Json) -> Metadata:
    annotations = item["metadata"].get("annotations") or {}
    minimums = (annotations.get(key, "").strip() for key in _KNATIVE_MINIMUM)
    conditions = item.get("status", {}).get("conditions") or ()
    failures = (
        one.get("reason", "Failed") for one in conditions if one["type"] in _GAVE_UP and one["status"] == "True"
    )
    return Metadata(
        labels=item["metadata"].get("labels") or {},
        controller=controller_of(item),
        knative_minimum=next((int(one) for one in minimums if one.isdecimal()), 0),
        failure=next(failures, ""),
    )
