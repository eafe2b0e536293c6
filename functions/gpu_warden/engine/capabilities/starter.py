"""How a person's request reaches a record, and how a kind's stops are undone. Its folder has that in starter.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, ClassVar, Generic, NamedTuple

from gpu_warden.clock import now
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.observation import State
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.store.records import Records
from gpu_warden.store.table import Conflict, retry_on_conflict

from ..deployment import Deployment
from ..kind import AnyKind
from ..run import Run

BUSY = "gpu-warden is changing it right now. Try again in a minute."

Change = Callable[[Record[State]], Record[State]]  # it raises `Refused` if the request cannot be granted


class OurStop(NamedTuple):
    resource: Resource
    at: datetime
    reason: str
    why_final: str = ""  # if no start can undo it. It follows the resource's name.


class Starter(ABC, Generic[State]):
    """With it, Slack's Start works for a kind."""

    kind: ClassVar[type[AnyKind]]
    if_snoozed_while_down: ClassVar[str] = "It is not running, and a snooze does not start it."

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.records: Records[State] = deployment.service(self.kind).records

    @abstractmethod
    def is_down(self, resource: Resource) -> bool:
        """Whether it needs a start."""

    @abstractmethod
    def start(self, resource: Resource, asked_about: datetime, by: str) -> str:
        """Undoes the stop that a message of `asked_about` spoke of, and returns the reply."""

    def why_gone(self, record: Record[State]) -> str:
        """What to tell whoever asks for it, if we have removed it for good."""
        return ""

    def ask(self, resource: Resource, change: Change[State], *, reason: str, by: str) -> None:
        note_request(self.deployment, change_record(self.records, resource, change), Event.ASKED, reason=reason, by=by)


class Waker(Starter[State]):
    """With it, `gpu-warden start` works for a kind too, by way of the stack."""

    @abstractmethod
    def stops_since(self, since: datetime) -> list[OurStop]:
        """Lists our stops that still hold, the oldest first."""

    @abstractmethod
    def wake(self, resource: Resource, asked_about: datetime, by: str) -> str:
        """Does what `start` does, but with a person's own rights."""

    @abstractmethod
    def wake_and_wait(self, resource: Resource, patience: timedelta, by: str, tell: Callable[[str], None]) -> str:
        """Returns how it ended. `tell` hears what there is to wait for."""


class Hastener(Starter[State]):
    """With it, Slack's Stop now works for a kind too. The `react` function must have the rights to run the kind."""

    @abstractmethod
    def look_now(self, run: Run, resource: Resource) -> None:
        """Takes it through the engine, without waiting for the schedule."""

    @abstractmethod
    def stop_now(self, run: Run, resource: Resource, asked_about: datetime, by: str) -> bool:
        """Ends the wait of the warning given at `asked_about`, and returns whether the stop followed."""


class Resizer(Starter[State]):
    """With it, Slack's Resize works for a kind too."""

    @abstractmethod
    def resize(self, resource: Resource, asked_about: datetime, by: str) -> str:
        """Follows the advice of the finding of `asked_about`, and returns the reply."""


def change_record(records: Records[State], resource: Resource, change: Change[State]) -> Record[State]:
    with suppress(Conflict):
        return retry_on_conflict(lambda: records.save(change(records.get(resource.id) or records.new(resource)), now()))
    raise Refused(BUSY)


def note_request(deployment: Deployment, record: Record[Any], event: Event, *, reason: str, by: str) -> None:
    deployment.history.add(Entry(at=now(), event=event, resource=record.resource, reason=reason, evidence={"by": by}))
