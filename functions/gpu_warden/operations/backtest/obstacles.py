"""Reading what would stand in the way of hosts' stops: their owners' tags, their groups, and EC2's protections."""

from collections.abc import Sequence
from functools import cached_property

from gpu_warden.core.facts.ec2 import Host, Power, Protection
from gpu_warden.core.facts.membership import GROUP_TAGS, groups_among, memberships
from gpu_warden.engine.capabilities.survey import Survey
from gpu_warden.kinds.host.stop.power import HostPower

from .model.obstacles import by_its_group, by_its_owner


class Obstacles:
    def __init__(self, survey: Survey, gone: Sequence[Host] = ()) -> None:
        """`gone` are terminated hosts, which may have been members of a group too."""
        self._survey = survey
        self._account = survey.account
        self._gone = gone
        self._has_reported = False

    def by_tags(self, host: Host) -> str:
        """Returns why its owner's tags or its group would prevent every stop."""
        settings = self._account.settings
        group = self.group_of(host)
        hardware = self._account.instance_types.hardware({peer.type for peer in group})
        without_gpus = {peer.id for peer in group if peer.type in hardware and not hardware[peer.type].gpus}
        return by_its_owner(host, settings) or by_its_group(host, group, without_gpus, settings)

    def protection(self, host: Host, *, terminable: bool = False) -> Protection:
        """This takes paced calls, so ask only about a host for which a stop was found."""
        if host.power is Power.GONE:  # EC2 no longer says. A Spot request is one-time unless it asks for more.
            return Protection(one_time_spot=host.is_spot)
        protection = self._account.service(HostPower).protection_of(host, terminable=terminable)
        if protection.failure and not self._has_reported:
            why = f"Some hosts may be protected from the stops that are counted for them: {protection.failure}"
            self._survey.report(host.id, why)
            self._has_reported = True
        return protection

    def group_of(self, host: Host) -> Sequence[Host]:
        """Returns the hosts that it works together with and itself, or nothing if it is alone."""
        return self._groups.get(host.id, ()) if memberships(host.tags) else ()

    @cached_property
    def _groups(self) -> dict[str, list[Host]]:
        groups = groups_among([*self._account.instances.with_tag(*GROUP_TAGS), *self._gone])
        return {host.id: group for group in groups if len(group) > 1 for host in group}
