"""What the engine needs from a kind of resource, and the capabilities that it uses where a kind has them.

Those that commands use are in capabilities/. CONTRIBUTING.md has the steps to add a kind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Any, ClassVar, Generic, TypeVar

from gpu_warden.aws.console import ConsolePage
from gpu_warden.core.control import Control
from gpu_warden.core.decision import Action, Decided, Refusal
from gpu_warden.core.observation import Observation, State
from gpu_warden.core.policy import IdleSection, Policy, resolve_policy
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.core.stopping.own_stop import Stopping, StopRules
from gpu_warden.core.tags import Role
from gpu_warden.store.format import Stored
from gpu_warden.store.records import Records

from .deployment import Deployment
from .run import Run

EC2 = "Amazon Elastic Compute Cloud"
SAGEMAKER = "Amazon SageMaker"
IF_IDLE = "Stop it when it is idle, or make it smaller."

Listed = TypeVar("Listed")  # whatever its listing says of one resource
Observed = TypeVar("Observed", bound=Observation[Any])


@dataclass(frozen=True, kw_only=True)
class Step(Generic[Decided]):
    """How one action is carried out."""

    intend: Callable[[Decided], Decided] = lambda decision: decision  # adds what must be stored before the call
    call: Callable[[Decided], Decided]  # makes the call, and records that it worked


class CallFailed(Exception):
    """A service other than AWS failed a call. The engine reads the same facts from AWS's own errors."""

    def __init__(self, refusal: Refusal, *, may_have_worked: bool) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal
        self.may_have_worked = may_have_worked


class Overtaken(Exception):
    """Something changed after the decision, so nothing was done."""


class AlreadyStopped(Exception):
    """Somebody else had just stopped it, so the stop is not ours."""


def stop_step(rules: StopRules[Stopping, Any], call: Callable[[Stopping], None]) -> Step[Stopping]:
    def stop(decision: Stopping) -> Stopping:
        try:
            call(decision)
        except AlreadyStopped:
            return rules.store(decision, None).cancel_warning("Someone else stopped it.")
        return rules.confirm(decision)

    return Step(intend=rules.intend, call=stop)


class Capability(ABC):
    """Something that only some kinds can do. A kind mixes it in, and callers ask with `isinstance` or `kinds_with`."""

    name: ClassVar[str]
    deployment: Deployment
    records: Records[Any]


class ResourceKind(ABC, Generic[Listed, Observed, Decided, State]):
    name: ClassVar[str]  # the table's partition key
    prefixes: ClassVar[tuple[str, ...]]  # of its ids
    roles: ClassVar[tuple[Role, ...]] = ()  # without any, it is only ever reported
    shares_messages: ClassVar[bool] = False  # whether resources with the same finding are named in one
    writes_in_transactions: ClassVar[bool] = False  # fewer calls at twice the price, for records that seldom change
    how_to_opt_in: ClassVar[str] = ""  # if `enroll` cannot do that
    billed_by: ClassVar[str] = SAGEMAKER  # the showback's ServiceName
    if_idle: ClassVar[str] = IF_IDLE  # what the showback advises for one that spent much on idle GPUs
    if_idle_and_opted_in: ClassVar[str] = ""  # in its place, where that asks for a tag
    stored: ClassVar[type[Stored]]
    blank: State
    idle_section: IdleSection | None = None  # where its idle window comes from, if that does not depend on its role

    def __init__(self, deployment: Deployment, prefix: str = "") -> None:
        """With `prefix`, a full run takes only the records whose ids begin so."""
        self.deployment = deployment
        self.records: Records[State] = Records(
            table=deployment.table, kind=self.name, blank=self.blank, stored=self.stored, prefix=prefix
        )

    def needs_own_hours(self, resource: Resource) -> bool:
        """Whether the clock would cut it off even while it is wanted, so that only its own hours tag may."""
        return False

    def pause_in(self, control: Control, now: datetime) -> Control:
        """The part of the stack's pauses that holds this kind."""
        return control.for_kind(self.name, now)

    def policy(
        self, run: Run, resource: Resource, record: Record[State], now: datetime, *, may_opt_in: bool = True
    ) -> Policy:
        return resolve_policy(
            resource.tags,
            self.deployment.settings,
            now,
            instance_type=resource.type,
            roles=self.roles if may_opt_in else (),
            needs_own_hours=self.needs_own_hours(resource),
            idle_section=self.idle_section,
            stored_snooze=record.snooze_until,
            control=self.pause_in(run.control, now),
        )

    @abstractmethod
    def console_page(self, resource_id: str) -> ConsolePage:
        """Returns the page that its messages link to."""

    @abstractmethod
    def discover(self, run: Run, only: Collection[str] | None) -> Mapping[str, Listed]:
        """Lists, by id, all that may need a decision, or just those named and whatever must be judged with them."""

    @abstractmethod
    def recall(self, records: Sequence[Record[State]]) -> Mapping[str, Listed]:
        """Lists, by id, the resources that have a record but that `discover` left out."""

    @abstractmethod
    def observe(self, run: Run, listed: Listed, record: Record[State], now: datetime) -> Observed:
        """Gathers what its rules need to know. Whatever this raises fails one resource only."""

    @abstractmethod
    def decide(self, observation: Observed) -> Decided:
        """Calls its pure rules, which may raise `Missing` if the kind is `Fetching`."""


