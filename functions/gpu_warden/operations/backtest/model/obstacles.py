"""Why the tag `dev` would never stop a host, however idle it is. Each answer is empty if nothing stands in the way."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta

from gpu_warden.core.facts.ec2 import Host, Power, Protection, manager_of
from gpu_warden.core.facts.membership import clusters_of
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import IDLE_AFTER, NEVER, ROLE, Role, is_ours, is_silenced, job_of, value_of

_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)


def own_window(host: Host, settings: Settings) -> timedelta:
    """Returns the idle window that it would have as `dev`, by its own tag, its policy or the settings."""
    tags = {key: value for key, value in host.tags.items() if key == IDLE_AFTER or not is_ours(key)}
    return resolve_policy(tags | {ROLE: Role.DEV}, settings, _ANY_TIME, instance_type=host.type).idle_after


def by_its_owner(host: Host, settings: Settings) -> str:
    if is_silenced(host.tags):
        return "it has opted out"
    if value_of(host.tags, ROLE) == Role.INFERENCE:
        return "it is tagged as serving requests"
    return "its idle window is never" if own_window(host, settings) == NEVER else ""


def by_its_group(host: Host, group: Sequence[Host], without_gpus: Collection[str], settings: Settings) -> str:
    """A member that is stopped or gone is no obstacle to one that runs."""
    peers = [peer for peer in group if peer.id != host.id and peer.power in (host.power, Power.RUNNING)]
    for cluster in clusters_of(host.tags):
        others = [peer for peer in peers if cluster in clusters_of(peer.tags)]
        if others and any(manager_of(node) or not job_of(node.tags) for node in (host, *others)):
            return f"it is one of several nodes of the {cluster.tool} cluster {cluster.name}"
    lasting = (peer.id for peer in peers if peer.id in without_gpus or by_its_owner(peer, settings))
    return next((f"it works together with {peer}, which is never due for a stop" for peer in lasting), "")


def by_ec2(protection: Protection) -> str:
    if protection.stop_protected:
        return "it has stop protection"
    return "it is a one-time Spot instance" if protection.one_time_spot else ""
