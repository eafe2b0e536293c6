"""Following a pod's controllers to the top. Each kind is listed once, when it is first needed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpu_warden.aws.clients import Json
from gpu_warden.core.finding import Finding
from gpu_warden.core.tags import Tags

from ..model.annotations import own_tags
from ..model.facts import Broken, Link, Owner
from ..model.recipes import PATCHED, Recipe, plural_of
from ..model.switch import Switch
from .api import KubeApi
from .rbac import OWNERS
from .switches import Found, Reference, by_workload, controller_of, find_switch

_KNATIVE_MINIMUM = ("autoscaling.knative.dev/min-scale", "autoscaling.knative.dev/minScale")
_GAVE_UP = ("Failed", "FailureTarget")
_RECIPES = {(recipe.group, recipe.kind): recipe for recipe in PATCHED}


@dataclass(frozen=True, kw_only=True, slots=True)
class Metadata:
    labels: Tags = field(default_factory=dict)
    annotations: Tags = field(default_factory=dict)  # ours, as tags
    controller: Reference | None = None
    knative_minimum: int = 0
    failure: str = ""  # why a Job gave up
    found: Found | None = None  # if its kind has a recipe


Chain = list[tuple[Reference, Metadata]]
ByName = dict[tuple[str, str], Metadata]  # by namespace and name


class Lister:
    """One right that is missing must not hide the rest of the cluster."""

    def __init__(self, api: KubeApi) -> None:
        self.api = api
        self.problems: list[Finding] = []
        self.unlisted: set[str] = set()

    def if_allowed(self, kind: str, api_version: str = "v1", *, metadata_only: bool = False) -> Iterator[Json]:
        try:
            yield from self.api.list(plural_of(kind), api_version, metadata_only=metadata_only)
        except Broken as broken:
            if broken.link != Link.RBAC:
                raise
            self.unlisted.add(kind)
            self.problems.append(broken.finding)


class Owners:
    def __init__(self, lister: Lister) -> None:
        self._lister = lister
        self._listed: dict[tuple[str, str], ByName] = {}
        self._failed: dict[Recipe, Broken] = {}

    def chain(self, namespace: str, name: str, pod: Metadata) -> Chain:
        """From the pod itself to its top owner."""
        chain = {Reference("v1", "Pod", name): (last := pod)}
        while (above := last.controller) and above not in chain:
            last = self._all(above.api_version, above.kind).get((namespace, above.name), Metadata())
            chain[above] = last
        return list(chain.items())

    def failed_jobs(self) -> dict[str, str]:
        return {"/".join(key): job.failure for key, job in self._all("batch/v1", "Job").items() if job.failure}

    def switches(self) -> Mapping[Owner, Switch]:
        """Of all objects, since a parked one has no pods. A failure matters only to a workload, which then says so."""
        listed = (metadata for recipe in PATCHED for metadata in self._with_recipe(recipe).values())
        return by_workload(metadata.found for metadata in listed if metadata.found)

    @cached_property
    def _versions(self) -> Mapping[str, Sequence[str]]:
        return self._lister.api.versions()

    def _all(self, api_version: str, kind: str) -> ByName:
        group = api_version.rpartition("/")[0]
        if recipe := _RECIPES.get((group, kind)):
            listed = self._with_recipe(recipe)
            if broken := self._failed.pop(recipe, None):
                if broken.link != Link.RBAC and "." not in group:  # no operator is to blame
                    raise broken
                self._lister.problems.append(broken.finding)
            return listed
        if (api_version, kind) not in self._listed:
            is_known = kind in OWNERS.get(group, ())
            items = self._lister.if_allowed(kind, api_version, metadata_only=True) if is_known else ()
            self._listed[api_version, kind] = {_key(item): parse_metadata(item) for item in items}
        return self._listed[api_version, kind]

    def _with_recipe(self, recipe: Recipe) -> ByName:
        """An operator that is broken hides only its own kind."""
        key = recipe.group, recipe.kind
        if key not in self._listed:
            try:
                self._listed[key] = self._list_whole(recipe)
            except Broken as broken:
                self._listed[key] = {}
                self._failed[recipe] = broken
                self._lister.unlisted.add(recipe.kind)
        return self._listed[key]

    def _list_whole(self, recipe: Recipe) -> ByName:
        """A group's kinds need not share a version."""
        for version in self._versions.get(recipe.group, ()):
            items = self._lister.api.list(plural_of(recipe.kind), version)
            if listed := {_key(item): parse_metadata(item, find_switch(item, recipe, version)) for item in items}:
                return listed
        return {}


def parse_metadata(item: Json, found: Found | None = None) -> Metadata:
    labels = item["metadata"].get("labels") or {}
    annotations = item["metadata"].get("annotations") or {}
    minimums = (annotations.get(key, "").strip() for key in _KNATIVE_MINIMUM)
    conditions = (item.get("status") or {}).get("conditions") or ()
    holding = (condition for condition in conditions if condition.get("status") == "True")
    failures = (condition.get("reason", "Failed") for condition in holding if condition.get("type") in _GAVE_UP)
    return Metadata(
        labels=labels,
        annotations=own_tags(labels, annotations),
        controller=controller_of(item),
        knative_minimum=next((int(text) for text in minimums if text.isdecimal()), 0),
        failure=next(failures, ""),
        found=found,
    )


def _key(item: Json) -> tuple[str, str]:
    return item["metadata"]["namespace"], item["metadata"]["name"]
