"""Endpoints, as the engine runs them. They are read in bulk, and read again one by one before anything happens."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum
from functools import partial

from gpu_warden.aws.console import ConsolePage
from gpu_warden.clock import now
from gpu_warden.core.decision import Action
from gpu_warden.core.finding import Finding
from gpu_warden.core.money.ledger import CreditRules
from gpu_warden.core.observation import Missing
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import ENDPOINT_ROLES, Role, Tags, is_silenced
from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.engine.capabilities.mixins import Crediting, Explaining, Scope, ShownSignals, Uninstalling
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import Fetching, RereadingKind, Step, fetch_singly, stop_step
from gpu_warden.engine.run import Run

from .autoscaling import AutoScaling
from .endpoints import Endpoints
from .leaving import restore_all
from .off_switch.credits import DeletionCredits
from .off_switch.readings import WEEK_KEPT, Requests, read_sources, with_config
from .off_switch.rules.definition import definition_of
from .off_switch.rules.deletions import DELETIONS
from .off_switch.rules.diagnosis import RECENT, diagnose, is_worth_diagnosing
from .off_switch.rules.readings import Need, Week
from .off_switch.rules.remaking import intend_remake
from .off_switch.steps import delete, take_remake_step
from .rules.decision import GONE, UNUSED, EndpointDecision, EndpointObservation
from .rules.facts import PREFIX, Endpoint, Scaling
from .rules.lifecycle import decide
from .rules.state import EndpointState
from .scaling_steps import ScalingSteps
from .stored import StoredEndpoint


@dataclass(frozen=True)
class ListedEndpoint:
    name: str
    tags: Tags | None = None  # None: not read yet
    scalings: Mapping[str, Scaling] | None = None  # of every unit in the account


class EndpointKind(
    RereadingKind[ListedEndpoint, EndpointObservation, EndpointDecision, EndpointState],
    Fetching[EndpointObservation],
    Crediting,
    Explaining,
    Uninstalling,
):
    name = "endpoint"
    prefixes = (PREFIX,)
    if_idle = (
        "Tag it gpu-warden = inference, so that it scales with its load, and give it gpu-warden:hours. "
        "Or tag it dev, so that it is switched off while unused."
    )
    if_idle_and_opted_in = "Check that its hours and its least capacity fit its load, or use a smaller type."
    roles = ENDPOINT_ROLES
    settings_shown = ("hours", "capacity")
    stored = StoredEndpoint
    blank = EndpointState()

    def __init__(self, deployment: Deployment) -> None:
        super().__init__(deployment)
        self._endpoints = deployment.service(Endpoints)
        self._autoscaling = deployment.service(AutoScaling)
        self._requests = deployment.service(Requests)
        self._scaling_steps = ScalingSteps(deployment, self._read_and_decide)
        self.idle_section = deployment.settings.endpoints
        self._next_looks: dict[str, datetime] = {}  # at those that have not opted in, by name
        self._left_out: set[str] = set()  # the ids of those whose look is not due in this run

    def ids_of(self, names: Collection[str]) -> list[str]:
        """An event may give a name in lower case."""
        ids = [PREFIX + name for name in names]
        if len(self.records.load(ids).records) == len(ids):
            return ids
        wanted = {name.lower() for name in names}
        return [PREFIX + name for name in self._endpoints.listed() if name.lower() in wanted]

    def needs_own_hours(self, resource: Resource) -> bool:
        return True  # its callers may come at any time

    def console_page(self, resource_id: str) -> ConsolePage:
        return ConsolePage(service="sagemaker", path="/endpoints/", name=resource_id.removeprefix(PREFIX))

    def discover(self, run: Run, only: Collection[str] | None) -> dict[str, ListedEndpoint]:
        self._left_out = set()
        if only is not None:
            return {endpoint_id: ListedEndpoint(endpoint_id.removeprefix(PREFIX)) for endpoint_id in only}
        listed = self._endpoints.listed()
        if not listed:
            return {}
        scalings = self._autoscaling.read()
        names = {name for name, tags in listed.items() if self._has_opted_in(tags)}
        if len(names) < len(listed):  # one of the others may hold what an earlier stack left
            for unit_id in scalings.holding_ours():
                with run.isolated(unit_id):
                    names.add(self._endpoints.endpoint_of(unit_id))
        names |= self._due_for_a_look(run, {name for name in listed.keys() - names if not is_silenced(listed[name])})
        return {PREFIX + name: ListedEndpoint(name, listed[name], scalings) for name in names & listed.keys()}

    def recall(self, records: Sequence[Record[EndpointState]]) -> dict[str, ListedEndpoint]:
        ids = (record.resource.id for record in records if not self._can_wait(record))
        return {endpoint_id: ListedEndpoint(endpoint_id.removeprefix(PREFIX)) for endpoint_id in ids}

    def observe(
        self, run: Run, listed: ListedEndpoint, record: Record[EndpointState], now: datetime
    ) -> EndpointObservation:
        deletion = record.state.deletion
        found = self._endpoints.describe(listed.name, None if deletion else listed.tags)  # a new one's are listed late
        endpoint = found or Endpoint(listed.name, GONE, created=now)
        resource = endpoint.resource()
        if deletion and endpoint.status in (GONE, "Deleting"):
            resource = replace(record.resource, tags=deletion.definition.tags)
        if run.acting:
            self._next_looks[listed.name] = now + WEEK_KEPT
        scalings = listed.scalings
        if scalings is None:
            scalings = self._autoscaling.read({*record.state.units, *(unit.id for unit in endpoint.units)})
        policy = self.policy(run, resource, record, now)
        is_open = policy.hours is not None and policy.hours.is_open(now)
        short = _below_minimum(endpoint, record.state) if is_open else []
        return EndpointObservation(
            resource=resource,
            policy=policy,
            state=record.state,
            now=now,
            endpoint=endpoint,
            scalings=scalings,
            last_activity={unit_id: self._autoscaling.last_activity(unit_id) for unit_id in short},
            is_uninstalling=run.control.is_uninstalling,
            week=Week.UNKNOWN if run.control.is_uninstalling else self._requests.known_week(endpoint),
        )

    def fetch(
        self, run: Run, need: Enum, observations: Sequence[EndpointObservation], until: datetime
    ) -> Sequence[EndpointObservation]:
        if need in (Need.REQUESTS, Need.WEEK):
            return self._read(need, observations)
        return fetch_singly(run, observations, until, lambda known: self._read(need, [known])[0])

    def decide(self, observation: EndpointObservation) -> EndpointDecision:
        decision = decide(observation)
        return replace(decision, provisional=_is_eventful(decision) and not observation.is_fresh)

    def steps(self) -> dict[Action, Step[EndpointDecision]]:
        # A refusal stays open until its write has been tried again.
        step = Step(intend=lambda decision: intend_remake(decision).keep_all_findings_open(), call=self._write)
        deleting = stop_step(DELETIONS, partial(delete, self.deployment))
        return {Action.SCALE: step, Action.RELEASE: step, Action.START: step, Action.STOP: deleting}

    def observe_again(self, run: Run, record: Record[EndpointState]) -> EndpointObservation:
        listed = ListedEndpoint(record.resource.id.removeprefix(PREFIX))
        return self._read_and_decide(replace(self.observe(run, listed, record, now()), is_fresh=True)).observation

    def is_unchanged(
        self, run: Run, decision: EndpointDecision, record: Record[EndpointState], listed: Mapping[str, ListedEndpoint]
    ) -> bool:
        if decision.action is not Action.STOP and not decision.remake_step:
            return decision.observation.is_fresh
        again = decide(self.observe_again(run, record))
        if decision.action is not Action.STOP:
            return again.remake_step is decision.remake_step
        has_place = not decision.observation.is_fresh  # under the cap, which a second decision has not passed
        is_same = definition_of(again.observation) == definition_of(decision.observation)
        return has_place and is_same and again.action is Action.STOP

    def is_being_stopped(self, state: EndpointState) -> bool:
        return state.deletion is not None and not state.deletion.confirmed

    def credit_rules(self) -> CreditRules:
        return DeletionCredits()

    def settings_for(self, role: Role) -> tuple[str, ...]:
        of_dev = ("idle_after", "after_hours_idle", "morning_grace", "warn_before") if role is Role.DEV else ()
        return (*self.settings_shown, *of_dev)

    def signals(self, decision: EndpointDecision) -> ShownSignals:
        endpoint = decision.observation.endpoint
        if not decision.state.use:
            return super().signals(decision)
        signals = self._requests.signals([endpoint], decision.now - DAY, 5 * MINUTE)[endpoint.name]
        return ShownSignals([signal for signal in signals if signal.required or signal.work()], until=decision.now)

    def diagnose(self, decision: EndpointDecision) -> Iterable[Finding]:
        if not is_worth_diagnosing(decision):
            return []
        endpoint = decision.observation.endpoint
        signals = self._requests.signals([endpoint], decision.now - RECENT, MINUTE)[endpoint.name]
        return diagnose(decision, signals, None if endpoint.scales_to_zero else read_sources(self.deployment, endpoint))

    def search(self, run: Run, scope: Scope, name: str) -> Iterable[Resource]:
        if scope is Scope.SAGEMAKER:
            return self._endpoints.resources()
        return super().search(run, scope, name)

    def uninstall(self, run: Run) -> None:
        restore_all(run, self)

    def _due_for_a_look(self, run: Run, names: set[str]) -> set[str]:
        """Those that have not opted in are only checked for a week without requests, and so only now and then."""
        due = {name for name in names if not run.acting or now() >= self._next_looks.get(name, now())}
        self._left_out = {PREFIX + name for name in names - due}
        return set() if due and run.read_control().is_uninstalling else due

    def _can_wait(self, record: Record[EndpointState]) -> bool:
        """Whether it has a record only because it is unused, and its next look is not due."""
        is_only_unused = [notice.code for notice in record.findings] == [UNUSED] and record.state == self.blank
        return record.resource.id in self._left_out and is_only_unused and not record.unsent

    def _read(self, need: Enum, observations: Sequence[EndpointObservation]) -> list[EndpointObservation]:
        if need is Need.SOURCES:
            return [replace(known, sources=read_sources(self.deployment, known.endpoint)) for known in observations]
        if need is Need.CONFIG:
            return [with_config(self.deployment, known) for known in observations]
        return (self._requests.with_weeks if need is Need.WEEK else self._requests.with_windows)(observations)

    def _read_and_decide(self, observation: EndpointObservation) -> EndpointDecision:
        while True:
            try:
                return decide(observation)
            except Missing as missing:
                (observation,) = self._read(missing.need, [observation])

    def _write(self, decision: EndpointDecision) -> EndpointDecision:
        if decision.remake_step:
            return take_remake_step(self.deployment, decision)
        return self._scaling_steps.write(decision)

    def _has_opted_in(self, tags: Tags) -> bool:
        policy = resolve_policy(tags, self.deployment.settings, now(), roles=self.roles)
        return bool(policy.role or policy.problem)


def _below_minimum(endpoint: Endpoint, state: EndpointState) -> list[str]:
    minimums = {unit_id: unit.day.low for unit_id, unit in state.units.items() if unit.day}
    return [unit.id for unit in endpoint.units if unit.running < minimums.get(unit.id, 0)]


def _is_eventful(decision: EndpointDecision) -> bool:
    """Whether more would happen than noting that all is well. The off switch makes its own last read."""
    if decision.is_ready_to_stop or decision.observation.state.deletion:
        return False

    def owners(state: EndpointState) -> dict[str, object]:
        return {unit_id: (unit.original, unit.yielded) for unit_id, unit in state.units.items()}

    return bool(decision.writes or decision.news) or owners(decision.state) != owners(decision.observation.state)


KINDS = (EndpointKind,)
