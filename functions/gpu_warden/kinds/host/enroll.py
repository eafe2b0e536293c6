"""Opting hosts in."""

from collections.abc import Callable, Iterator
from functools import cached_property

from gpu_warden.aws.account import gpu_hosts
from gpu_warden.core.facts.ec2 import FLEET_ID, how_its_group_opts_in, manager_in
from gpu_warden.core.facts.membership import clusters_of
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.policy import Policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import HOST_ROLES, JOB, ROLE, Role, is_silenced, value_of
from gpu_warden.engine.capabilities.enroller import Enroller

from .check.diagnosis import rollout_command
from .other_schedulers.rules.custodian import OFFHOURS, translate
from .other_schedulers.rules.instance_scheduler import SCHEDULE
from .other_schedulers.table import SchedulerTable


class HostEnroller(Enroller):
    noun = "GPU host"
    roles = HOST_ROLES
    sees_idleness = True

    def candidates(self) -> list[Resource]:
        return [host.resource(None) for host, _ in gpu_hosts(self.account)]

    def tag(self, resource: Resource, tags: dict[str, str]) -> None:
        self.account.instances.tag(resource.id, tags)

    def instead(self, resource: Resource) -> str:
        """A member can still opt out, which keeps its group up."""
        return "" if is_silenced({ROLE: self.options.role or ""}) else how_its_group_opts_in(resource.tags)

    def translated_hours(self, resource: Resource) -> tuple[str, str]:
        others: dict[str, tuple[str, Callable[[str], str]]] = {
            OFFHOURS: (value_of(resource.tags, OFFHOURS), translate),
            SCHEDULE: (resource.tags.get(SCHEDULE, "").strip(), self._schedules.hours_of),  # its letter case counts
        }
        for key, (value, hours_of) in others.items():
            try:
                if value.lower() not in ("", "off"):
                    return hours_of(value), f"Hours are from {key}. Remove that tag, or both tools act."
            except Unreadable as cause:
                return "", f"{key} was not translated: {cause}."
        return "", ""

    def surprises(self, resource: Resource, policy: Policy) -> Iterator[str]:
        manager = manager_in({key: value for key, value in resource.tags.items() if key != FLEET_ID})
        if manager:
            yield f"It belongs to {manager}, so it is only reported."
            return
        if policy.role is Role.TRAINING and policy.may_terminate:
            when = "soon: it is marked finished already" if policy.marker else "once finished or abandoned"
            yield f"It is terminated {when}."
        if FLEET_ID in resource.tags:
            yield "It belongs to an EC2 Fleet. Unless that fleet is of the instant type, it is only reported."
        if cluster := next(iter(clusters_of(resource.tags)), None):
            yield (
                f"It is a node of the {cluster.tool} cluster {cluster.name}. "
                f"While other nodes run it is only reported, unless all of them are opted in with the same {JOB} tag."
            )

    def next_steps(self) -> Iterator[str]:
        if self.account.settings.rolls_out_agent:
            yield "A running host that needs the CloudWatch agent gets it within a day. To install it now:"
            yield rollout_command(self.account.clients)

    @cached_property
    def _schedules(self) -> SchedulerTable:
        return SchedulerTable(self.account.clients, self.options.schedule_table)


ENROLLERS = (HostEnroller,)
