"""What is saved of an endpoint, what forbids deleting it, and what a new one still lacks."""

import json
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.units import some_of

from ...rules.decision import EndpointObservation
from ...rules.facts import PartType, ScalingPart, Unit
from .readings import Sources
from .schedules import caught_up, is_readable, still_to_come
from .state import Definition, Deletion, SavedVariant

OWNED = "owned"
_BY_HAND = "Delete it yourself when nobody needs it."
_REDEPLOY = "Deploy it again from a configuration and models that exist."


class Obstacle(NamedTuple):
    code: str
    reason: str
    advice: str = _BY_HAND


def definition_of(observation: EndpointObservation) -> Definition:
    endpoint = observation.endpoint
    return Definition(
        config=endpoint.config,
        tags=dict(endpoint.tags),
        variants=_variants(observation),
        scaling=tuple(part for unit in endpoint.units for part in observation.scaling(unit.id).theirs),
        deployment=endpoint.deployment,
    )


def _variants(observation: EndpointObservation) -> tuple[SavedVariant, ...]:
    return tuple(SavedVariant(unit.name, unit.weight, unit.desired) for unit in observation.endpoint.units)


def spared_by_deleting(observation: EndpointObservation) -> tuple[int, float | None]:
    """The instances that would have run on, and their price. Its owner's autoscaling could have removed the rest."""

    def least(unit: Unit) -> int:
        scaling = observation.scaling(unit.id)
        if not (scaling.limits and (scaling.their_policies or scaling.their_actions)):
            return unit.running
        planned = (json.loads(part.request).get("ScalableTargetAction", {}) for part in scaling.theirs)
        return min(unit.running, scaling.limits.low, *(count for limits in planned for count in limits.values()))

    counts = {unit: least(unit) for unit in observation.endpoint.units}
    return sum(counts.values()), total(times(unit.fleet.hourly, count) for unit, count in counts.items())


def obstacles(observation: EndpointObservation, sources: Sources) -> Iterator[Obstacle]:
    """Yields each reason why it could not be made again as it is, or why deleting it would not help."""
    endpoint = observation.endpoint
    if sources.refusal:
        reason = f"What it is made from could not be read: {sources.refusal}"
        yield Obstacle("unread", reason, "`gpu-warden doctor --deep` shows which right is missing.")
    if not sources.has_config:
        yield Obstacle("no-config", f"Its configuration {endpoint.config} has been deleted.", _REDEPLOY)
    if sources.missing_models:
        yield Obstacle("no-model", f"Its model {some_of(sources.missing_models)} has been deleted.", _REDEPLOY)
    if newer := [name for name, made in sources.made.items() if made > (endpoint.modified or endpoint.created)]:
        yield Obstacle("replaced", f"Its {some_of(newer)} was replaced after it was deployed.", _REDEPLOY)
    if sources.has_policy:
        yield Obstacle("policy", "It has a resource policy, which would be lost, and other accounts may rely on it.")
    if sources.has_key:
        yield Obstacle("key", "Its configuration has a KMS key, which gpu-warden may not use to make it again.")
    if sources.is_reserved:
        yield Obstacle("reserved", "It runs on reserved capacity, so deleting it would save nothing.")
    if sources.monitors:
        yield Obstacle("monitored", f"Its monitoring schedule {some_of(sources.monitors)} forbids deleting it.")
    if steps := [name for unit in endpoint.units for name in observation.scaling(unit.id).their_steps]:
        reason = f"Its step policies ({some_of(steps)}) would lose their alarms, which gpu-warden may not change."
        yield Obstacle("steps", reason, f"Use target tracking instead. Or: {_BY_HAND}")
    actions = (part for part in definition_of(observation).scaling if part.type is PartType.ACTION)
    if unread := [action.name for action in actions if not is_readable(action, observation.now)]:
        reason = f"The schedule of {some_of(unread)} cannot be read, so it could come back with the wrong limits."
        yield Obstacle("schedule", reason, f"Use a plainer cron expression, with * as its year. Or: {_BY_HAND}")
    if reserved := sorted(key for key in endpoint.tags if key.lower().startswith("aws:")):
        reason = f"Only AWS can set its tag {reserved[0]}, so CloudFormation or another service owns it."
        yield Obstacle(OWNED, reason, "Remove it with whatever made it, when nobody needs it.")


def variants_to_restore(definition: Definition, observation: EndpointObservation) -> list[SavedVariant]:
    """Returns all that it still has, if any of them differs, since weights count only in relation to each other."""
    live = {variant.name: variant for variant in _variants(observation)}
    saved = [variant for variant in definition.variants if variant.name in live]
    return saved if any(variant != live[variant.name] for variant in saved) else []


def scaling_to_restore(deletion: Deletion, observation: EndpointObservation) -> list[ScalingPart]:
    """Whatever is there already stays as it is."""
    saved = deletion.definition.scaling

    def as_of_now(part: ScalingPart) -> ScalingPart | None:
        if part.type is PartType.TARGET:
            return caught_up(part, saved, deletion.at, observation.now)
        return still_to_come(part, observation.now) if part.type is PartType.ACTION else part

    units = {unit.id for unit in observation.endpoint.units}
    present = {part.key for unit_id in units for part in observation.scaling(unit_id).theirs}
    missing = (part for part in saved if part.unit in units and part.key not in present)
    return list(filter(None, map(as_of_now, missing)))


def how_to_make(name: str, definition: Definition) -> str:
    names = ["--endpoint-name", name, "--endpoint-config-name", definition.config]
    command = shlex.join(["aws", "sagemaker", "create-endpoint", *names])
    return f"This makes it again, but restores no tags, weights, counts or autoscaling: {command}"
