"""Hosts, as the engine runs them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from enum import Enum
from typing import TYPE_CHECKING

from gpu_warden.aws.console import ConsolePage
from gpu_warden.aws.fleets import Fleets
from gpu_warden.clock import now
from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Host, Power, manager_of
from gpu_warden.core.facts.membership import GROUP_TAGS, clusters_of, groups_among, memberships
from gpu_warden.core.finding import Finding
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.record import Record
from gpu_warden.core.resource import HOST_PREFIX, Resource
from gpu_warden.core.settings import Idle
from gpu_warden.core.tags import HOST_ROLES
from gpu_warden.engine.capabilities.mixins import Crediting, Explaining, KeptCopy, Scope, ShownSignals, Uninstalling
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import EC2, ActingKind, Fetching, Grouping, Reusing, Step
from gpu_warden.engine.run import Run

from .alarms.idle_alarms import IdleAlarms
from .check.diagnosis import diagnose
from .decide.groups import hold_for_group
from .decide.lifecycle import decide
from .idle.rules.stuck import HUNG
from .idle.settled import SettledHosts
from .meter import HostMeter
from .model.decision import HostDecision
from .model.next_type import next_type, own_type
from .model.observation import HostObservation, Need
from .model.state import HostState, StopCause
from .readings import HostReadings
from .steps import HostSteps
from .stored import StoredHost

if TYPE_CHECKING:  # a sweep needs no ledger
    from gpu_warden.core.money.ledger import CreditRules


class HostKind(
    ActingKind[Host, HostObservation, HostDecision, HostState],
    Fetching[HostObservation],
    Grouping[Host, HostDecision],
    Reusing[HostObservation, HostDecision],
    Explaining,
    Crediting,
    Uninstalling,
):
    name = "host"
    prefixes = (HOST_PREFIX,)
    roles = HOST_ROLES
    billed_by = EC2
    if_idle = "If it rests between uses, tag it gpu-warden = dev. If some GPUs never work, use a type with fewer."
    if_idle_and_opted_in = "Run gpu-warden explain to see what keeps it on. If some GPUs never work, use fewer."
    settings_shown = (
        "idle_after",
        "hours",
        "holidays",
        "after_hours_idle",
        "morning_grace",
        "warn_before",
        *Idle.model_fields,
        "stop_stuck_after",
        "local_data",
        "fallback_types",
        "terminate",
    )
    writes_in_transactions = True
    stored = StoredHost
    blank = HostState()

    def __init__(self, deployment: Deployment) -> None:
        super().__init__(deployment)
        self._instances = deployment.instances
        self._settled = SettledHosts()

    def console_page(self, resource_id: str) -> ConsolePage:
        return ConsolePage(service="ec2", path="InstanceDetails:instanceId=", name=resource_id)

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, Host]:
        if only is not None:
            return self._with_peers(self._instances.by_id(only))
        accelerated = self.deployment.service(HostMeter).list_ahead() if run.acting else None
        hosts = self._instances.tagged(accelerated)
        if any(clusters_of(host.tags) for host in hosts):  # it has every host with a job tag, but not every node
            return self._with_peers(hosts)
        return {host.id: host for host in hosts}

    def recall(self, records: Sequence[Record[HostState]]) -> dict[str, Host]:
        """Finds the hosts of these records, which have lost their tags or are gone."""
        found = self._instances.by_id([record.resource.id for record in records if not record.state.was_terminated])
        gone = {record.resource.id: _gone(record.resource) for record in records}
        return gone | {host.id: host for host in found if host.power is not Power.GONE}

    def observe(self, run: Run, listed: Host, record: Record[HostState], now: datetime) -> HostObservation:
        host = listed
        if host.problem:
            raise Unreadable(host.problem)
        policy = self.policy(run, host.resource(None), record, now)
        is_ours = host.power is not Power.GONE and bool(policy.role or policy.problem)
        coming = next_type(host) if is_ours else None
        return HostObservation(
            resource=host.resource(self.deployment.prices.of_host(host) if is_ours else record.resource.hourly),
            policy=policy,
            state=record.state,
            now=now,
            host=host,
            stored_type=record.resource.type,
            stored_next_type=next_type(replace(host, tags=record.resource.tags)),
            next_hourly=self.deployment.prices.of_host(replace(host, type=coming.type)) if coming else None,
            own_hourly=self.deployment.prices.of_host(replace(host, type=own_type(host))) if coming else None,
            next_hardware=self.deployment.instance_types.hardware_of(coming.type) if coming else None,
            hardware=self.deployment.instance_types.hardware_of(host.type) if is_ours else None,
            manager=self.deployment.service(Fleets).manager_of(host) if is_ours else "",
        )

    def decide(self, observation: HostObservation) -> HostDecision:
        return decide(observation)

    def fetch(
        self, run: Run, need: Enum, observations: Sequence[HostObservation], until: datetime
    ) -> list[HostObservation]:
        return self.deployment.service(HostReadings).fetch(run, Need(need), observations, until)

    def hold_for_group(self, decisions: Sequence[HostDecision], unjudged: Sequence[Host]) -> list[HostDecision]:
        return hold_for_group(decisions, unjudged)

    def reusable(self, observations: Sequence[HostObservation]) -> dict[str, HostDecision]:
        return self._settled.reusable(observations)

    def remember(self, decisions: Sequence[HostDecision]) -> None:
        self._settled.remember(decisions)

    def steps(self) -> dict[Action, Step[HostDecision]]:
        return self.deployment.service(HostSteps).by_action()

    def is_unchanged(
        self, run: Run, decision: HostDecision, record: Record[HostState], listed: Mapping[str, Host]
    ) -> bool:
        """Its metrics were read in this run. Its tags and its state are read again, and so are its group's."""
        seen = decision.host
        if seen.power is Power.GONE:  # only its copies are left, and its record says all about those
            return True
        if memberships(seen.tags):  # in one call, so that its own tags are as fresh as its peers'
            groups = groups_among(self._instances.with_tag(*GROUP_TAGS))
            hosts = next((group for group in groups if any(host.id == seen.id for host in group)), [])
        else:
            hosts = self._instances.by_id([seen.id])
        fresh = {host.id: host for host in hosts}
        itself = fresh.get(seen.id)
        if not itself or (itself.power, itself.type, itself.volumes) != (seen.power, seen.type, seen.volumes):
            return False

        def terms(host: Host) -> object:
            policy = self.policy(run, host.resource(None), record, decision.now)
            return host.booted, manager_of(host), memberships(host.tags), next_type(host), policy

        return all(host.id in listed and terms(listed[host.id]) == terms(host) for host in fresh.values())

    def is_being_stopped(self, state: HostState) -> bool:
        return any(step and not step.confirmed for step in (state.stop, state.termination))

    def search(self, run: Run, scope: Scope, name: str) -> list[Resource]:
        if scope is Scope.TERMINATED:
            return [record.resource for record in self.records.all() if record.state.termination]
        if scope not in (Scope.MANAGED, Scope.ANYWHERE):
            return []
        hosts = self._instances.tagged() if scope is Scope.MANAGED else self._instances.live()
        return [host.resource(None) for host in hosts]

    def signals(self, decision: HostDecision) -> ShownSignals:
        """For a host that we stopped, these are the signals that led to its stop."""
        stop = decision.state.stop
        observation = replace(decision.observation, now=stop.at) if stop else decision.observation
        was_stuck = (stop.cause if stop else decision.cause) == StopCause.STUCK
        was_stuck = was_stuck or any(finding.key == HUNG for finding in decision.findings)
        signals = self.deployment.service(HostReadings).signals(observation, was_stuck=was_stuck)
        return ShownSignals(signals, until=observation.now, event="its stop" if stop else "")

    def copies(self, state: HostState) -> list[KeptCopy]:
        return [KeptCopy(copy.address, copy.size, copy.made, copy.done_at) for copy in state.copies]

    def diagnose(self, decision: HostDecision) -> Iterable[Finding]:
        return diagnose(self.deployment, decision)

    def credit_rules(self) -> "CreditRules":
        from .savings.credits import HostCredits

        return HostCredits(self.deployment, self.records)

    def store_habits(self, run: Run) -> None:
        from .savings.habits import HostHabits

        stops = ((record.resource.id, record.state.stop or record.state.termination) for record in self.records.all())
        HostHabits(self.deployment).store_new(run, {host_id: stop.at for host_id, stop in stops if stop})

    def uninstall(self, run: Run) -> None:
        from .resize.leaving import settle_types

        alarms = self.deployment.service(IdleAlarms)
        alarms.delete(sorted(alarms.existing()))
        settle_types(run)

    def _with_peers(self, hosts: list[Host]) -> dict[str, Host]:
        """Returns these by id, with every host that works together with one of them, opted in or not."""
        found = {host.id: host for host in hosts}
        if any(memberships(host.tags) for host in hosts):
            others = [host for host in self._instances.with_tag(*GROUP_TAGS) if host.id not in found]
            for group in groups_among([*hosts, *others]):
                if any(host.id in found for host in group):
                    found |= {host.id: host for host in group}
        return found


def _gone(resource: Resource) -> Host:
    return Host(id=resource.id, type=resource.type, power=Power.GONE, booted=now(), tags=resource.tags)


KINDS = (HostKind,)
