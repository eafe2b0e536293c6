"""The one life cycle of a stop that we make: intend it, confirm it, see it take effect, and end it.

A park and an eviction are stops too. Savings are worked out from the history entries that are written here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from ..history import NOT_YET_SEEN, Event, Evidence
from ..notice import Button
from .countdown import CountdownDecision

STARTED_BY_HAND = "Someone started it."
STARTED_OR_NOT_STOPPED = "Someone started it, or our stop had no effect."


@dataclass(frozen=True, kw_only=True)
class OwnStop:
    """A stop is stored before the call and confirmed after it, so that a run that dies in between loses nothing."""

    at: datetime
    reason: str = ""
    confirmed: bool = False  # the call was accepted, or a later look showed that it had worked
    seen_down: bool = False  # until then it earns no credit

    @property
    def unseen(self) -> bool:
        return self.confirmed and not self.seen_down

    def shown_in_history(self) -> Evidence:
        return {}


class Restart(NamedTuple):
    at: datetime  # the stop's savings end then
    reason: str


Stop = TypeVar("Stop", bound=OwnStop)
Stopping = TypeVar("Stopping", bound=CountdownDecision[Any])


@dataclass(frozen=True, kw_only=True)
class StopRules(Generic[Stopping, Stop]):
    """A kind of resource fills in the fields. The methods are the same for every kind."""

    new_stop: Callable[[Stopping], Stop]
    took_effect: Callable[[Stopping, Stop], bool]  # asked of a call whose answer was never stored
    was_down: Callable[[Stopping, Stop], bool]  # whether this look shows that it is down, or has been
    restart: Callable[[Stopping, Stop], Restart | None]  # if it has come up again since
    after_stop: Callable[[Stopping, Stop], Stopping]  # what else a confirmed stop changes
    advice: Callable[[Stopping, Stop], str]  # for the message that it was stopped
    has_start_button: Callable[[Stop], bool]
    state_field: str = "stop"  # the field of its state that holds the stop

    def intend(self, decision: Stopping) -> Stopping:
        return self.store(decision, self.new_stop(decision))

    def confirm(self, decision: Stopping) -> Stopping:
        stop = self._stop_in(decision)
        assert stop
        warned = decision.state.warned
        stop = replace(stop, confirmed=True, seen_down=False)
        decision = self.after_stop(self.record(decision, stop), stop).without_refusal().with_state(warned=None)
        return decision.with_news(
            "stopped",
            f"was {decision.stopped_as}",
            stop.reason,
            self.advice(decision, stop),
            at=stop.at,
            buttons=(Button.START,) if self.has_start_button(stop) else (),
            replaces=warned.posted if warned else None,
        )

    def settle_intent(self, decision: Stopping) -> Stopping:
        """Confirms or drops a stop whose run died, or whose call timed out."""
        stop = self._stop_in(decision)
        if not stop or stop.confirmed:
            return decision
        if self.took_effect(decision, stop):
            return self.confirm(decision)
        # History is written before the record, so it may already credit this stop.
        return self.end_if_restarted(decision, stop) or self.store(decision, None)

    def note_if_down(self, decision: Stopping) -> Stopping:
        """Lets a confirmed stop earn credit once a look shows that it worked."""
        stop = self._stop_in(decision)
        if stop and stop.unseen and self.was_down(decision, stop):
            return self.record(decision, replace(stop, seen_down=True))
        return decision

    def end_if_restarted(self, decision: Stopping, stop: Stop) -> Stopping | None:
        restart = self.restart(decision, stop)
        if not restart:
            return None
        return self.store(decision, None).with_history(Event.STARTED, restart.reason, at=restart.at)

    def record(self, decision: Stopping, stop: Stop) -> Stopping:
        """Stores the stop, and writes its history entry in place of any earlier one."""
        evidence = {**stop.shown_in_history(), **({} if stop.seen_down else NOT_YET_SEEN)}
        others = tuple(entry for entry in decision.entries if (entry.event, entry.at) != (Event.STOPPED, stop.at))
        decision = self.store(replace(decision, entries=others), stop)
        return decision.with_history(Event.STOPPED, stop.reason, evidence, stop.at)

    def store(self, decision: Stopping, stop: Stop | None) -> Stopping:
        return decision.with_state(**{self.state_field: stop})

    def _stop_in(self, decision: Stopping) -> Stop | None:
        stop: Stop | None = getattr(decision.state, self.state_field)
        return stop
