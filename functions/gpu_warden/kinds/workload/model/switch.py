"""The object that parks a workload, and the note on it that says how to undo that."""

import json
import shlex
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from gpu_warden.core.tags import Tags
from gpu_warden.core.units import iso

from .recipes import ANNOTATIONS, REPLICAS, THE_TIME, Path, Recipe, Value, plural_of

NOTE = "gpu-warden/parked"
Patch = dict[str, Any]  # a JSON merge patch


class Note(BaseModel, frozen=True, defer_build=True):
    """It is enough to wake a workload without the table. Add fields with defaults, but never change one."""

    of: str  # NAMESPACE/NAME, since a copy of the object has the note too
    at: AwareDatetime
    was: Value
    replicas: int = 0  # of the workload itself, if KEDA parked it
    for_hours: bool = False  # its hours will wake it
    tags: dict[str, str] = Field(default_factory=dict)  # those that only its pods had, for policies to match


@dataclass(frozen=True, kw_only=True, slots=True)
class Switch:
    """Two are equal if nothing that a park depends on has changed."""

    recipe: Recipe
    api_version: str
    namespace: str
    name: str
    uid: str = ""
    generation: int = 0
    tags: Tags = field(default_factory=dict)
    value: Value = None
    note: Note | None = None
    hazard: str = ""  # why a park would do harm
    last_used: datetime | None = None  # as Kubeflow's culler saw a notebook's kernels
    is_being_deleted: bool = False
    workload: "Switch | None" = None  # only if this one is KEDA's or Kueue's
    version: str = field(default="", compare=False)  # its resourceVersion
    revision: str = field(default="", compare=False)  # of a Deployment's pod template
    set_by: str = field(default="", compare=False)  # the program that wrote the value
    began: datetime | None = field(default=None, compare=False)  # its creation, or the latest start of its run

    @property
    def top(self) -> "Switch":
        """The workload's own object."""
        return self.workload or self

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_off(self) -> bool:
        return self.value is not None and self.recipe.off in (THE_TIME, self.value)

    def is_as_parked_at(self, moment: datetime) -> bool:
        return self.value == _off_at(self.recipe, moment)

    def park_patch(self, note: Note) -> Patch:
        text = note.model_dump_json(exclude_defaults=True)
        return _patch({self.recipe.path: _off_at(self.recipe, note.at), (*ANNOTATIONS, NOTE): text})

    def wake_patch(self, was: Value) -> Patch:
        return _patch({self.recipe.path: self._woken_to(was), (*ANNOTATIONS, NOTE): None})

    def tidy_patch(self) -> Patch:
        return _patch({(*ANNOTATIONS, NOTE): None})

    def wake_command(self, was: Value, parked_at: datetime, context: str) -> str:
        """It changes nothing in another cluster, and no value that somebody has set since."""
        recipe = self.recipe
        if recipe.path == REPLICAS:
            verb, *options = "scale", f"--replicas={was}", "--current-replicas=0"
        else:
            off = self.value if self.is_off else _off_at(recipe, parked_at)
            value = self._woken_to(was)
            steps = [
                {"op": "test", "path": "/metadata/uid", "value": self.uid},
                {"op": "test", "path": recipe.pointer, "value": off},
                {"path": recipe.pointer, **({"op": "remove"} if value is None else {"op": "add", "value": value})},
            ]
            verb, *options = "patch", "--type=json", "-p", json.dumps(steps, separators=(",", ":"))
        target = f"{plural_of(recipe.kind)}.{recipe.group}/{self.name}"
        return shlex.join(["kubectl", "-n", self.namespace, verb, target, *options, "--context", context])

    def _woken_to(self, was: Value) -> Value:
        return self.recipe.on if was is None else was


def parse_note(text: str | None, of: str) -> Note | None:
    """Anyone may edit it. One that is unreadable counts as none."""
    try:
        note = Note.model_validate_json(text) if text else None
    except ValidationError:
        return None
    return note if note and note.of == of and 2000 < note.at.year < 3000 else None


def _off_at(recipe: Recipe, moment: datetime) -> Value:
    return iso(moment) if recipe.off == THE_TIME else recipe.off


def _patch(values: dict[Path, Value]) -> Patch:
    patch: Patch = {}
    for (*parents, key), value in values.items():
        level = patch
        for parent in parents:
            level = level.setdefault(parent, {})
        level[key] = value
    return patch
