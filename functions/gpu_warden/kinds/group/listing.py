"""Finding the groups that need a decision, each with its members."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, Json, Report, describe, is_lasting
from gpu_warden.core.facts.ec2 import GROUP_NAME, Host, Power, id_of_group
from gpu_warden.core.tags import OWN_SIZES, OWNER, Tags, is_silenced, looks_like_ours

from .groups import Groups, member_ids_in, name_in, tags_in


class Listed(NamedTuple):
    name: str
    described: Json | None  # it is parsed later, so that an odd one fails alone
    hosts: list[Host]
    failure: str = ""  # why AWS refuses to describe groups
    outsiders: Sequence[Host] = ()  # tagged hosts that carry its name but are not its members, as in a warm pool
    lost_record: str = ""  # why its record cannot be opened


class Listing(NamedTuple):
    groups: dict[str, Listed]  # by id
    failure: str


def has_our_tags(tags: Tags) -> bool:
    return not is_silenced(tags) and any(looks_like_ours(key) for key in tags if key != OWNER)


def list_groups(
    account: Account, tagged_hosts: Iterable[Host] | None, report: Report, only: Collection[str] | None = None
) -> Listing:
    """Lists those with our tags or with tagged members, or else those named. Hosts are listed if not given."""
    failure = ""
    try:
        described = account.service(Groups).described()
    except FAILURES as error:
        if not is_lasting(error):
            raise
        described, failure = {}, describe(error)
    tagged = {name for name, group in described.items() if _is_tagged(tags_in(group))}
    by_group: dict[str, list[Host]] = defaultdict(list)
    hosts: dict[str, Host] = {}
    try:
        hosts |= {host.id: host for host in (account.instances.tagged() if tagged_hosts is None else tagged_hosts)}
        for host in hosts.values():
            if GROUP_NAME in host.tags and host.power is not Power.GONE and has_our_tags(host.tags):
                by_group[host.tags[GROUP_NAME]].append(host)
        names = _chosen({*tagged, *by_group}, only)
        unseen = {member for name in names for member in member_ids_in(described.get(name, {}))} - hosts.keys()
        hosts |= {host.id: host for host in account.instances.by_id(unseen)}
    except FAILURES as error:  # a group can get its sizes back without them
        report("groups", f"The members of groups could not be listed: {describe(error)}")

    def listed(name: str) -> Listed:
        group = described.get(name)
        members = [hosts[member] for member in member_ids_in(group) if member in hosts] if group else by_group[name]
        outsiders = [host for host in by_group[name] if host not in members]
        return Listed(name, group, [host for host in members if host.power is not Power.GONE], failure, outsiders)

    return Listing({id_of_group(name): listed(name) for name in _chosen({*tagged, *by_group}, only)}, failure)


def _is_tagged(tags: Tags) -> bool:
    return OWN_SIZES in tags or has_our_tags(tags)


def _chosen(names: set[str], only: Collection[str] | None) -> set[str]:
    return names if only is None else set(map(name_in, only))
