"""What the engine needs from a kind of resource. docs/architecture.md has the steps to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from gpu_warden.aws.console import ConsolePage
from gpu_warden.core.decision import Action, Decided
from gpu_warden.core.observation import Observation, State
from gpu_warden.core.policy import IdleSection, Policy, resolve_policy
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.core.signals import Signal
from gpu_warden.core.tags import Role
from gpu_warden.store.format import Stored
from gpu_warden.store.records import Records

from .deployment import Deployment
from .run import Run

Listed = TypeVar("Listed")  # whatever its listing says of one resource
Seen = TypeVar("Seen", bound=Observation[Any])


@dataclass(frozen=True, kw_only=True)
class Step(Generic[Decided]):
    """How one action is carried out."""

    intend: Callable[[Decided], Decided] = lambda decision: decision  # adds what must be stored before the call
    call: Callable[[Decided], Decided]  # makes the call, and records that it worked


class ShownSignals(NamedTuple):
    signals: list[Signal]
    until: datetime
    event: str = ""  # what happened then, if anything


class Scope(Enum):
    """Where a name is looked for, in this order."""

    MANAGED = auto()
    TERMINATED = auto()
    SAGEMAKER = auto()
    ANYWHERE = auto()
    WORKLOAD_NAMES = auto()  # by the end of their id


class ResourceKind(ABC, Generic[Listed, Seen, Decided, State]):
    name: ClassVar[str]  # the table's partition key
    prefixes: ClassVar[tuple[str, ...]]  # of its ids
    roles: ClassVar[tuple[Role, ...]] = ()  # without any, it is only ever reported
    settings_shown: ClassVar[tuple[str, ...]] = ()  # by `explain`, besides those that every kind has
    shares_messages: ClassVar[bool] = False  # whether resources with the same finding are named in one
    is_always_shown: ClassVar[bool] = False  # it is listed also if it has not opted in, but `doctor` then skips it
    stored: ClassVar[type[Stored]]
    blank: State

    def __init__(self, deployment: Deployment, prefix: str = "") -> None:
        """With `prefix`, a full run takes only the records whose ids begin so."""
        self.deployment = deployment
        self.records = Records(
            table=deployment.table, kind=self.name, blank=self.blank, stored=self.stored, prefix=prefix
        )

    def owns(self, resource_id: str) -> bool:
        return resource_id.startswith(self.prefixes)

    @property
    def idle_section(self) -> IdleSection | None:
        """Where its idle window comes from, if that does not depend on its role."""
        return None

    def needs_own_hours(self, resource: Resource) -> bool:
        """Whether the clock would cut it off even while it is wanted, so that only its own hours tag may."""
        return False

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
            control=run.control.for_kind(self.name, now),
        )

    @abstractmethod
    def console_page(self, resource_id: str) -> ConsolePage:
        """Where its messages link to."""

    # Reading and deciding

    @abstractmethod
    def discover(self, run: Run, only: Collection[str] | None) -> Mapping[str, Listed]:
        """By id: everything worth a look, or just those named and whatever must be judged with them."""

    @abstractmethod
    def recall(self, records: Sequence[Record[State]]) -> Mapping[str, Listed]:
        """The same for resources that have a record, but that the listing lacks."""

    @abstractmethod
    def observe(self, run: Run, listed: Listed, record: Record[State], now: datetime) -> Seen:
        """Whatever this raises fails one resource only."""

    @abstractmethod
    def decide(self, observation: Seen) -> Decided:
        """Calls its pure rules, which may raise `Missing`."""

    def fetch(self, run: Run, need: Enum, observations: Sequence[Seen], until: datetime) -> Sequence[Seen]:
        """Those of the observations that now have the reading which the rules asked for."""
        raise NotImplementedError(need)

    def hold_for_group(self, decisions: Sequence[Decided], unjudged: Sequence[Listed]) -> Sequence[Decided]:
        """Holds back resources that work together with others."""
        return decisions

    def reusable(self, observations: Sequence[Seen]) -> Mapping[str, Decided]:
        """Decisions of the last full run that no new reading could have changed yet."""
        return {}

    def remember(self, decisions: Sequence[Decided]) -> None:
        """Gets the new decisions of each full run, for `reusable`."""

    # Acting

    def steps(self) -> Mapping[Action, Step[Decided]]:
        return {}

    def observe_again(self, run: Run, record: Record[State]) -> Seen:
        """Reads one resource afresh, with no help from listings or caches."""
        raise NotImplementedError(f"The {self.name} kind has steps, so it needs observe_again.")

    def is_unchanged(self, run: Run, decision: Decided, record: Record[State], listed: Mapping[str, Listed]) -> bool:
        """The last read before a call. `record` is from before the intent was stored."""
        return self.decide(self.observe_again(run, record)).action is decision.action

    def is_being_stopped(self, state: State) -> bool:
        """Whether an intent to stop is stored, and its call may be under way."""
        return False

    # For operations

    def search(self, run: Run, scope: Scope, name: str) -> Iterable[Resource]:
        """The resources that a person might mean. It may give more than those with that name."""
        if scope is Scope.MANAGED and self.roles:
            return [record.resource for record in self.records.all()]
        return []

    def signals(self, decision: Decided) -> ShownSignals:
        """The readings that `explain` shows."""
        return ShownSignals([], until=decision.now)

    def settings_for(self, role: Role) -> tuple[str, ...]:
        return self.settings_shown

    def reword_tags(self, text: str) -> str:
        """Takes words about tags."""
        return text

    def diagnose(self, decision: Decided) -> Iterable[tuple[str, str]]:
        """For `doctor`: what keeps it from being judged, each with its fix. One without a fix is a note."""
        return []

    def uninstall(self, run: Run) -> None:
        """Removes what is ours when the stack is deleted. The stack has been paused by then."""


AnyKind = ResourceKind[Any, Any, Any, Any]