class ActingKind(ResourceKind[Listed, Observed, Decided, State]):
    """A kind that changes its resources. Any other only reports."""

    @abstractmethod
    def steps(self) -> Mapping[Action, Step[Decided]]:
        """Returns how each of its actions is carried out."""

    @abstractmethod
    def is_unchanged(self, run: Run, decision: Decided, record: Record[State], listed: Mapping[str, Listed]) -> bool:
        """Makes the last read before a call. `record` is from before the intent was stored."""

    def is_being_stopped(self, state: State) -> bool:
        """Whether an intent to stop is stored, and its call may be under way."""
        return False


class RereadingKind(ActingKind[Listed, Observed, Decided, State]):
    """A kind that acts, and can read all of one resource afresh. Only its decisions may be provisional."""

    @abstractmethod
    def observe_again(self, run: Run, record: Record[State]) -> Observed:
        """Reads one resource afresh, with no help from listings or caches."""

    def is_unchanged(self, run: Run, decision: Decided, record: Record[State], listed: Mapping[str, Listed]) -> bool:
        return self.decide(self.observe_again(run, record)).action is decision.action


class Fetching(Capability, Generic[Observed]):
    """Its rules raise `Missing` for readings that are made only when they are needed."""

    @abstractmethod
    def fetch(self, run: Run, need: Enum, observations: Sequence[Observed], until: datetime) -> Sequence[Observed]:
        """Makes the reading that the rules asked for, and returns the observations that now have it."""


def fetch_singly(
    run: Run, observations: Sequence[Observed], until: datetime, read: Callable[[Observed], Observed]
) -> list[Observed]:
    """For a reading that takes calls for each resource. One that fails, or finds no time left, is left out."""
    fetched = []
    for observation in observations:
        if run.has_time(until):
            with run.isolated(observation.resource.id):
                fetched.append(read(observation))
    return fetched


class Grouping(Capability, Generic[Listed, Decided]):
    """Its resources may work together."""

    @abstractmethod
    def hold_for_group(self, decisions: Sequence[Decided], unjudged: Sequence[Listed]) -> Sequence[Decided]:
        """Holds back resources that work together with others."""


class Reusing(Capability, Generic[Observed, Decided]):
    """Its decisions can outlast a run."""

    @abstractmethod
    def reusable(self, observations: Sequence[Observed]) -> Mapping[str, Decided]:
        """Returns the decisions of the last full run that no new reading could have changed yet."""

    @abstractmethod
    def remember(self, decisions: Sequence[Decided]) -> None:
        """Gets the new decisions of each full run, for `reusable`."""


AnyKind = ResourceKind[Any, Any, Any, Any]
AnyActingKind = ActingKind[Any, Any, Any, Any]
