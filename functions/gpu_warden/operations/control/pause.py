"""Pausing and resuming the whole stack, or some kinds of resource."""

from collections.abc import Collection, Sequence
from datetime import datetime

from gpu_warden.clock import now
from gpu_warden.core.control import EVERYTHING, Control, describe_switch
from gpu_warden.core.parsing import suggest
from gpu_warden.core.refused import Refused
from gpu_warden.core.units import DAY
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds import all_kinds
from gpu_warden.store.control import change_control

LONGEST_PAUSE = 30 * DAY


def pause(deployment: Deployment, *, only: Collection[str], until: datetime | None, by: str) -> list[str]:
    """Returns what to tell whoever asked. A pause replaces an earlier one of the same things, and no other."""
    scopes = _scopes(deployment, only) or [EVERYTHING]
    switch = Control(paused=True, by=by, at=now(), until=until, unannounced=True)
    before = change_control(
        deployment.table, lambda old: Control.of(old.switches(now()) | dict.fromkeys(scopes, switch))
    )
    zone = deployment.settings.timezone
    lines = [describe_switch(scope, switch, zone, now()) for scope in scopes]
    if deployment.settings.cluster and "notebook" in scopes and "workload" not in scopes:
        lines.append("That means SageMaker's notebooks. For those in Kubernetes, add --only workloads.")
    for scope, earlier in before.pauses(now()).items():
        fate = "This replaces an earlier pause" if scope in scopes else "Another pause is still on"
        lines.append(f"{fate}: {describe_switch(scope, earlier, zone, now())}")
    return lines


def resume(deployment: Deployment, *, only: Collection[str], by: str) -> list[str]:
    scopes = _scopes(deployment, only)

    def change(control: Control) -> Control:
        pauses = control.pauses(now())
        if scopes and EVERYTHING in pauses:
            raise Refused("The whole stack is paused. Run `gpu-warden resume` without --only.")
        # A needless resume would void every warning.
        ended = {scope: Control(by=by, at=now(), unannounced=True) for scope in pauses if not scopes or scope in scopes}
        return Control.of(control.switches(now()) | ended)

    pauses = change_control(deployment.table, change).pauses(now())
    left = {scope: switch for scope, switch in pauses.items() if scopes and scope not in scopes}
    others = [describe_switch(scope, switch, deployment.settings.timezone, now()) for scope, switch in left.items()]
    done = f"Resumed for {' and '.join(f'{scope}s' for scope in scopes)}." if scopes else "Resumed."
    return [done if len(left) < len(pauses) else "There was no such pause to end.", *others]


def _scopes(deployment: Deployment, words: Collection[str]) -> Sequence[str]:
    known = [kind.name for kind in all_kinds(deployment) if kind.roles] if words else []
    for word in words:
        if word.removesuffix("s") not in known:
            plurals = [f"{name}s" for name in known]
            raise Refused(f'--only takes {", ".join(plurals)}, not "{word}"{suggest(word, plurals)}.')
    return list(dict.fromkeys(word.removesuffix("s") for word in words))
