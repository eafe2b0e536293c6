"""What a deployment changes in a stack's settings, and whether that may let more be stopped, erased or terminated."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from operator import gt, lt
from typing import Any, NamedTuple

from gpu_warden.aws.clients import Clients
from gpu_warden.aws.parameters import read_published
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.checking import checked_settings
from gpu_warden.core.settings.policies import NamedPolicy
from gpu_warden.core.settings.stack import Target
from gpu_warden.core.settings.values import HolidayList, Section
from gpu_warden.core.tags import NEVER, LocalData
from gpu_warden.core.units import format_duration
from gpu_warden.store.settings_file import public_holidays

_LONGER = ("warn_before", "idle_after", "after_hours_idle", "morning_grace", "stop_stuck_after", "scale_in_cooldown")
_KEPT = ("keep_stopped", "keep_snapshots", "keep_saved")
_LIMITS = ("gpu_percent", "cpu_cores", "network_mb_per_s", "disk_mb_per_s", "max_actions_per_sweep")
# Whether a new value is more careful than an old one. Any other change is asked about, so a new setting is too.
_IS_SAFER: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys((*_LONGER, *_KEPT, "dry_run", "slack.enabled"), gt),
    **dict.fromkeys((*_LIMITS, "terminate", "hours_without_gpu_metrics", "install_agent", "app"), lt),
    **dict.fromkeys(("save_skip", "admins"), lambda new, old: set(new) <= set(old)),
    "local_data": lambda _, old: old == LocalData.ERASE,
}
_SAFEST = (("stop_stuck_after", None), ("idle_after", NEVER), ("local_data", LocalData.HOLD))


class Change(NamedTuple):
    text: str
    needs_consent: bool
    removes_cluster: bool = False


def changes_in(clients: Clients, settings: Settings) -> list[Change]:
    """Finds no change for a first deployment. Raises if the deployed settings are not known."""
    if not (found := read_published(clients)):
        return []
    deployed = checked_settings(found.settings, public_holidays)
    place = (found.account_id, clients.region)
    return changes(deployed.for_target(*place), settings.for_target(*place))


def changes(old: Settings, new: Settings) -> list[Change]:
    """Of the `stack` section, only the hub is compared."""
    found = [*_in_section("", old, new, skip=("policy", "cluster", "stack")), *_in_policies(old.policy, new.policy)]
    before, after = ({cluster.name: cluster for cluster in settings.cluster} for settings in (old, new))
    for name in before | after:
        if name in before and name in after:
            found += _in_section(f'cluster "{name}": ', before[name], after[name], skip=("target",))
        else:
            found.append(Change(f'cluster "{name}" is {"new" if name in after else "removed"}', True, name in before))
    if old.rolls_out_agent != new.rolls_out_agent and old.metrics.install_agent == new.metrics.install_agent:
        found.append(Change(f"the agent's rollout {'begins' if new.rolls_out_agent else 'ends'}", new.rolls_out_agent))
    return [*found, *_in_hub(old.stack.hub_target, new.stack.hub_target)]


def _in_hub(old: Target | None, new: Target | None) -> Iterator[Change]:
    """A stack that publishes no hub may have one all the same, so nothing is said of it."""
    if old and not new:
        yield Change(f"stack.hub: {old.location} -> not set", True)
    elif old and new and (old.account, old.region) != (new.account, new.region):
        yield Change(f"stack.hub: {old.location} -> {new.location}. The old hub erases Slack's signing secret", True)


def _in_policies(old: Sequence[NamedPolicy], new: Sequence[NamedPolicy]) -> Iterator[Change]:
    before, after = ({policy.name: policy for policy in policies} for policies in (old, new))
    if [name for name in before if name in after] != [name for name in after if name in before]:
        yield Change("the policies are in another order", True)
    for name in before | after:
        label = f'policy "{name}"'
        if name not in after:
            yield Change(f"{label} is removed", True)
            continue
        if name not in before:  # the first match counts, so it may take hosts from a more careful one
            yield Change(f"{label} is new", any(later.name in before for later in new[new.index(after[name]) :]))
        known = after[name]
        unset = NamedPolicy(name=name).model_copy(update={"match": known.match, "instance_types": known.instance_types})
        yield from _in_section(f"{label}: ", before.get(name, unset), known)


def _in_section(prefix: str, old: Section, new: Section, skip: Sequence[str] = ()) -> Iterator[Change]:
    for key, before in old:
        after = getattr(new, key)
        if key in skip or before == after:
            continue
        if isinstance(before, Section):
            yield from _in_section(f"{prefix}{key}.", before, after)
        else:
            text = f"{prefix}{key}: {_shown(before)} -> {_shown(after)}"
            yield Change(text, not _is_safe(prefix, key, before, after))


def _is_safe(prefix: str, key: str, old: object, new: object) -> bool:
    if prefix == "digest." or key == "channel" or (key, new) in _SAFEST:
        return True
    is_safer = _IS_SAFER.get(prefix + key) or _IS_SAFER.get(key)
    return bool(is_safer and old is not None and new is not None and is_safer(new, old))


def _shown(value: object) -> str:
    if isinstance(value, timedelta):
        return "never" if value == NEVER else format_duration(value)
    if isinstance(value, float):
        return f"{value:g}"
    if value is None:
        return "not set"
    return json.dumps(value.names if isinstance(value, HolidayList) else value, default=str)
