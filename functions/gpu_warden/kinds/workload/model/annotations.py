"""Labels and annotations as tags, so that one policy serves hosts and workloads."""

from collections.abc import Iterable
from math import inf
from zoneinfo import ZoneInfo

from gpu_warden.core.parsing import Unreadable, parse_time, suggest
from gpu_warden.core.policy import Policy
from gpu_warden.core.tags import (
    HOURS,
    IDLE_AFTER,
    LOCAL_DISK,
    MAX_RUNTIME,
    OWNER,
    ROLE,
    SNOOZE_UNTIL,
    BadTag,
    LocalData,
    Tags,
    looks_like_ours,
    parse_idle_after,
)

from .switch import NOTE

TAG_OF = {tag.replace(":", "/"): tag for tag in (OWNER, IDLE_AFTER, HOURS, SNOOZE_UNTIL, MAX_RUNTIME, LOCAL_DISK)}
_HUB_USER = "hub.jupyter.org/username"  # the label of this name is escaped, and the annotation is not
_MISPLACED = f"{ROLE} (as an annotation)"


def own_tags(labels: Tags, annotations: Tags) -> Tags:
    """Our annotations, also if they were written as labels. A misspelt key is kept, to be reported."""
    tags = {tag: labels[key] for key, tag in TAG_OF.items() if key in labels}
    for key, text in annotations.items():
        if key == ROLE:  # it must not opt in, since the cluster checks the label
            tags[_MISPLACED] = text
        elif key != NOTE and looks_like_ours(key):
            tags[TAG_OF.get(key, key)] = text
    if user := annotations.get(_HUB_USER) or labels.get(_HUB_USER):
        tags.setdefault(OWNER, user)
    return tags


def tags_on(labels: Tags, ours: Tags) -> Tags:
    """All that one object itself says to gpu-warden. `ours` is from `own_tags`."""
    return {**ours, ROLE: labels.get(ROLE, "")}


def protections_in(annotated: Iterable[Tags]) -> tuple[tuple[str, str], ...]:
    """Gives the tags that can keep a workload running. A misspelt key counts, since it may be an attempt at that."""
    return tuple(pair for tags in annotated for pair in tags.items() if pair[0] not in (OWNER, HOURS, MAX_RUNTIME))


def most_careful(protections: Iterable[tuple[str, str]], zone: ZoneInfo) -> Tags:
    """For each key, the value that keeps the most. One that is unreadable keeps everything."""

    def care(pair: tuple[str, str]) -> float:
        key, text = pair
        try:
            if key == SNOOZE_UNTIL:
                return parse_time(text, zone).timestamp()
            if key == IDLE_AFTER:
                return parse_idle_after(text).total_seconds()
        except Unreadable:
            return inf
        return text.strip().lower() != LocalData.ERASE

    return dict(sorted(sorted(set(protections)), key=care))


def describe_problem(policy: Policy, tags: Tags, of_namespace: Tags) -> str:
    """The policy's problem is in the words for a host's tags, some of which mean nothing here."""
    unknown = [key for key in sorted(tags) if key.startswith(f"{ROLE}/") and key not in TAG_OF]
    is_inherited = any((tag.key, tags.get(tag.key)) in of_namespace.items() for tag in policy.bad_tags)
    where = " Its namespace sets that." if is_inherited else ""
    if _MISPLACED in tags:
        return f"{ROLE} must be a label, not an annotation. Use `kubectl label`.{where}"
    if unknown:
        return f'"{unknown[0]}" is not an annotation that gpu-warden knows{suggest(unknown[0], TAG_OF)}.{where}'
    return " ".join(map(_describe, policy.bad_tags)) + where


def label_or_annotation(tag: str) -> str:
    """Names what stands for one of our tags on a workload."""
    return f"label {ROLE}" if tag == ROLE else f"annotation {tag.replace(':', '/')}"


def _describe(tag: BadTag) -> str:
    if tag.mistake:
        return f'The {label_or_annotation(tag.key)} = "{tag.value}" {tag.mistake}'
    return f'The key "{tag.key}" is not one that gpu-warden knows{suggest(tag.key, [ROLE, *TAG_OF])}.'
