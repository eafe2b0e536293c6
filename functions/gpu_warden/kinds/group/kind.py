"""Auto Scaling groups, as the engine runs them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from enum import Enum
from typing import TYPE_CHECKING

from gpu_warden.aws.clients import FAILURES
from gpu_warden.aws.console import ConsolePage
from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import GROUP_PREFIX, Host, Power, id_of_group
from gpu_warden.core.finding import Finding
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.core.settings import Idle
from gpu_warden.core.tags import OWN_SIZES, ROLE, Role
from gpu_warden.engine.capabilities.mixins import Crediting, Explaining, Scope, ShownSignals, Uninstalling
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import EC2, ActingKind, Fetching, Step, fetch_singly
from gpu_warden.engine.run import Run
from gpu_warden.log import log

from .groups import Groups, name_in, parse_group, tags_in
from .listing import Listed, has_our_tags, list_groups
from .readings import GroupReadings
from .rules.decision import GroupDecision, GroupObservation, GroupState, Need
from .rules.diagnosis import diagnose, is_worth_diagnosing
from .rules.facts import Member
from .rules.lifecycle import decide
from .steps import GroupSteps
from .stored import StoredGroup

if TYPE_CHECKING:  # a sweep needs no ledger
    from gpu_warden.core.money.ledger import CreditRules

MEMBERS_SHOWN = 4  # by `explain`
# The engine keeps off a group whose record cannot be opened, so that finding is filed under an id with this ending.
ITS_RECORD = "#record"


class GroupKind(
    ActingKind[Listed, GroupObservation, GroupDecision, GroupState],
    Fetching[GroupObservation],
    Explaining,
    Crediting,
    Uninstalling,
):
    name = "group"
    prefixes = (GROUP_PREFIX,)
    roles = (Role.INFERENCE, Role.WATCH)
    billed_by = EC2
    settings_shown = ("hours", "idle_after", "after_hours_idle", "warn_before", *Idle.model_fields)
    stored = StoredGroup
    blank = GroupState()

    def __init__(self, deployment: Deployment, tagged_hosts: Collection[Host] | None = None) -> None:
        """A sweep hands over the hosts that it has just listed."""
        super().__init__(deployment)
        self._tagged_hosts = tagged_hosts
        self._readings = deployment.service(GroupReadings)

    def needs_own_hours(self, resource: Resource) -> bool:
        return True

    def console_page(self, resource_id: str) -> ConsolePage:
        return ConsolePage(
            service="ec2", path="AutoScalingGroupDetails:id=", name=name_in(resource_id.removesuffix(ITS_RECORD))
        )

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, Listed]:
        """An account may forbid Auto Scaling altogether, so only a person hears of that as a failure."""
        listing = list_groups(self.deployment, self._tagged_hosts, run.fail, only)
        if listing.failure and not run.acting:
            run.fail("groups", f"Auto Scaling groups could not be listed: {listing.failure}")
        marked = [key for key, listed in listing.groups.items() if OWN_SIZES in tags_in(listed.described or {})]
        lost = self.records.load().foreign if marked and only is None else {}
        return listing.groups | {
            key + ITS_RECORD: Listed(
                f"The record of {name_in(key)}", listing.groups[key].described, [], lost_record=lost[key]
            )
            for key in marked
            if key in lost
        }

    def recall(self, records: Sequence[Record[GroupState]]) -> dict[str, Listed]:
        """These have lost their tags, are deleted, or cannot be described."""
        gone = {record.resource.id: Listed(record.resource.name, None, []) for record in records}
        ids = [key for key in gone if not key.endswith(ITS_RECORD)]
        return gone | (
            list_groups(self.deployment, [], lambda _, why: log.warning(why), only=ids).groups if ids else {}
        )

    def observe(self, run: Run, listed: Listed, record: Record[GroupState], now: datetime) -> GroupObservation:
        group = parse_group(listed.described)
        is_being_deleted = listed.described and not group
        tags = group.tags if group else record.resource.tags if listed.failure else {}
        hosts, outsiders = ([], []) if is_being_deleted else (listed.hosts, list(listed.outsiders))
        if ROLE not in tags:  # it is only reported, and one finding names them all
            hosts, outsiders = [*hosts, *outsiders], []
        members = [self._member(host, now) for host in sorted(hosts, key=lambda host: host.id)]
        resource = replace(record.resource, name=listed.name, tags=tags, hourly=None)
        if record.state.stop:  # it is shown with what it costs in its hours
            resource = replace(resource, hourly=record.resource.hourly)
        elif members:
            types = ", ".join(sorted({member.host.type for member in members}))
            resource = replace(resource, type=types, hourly=total(member.hourly for member in members))
        return GroupObservation(
            resource=resource,
            policy=self.policy(run, resource, record, now),
            state=record.state,
            now=now,
            group=group,
            failure=listed.failure,
            lost_record=listed.lost_record,
            members=members,
            outsiders=[self._member(host, now) for host in outsiders if host.power is Power.RUNNING],
        )

    def decide(self, observation: GroupObservation) -> GroupDecision:
        return decide(observation)

    def fetch(
        self, run: Run, need: Enum, observations: Sequence[GroupObservation], until: datetime
    ) -> list[GroupObservation]:
        return fetch_singly(run, observations, until, lambda known: self._readings.with_reading(known, Need(need)))

    def steps(self) -> dict[Action, Step[GroupDecision]]:
        return self.deployment.service(GroupSteps).by_action()

    def is_unchanged(
        self, run: Run, decision: GroupDecision, record: Record[GroupState], listed: Mapping[str, Listed]
    ) -> bool:
        return self.deployment.service(GroupSteps).is_unchanged(decision)

    def is_being_stopped(self, state: GroupState) -> bool:
        return state.stop is not None and not state.stop.confirmed

    def search(self, run: Run, scope: Scope, name: str) -> list[Resource]:
        """Whoever may not list groups can still find everything else."""
        found = list(super().search(run, scope, name))
        if scope in (Scope.MANAGED, Scope.ANYWHERE):
            with suppress(*FAILURES):
                groups = self.deployment.service(Groups).described()
                listed = (Resource(id_of_group(known), known, tags=tags_in(group)) for known, group in groups.items())
                return [*(group for group in listed if scope is Scope.ANYWHERE or has_our_tags(group.tags)), *found]
        return found

    def signals(self, decision: GroupDecision) -> ShownSignals:
        observation = decision.observation
        by_member = observation.signals or self._readings.signals(observation)
        shown = sorted(by_member.items(), key=lambda item: not any(signal.work() for signal in item[1]))
        named = [replace(signal, name=f"{host} {signal.name}") for host, own in shown[:MEMBERS_SHOWN] for signal in own]
        return ShownSignals(named, until=decision.now)

    def diagnose(self, decision: GroupDecision) -> Iterable[Finding]:
        observation = decision.observation
        if is_worth_diagnosing(decision):
            for need in (Need.SIGNALS, Need.DETAILS):
                observation = self._readings.with_reading(observation, need)
        return diagnose(replace(decision, observation=observation))

    def credit_rules(self) -> "CreditRules":
        from .credits import GroupCredits

        return GroupCredits()

    def uninstall(self, run: Run) -> None:
        from .leaving import restore_all

        restore_all(run, self)

    def _member(self, host: Host, now: datetime) -> Member:
        deployment = self.deployment
        tags = {ROLE: str(Role.INFERENCE), **host.tags}  # or its other tags would not be read
        return Member(
            host=host,
            policy=resolve_policy(tags, deployment.settings, now, instance_type=host.type),
            hardware=None if host.problem else deployment.instance_types.hardware_of(host.type),
            hourly=None if host.problem else deployment.prices.of_host(host),
        )


KINDS = (GroupKind,)
