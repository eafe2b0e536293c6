"""For `explain`: the settings that govern one resource, and where each value came from."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from gpu_warden.core.policy import Policy
from gpu_warden.core.settings import Idle, Settings
from gpu_warden.core.settings.values import Section
from gpu_warden.core.tags import CAPACITY, FALLBACK_TYPES, HOURS, IDLE_AFTER, LOCAL_DISK, MAX_RUNTIME, NEVER, ROLE, Role
from gpu_warden.core.units import format_duration

DEFAULT = "default"
FILE = "gpu-warden.toml"
_TAGS = {
    "role": ROLE,
    "hours": HOURS,
    "idle_after": IDLE_AFTER,
    "capacity": CAPACITY,
    "max_runtime": MAX_RUNTIME,
    "local_data": LOCAL_DISK,
    "fallback_types": FALLBACK_TYPES,
}


class Setting(NamedTuple):
    name: str
    value: str
    source: str


def settings_in_force(
    policy: Policy, settings: Settings, names: Sequence[str], name_tag: Callable[[str], str]
) -> Iterator[Setting]:
    """`names` are those that matter for its kind."""
    holidays = (policy.named.holidays or settings.holidays).names if policy.hours else ()
    known: dict[str, tuple[object, Section | None]] = {  # each value, and the section that it otherwise comes from
        "role": (policy.role, None),
        "hours": (policy.hours.text if policy.hours else None, None),
        "holidays": (", ".join(holidays), settings),
        "idle_after": (policy.idle_after, policy.idle_section),
        "after_hours_idle": (policy.after_hours_idle, settings.dev),
        "morning_grace": (policy.morning_grace, settings.dev),
        "local_data": (policy.local_data, settings.host_check),
        "fallback_types": (", ".join(policy.fallback_types), None),
        "warn_before": (policy.warn_before, settings),
        **{name: (getattr(policy.thresholds, name), settings.idle) for name in Idle.model_fields},
        "stop_stuck_after": (policy.stop_stuck_after, None),
        "terminate": (policy.may_terminate, None),
        "capacity": (policy.capacity, None),
        "max_runtime": (policy.max_runtime, None),
        "channel": (policy.channel, None),
        "dry_run": (policy.dry_run, None),
    }
    unused = set() if policy.hours else {"holidays", "after_hours_idle", "morning_grace"}
    if policy.role is not Role.TRAINING:
        unused.add("terminate")
    for name in (name for name in names if name not in unused):
        value, section = known[name]
        yield Setting(name=name, value=_format_value(value), source=_source(name, policy, settings, section, name_tag))


def _source(
    name: str, policy: Policy, settings: Settings, section: Section | None, name_tag: Callable[[str], str]
) -> str:
    named = policy.named
    if name == "hours" and policy.ignores_its_hours:
        return name_tag(IDLE_AFTER) if "idle_after" in policy.from_tags else f'idle_after of policy "{named.name}"'
    if name in policy.from_tags:
        return name_tag(_TAGS[name])
    if name == "hours" and named.hours and not policy.hours:
        return f"only the {name_tag(HOURS)} counts"
    if name == "after_hours_idle" and "idle_after" in policy.from_tags and "hours" not in policy.from_tags:
        return name_tag(IDLE_AFTER)
    if name == "stop_stuck_after" and policy.stop_stuck_after != named.stop_stuck_after:
        return name_tag(IDLE_AFTER)
    as_written = named.after_hours_idle or settings.dev.after_hours_idle
    if name == "after_hours_idle" and policy.after_hours_idle < as_written:
        return "idle_after, which is shorter"
    if name == "dry_run" and settings.dry_run and not named.dry_run:
        return FILE
    is_overruled = name == "idle_after" and policy.idle_after != named.idle_after
    if name in named.model_fields_set and not is_overruled:
        return f'policy "{named.name}"'
    return FILE if section and name in section.model_fields_set else DEFAULT


def _format_value(value: object) -> str:
    if isinstance(value, timedelta):
        return "never" if value == NEVER else format_duration(value)
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value or "none")
