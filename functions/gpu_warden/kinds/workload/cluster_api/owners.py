"""Following a pod's controllers to the top, and finding each one's switch. A kind is listed once, when first needed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple
from zoneinfo import ZoneInfo

from gpu_warden.aws.clients import Json
from gpu_warden.core.finding import Finding
from gpu_warden.core.parsing import Unreadable, parse_time
from gpu_warden.core.tags import Tags

from ..model.annotations import own_tags
from ..model.facts import Broken, Link, Owner
from ..model.recipes import (
    ANNOTATIONS,
    BARE_POD,
    JUPYTERHUB,
    KEDA,
    KUEUE,
    PATCHED,
    REPLICAS,
    Path,
    Recipe,
    field_of,
    plural_of,
)
from ..model.switch import NOTE, Switch, parse_note
from .api import KubeApi
from .rbac import OWNERS

_KNATIVE_MINIMUM = ("autoscaling.knative.dev/min-scale", "autoscaling.knative.dev/minScale")
_GAVE_UP = ("Failed", "FailureTarget")
_RECIPES = {(recipe.group, recipe.kind): recipe for recipe in PATCHED}
_LAST_ACTIVITY = "notebooks.kubeflow.org/last-activity"


class Reference(NamedTuple):
    api_version: str
    kind: str
    name: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class ListedSwitch(NamedTuple):
    switch: Switch
    above: Reference | None  # its controller, or what KEDA scales with it


@dataclass(frozen=True, kw_only=True, slots=True)
class Metadata:
    labels: Tags = field(default_factory=dict)
    annotations: Tags = field(default_factory=dict)  # ours, as tags
    controller: Reference | None = None
    knative_minimum: int = 0
    failure: str = ""  # why a Job gave up
    listed_switch: ListedSwitch | None = None  # if its kind has a recipe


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
        return _by_workload(metadata.listed_switch for metadata in listed if metadata.listed_switch)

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
            if listed := {_key(item): parse_metadata(item, _find_switch(item, recipe, version)) for item in items}:
                return listed
        return {}


def parse_metadata(item: Json, listed_switch: ListedSwitch | None = None) -> Metadata:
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
        listed_switch=listed_switch,
    )


def _key(item: Json) -> tuple[str, str]:
    return item["metadata"]["namespace"], item["metadata"]["name"]


def controller_of(item: Json) -> Reference | None:
    for owner in item["metadata"].get("ownerReferences") or ():
        if owner.get("controller"):
            return Reference(owner["apiVersion"], owner["kind"], owner["name"])
    return None


def _find_switch(item: Json, recipe: Recipe, api_version: str) -> ListedSwitch:
    switch = parse_switch(item, recipe, api_version)
    if recipe is not KEDA:
        return ListedSwitch(switch, controller_of(item))
    target = item.get("spec", {}).get("scaleTargetRef", {})
    kind = target.get("kind") or "Deployment"
    return ListedSwitch(switch, Reference(target.get("apiVersion") or "apps/v1", kind, target.get("name", "")))


def pod_switch(pod: Json) -> Switch:
    is_hubs = field_of(pod, "metadata", "labels", "component") == "singleuser-server"
    return parse_switch(pod, JUPYTERHUB if is_hubs else BARE_POD, "v1")


def parse_switch(item: Json, recipe: Recipe, api_version: str) -> Switch:
    metadata = item["metadata"]
    labels = metadata.get("labels") or {}
    note = field_of(item, *ANNOTATIONS, NOTE) if recipe.path else None
    began = field_of(item, "status", "startTime") or metadata.get("creationTimestamp")
    return Switch(
        recipe=recipe,
        api_version=api_version,
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        generation=metadata.get("generation", 0),
        tags={**labels, **own_tags(labels, metadata.get("annotations") or {})},
        value=field_of(item, *recipe.path) if recipe.path else None,
        note=parse_note(note, of=f"{metadata['namespace']}/{metadata['name']}"),
        hazard=next((hazard.why for hazard in recipe.hazards if hazard.holds(item)), ""),
        last_used=_last_used(item),
        is_being_deleted="deletionTimestamp" in metadata,
        version=metadata["resourceVersion"],
        revision=field_of(item, *ANNOTATIONS, "deployment.kubernetes.io/revision") or "",
        set_by=_manager_of(metadata, recipe.path) if recipe.path else "",
        began=datetime.fromisoformat(began) if began else None,
    )


def _by_workload(listed: Iterable[ListedSwitch]) -> Mapping[Owner, Switch]:
    """KEDA and Kueue would undo a change to the workload itself, so their own objects are switched instead."""
    tops = {}
    others = defaultdict(list)
    for switch, above in listed:
        if above and not switch.recipe.roles:
            others[Owner(switch.namespace, above.kind, above.name), above.group].append(switch)
        elif not above and switch.recipe.roles:
            tops[Owner(switch.namespace, switch.recipe.kind, switch.name)] = switch
    return {owner: _chosen(top, others.get((owner, top.recipe.group), [])) for owner, top in tops.items()}


def _chosen(top: Switch, others: list[Switch]) -> Switch:
    fitting = [switch for switch in others if switch.recipe is (KEDA if top.recipe.path == REPLICAS else KUEUE)]
    noted = [switch for switch in fitting if switch.note]
    if top.note or not fitting:
        return top
    if len(noted or fitting) > 1:
        return replace(top, hazard=f"it has more than one {fitting[0].recipe.kind}")
    return replace((noted or fitting)[0], workload=top)


def _last_used(item: Json) -> datetime | None:
    """A time that cannot be read may be now."""
    text = field_of(item, *ANNOTATIONS, _LAST_ACTIVITY)
    try:
        return parse_time(text, ZoneInfo("UTC")) if text else None
    except Unreadable:
        return datetime.max.replace(tzinfo=UTC)


def _manager_of(metadata: Json, path: Path) -> str:
    fields = ("fieldsV1", *(f"f:{key}" for key in path))
    managers = (entry for entry in metadata.get("managedFields") or () if field_of(entry, *fields) is not None)
    nobody: Json = {}
    return str(max(managers, key=lambda entry: entry.get("time", ""), default=nobody).get("manager", ""))
