"""Switches, from the API server's JSON."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from gpu_warden.aws.clients import Json
from gpu_warden.core.parsing import Unreadable, parse_time

from ..model.annotations import own_tags
from ..model.facts import Owner
from ..model.recipes import ANNOTATIONS, BARE_POD, JUPYTERHUB, KEDA, KUEUE, REPLICAS, Path, Recipe, field_of
from ..model.switch import NOTE, Switch, parse_note

_LAST_ACTIVITY = "notebooks.kubeflow.org/last-activity"


class Reference(NamedTuple):
    api_version: str
    kind: str
    name: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class Found(NamedTuple):
    switch: Switch
    above: Reference | None  # its controller, or what KEDA scales with it


def controller_of(item: Json) -> Reference | None:
    for owner in item["metadata"].get("ownerReferences") or ():
        if owner.get("controller"):
            return Reference(owner["apiVersion"], owner["kind"], owner["name"])
    return None


def find_switch(item: Json, recipe: Recipe, api_version: str) -> Found:
    switch = parse_switch(item, recipe, api_version)
    if recipe is not KEDA:
        return Found(switch, controller_of(item))
    target = item.get("spec", {}).get("scaleTargetRef", {})
    kind = target.get("kind") or "Deployment"
    return Found(switch, Reference(target.get("apiVersion") or "apps/v1", kind, target.get("name", "")))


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


def by_workload(found: Iterable[Found]) -> Mapping[Owner, Switch]:
    """KEDA and Kueue would undo a change to the workload itself, so their own objects are switched instead."""
    tops = {}
    others = defaultdict(list)
    for switch, above in found:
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
