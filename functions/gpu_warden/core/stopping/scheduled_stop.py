"""Stopping by the clock alone, as notebooks and overrunning jobs are."""

from dataclasses import dataclass, replace
from datetime import datetime

from ..decision import HAD_NO_EFFECT, Action, Refusal
from ..units import MINUTE
from ..verdict import Verdict
from .countdown import FOLLOWED_FOR, CountdownDecision, Phase, Warned
from .own_stop import STARTED_BY_HAND, STARTED_OR_NOT_STOPPED, OwnStop, Restart, StopRules

TAKES_EFFECT = 10 * MINUTE


@dataclass(frozen=True)
class ScheduledStopState:
    warned: Warned | None = None
    stop: OwnStop | None = None
    refusal: Refusal | None = None

    # Only where AWS does not say when it last started:
    seen_running_since: datetime | None = None
    seen_stopped_at: datetime | None = None  # the latest look that found it still stopped by us

    @property
    def is_stopping(self) -> bool:
        return self.stop is not None and not self.stop.confirmed


@dataclass(frozen=True, kw_only=True)
class ScheduledStop(CountdownDecision[ScheduledStopState]):
    """Its `advice` says what a stop erases."""

    how_to_restart: str = ""


def _restart(decision: ScheduledStop, stop: OwnStop) -> Restart | None:
    """If the time of its restart is not known, its savings end when it was last seen stopped."""
    state = decision.state
    if not decision.started or decision.started <= stop.at:
        return None
    ended = (state.seen_stopped_at or stop.at) if state.seen_running_since else decision.started
    return Restart(ended, STARTED_BY_HAND if stop.confirmed else STARTED_OR_NOT_STOPPED)


SCHEDULED_STOPS = StopRules[ScheduledStop, OwnStop](
    new_stop=lambda decision: OwnStop(at=decision.now, reason=decision.reason),
    took_effect=lambda decision, stop: not decision.started,
    was_down=lambda decision, stop: not decision.started or decision.started > stop.at,
    restart=_restart,
    after_stop=lambda decision, stop: decision.with_state(seen_running_since=None),
    advice=lambda decision, stop: f"{decision.advice}\n{decision.how_to_restart}",
    has_start_button=lambda stop: False,
)


def settle(decision: ScheduledStop) -> ScheduledStop:
    """Works out what became of our last stop, and of a warning that something has overtaken."""
    decision = SCHEDULED_STOPS.note_if_down(SCHEDULED_STOPS.settle_intent(decision))
    if stop := decision.state.stop:
        decision = SCHEDULED_STOPS.end_if_restarted(decision, stop) or _unless_over(decision, stop)
    return (decision if decision.state.stop else decision.with_state(seen_stopped_at=None)).check_warning()


def _unless_over(decision: ScheduledStop, stop: OwnStop) -> ScheduledStop:
    """If it runs on, our stop had no effect, and a later stop is someone else's."""
    if stop.unseen and decision.now > stop.at + TAKES_EFFECT:
        refusal = Refusal("stop", "AWS accepted its stop, but it still runs.", denied_at=stop.at, code=HAD_NO_EFFECT)
        return decision.with_state(stop=None).refused(refusal)
    return decision.with_state(stop=None) if decision.now > stop.at + FOLLOWED_FOR else decision


def stop_at(decision: ScheduledStop, due: datetime, reason: str) -> ScheduledStop:
    """Warns and stops a running resource that has opted in, and whose time is up at `due`."""
    if until := decision.policy.snoozed_after(decision.now):
        return decision.snoozed(until, max(until, due))
    decision = decision.falling_due(reason, due=due)
    warned = decision.state.warned
    phase = decision.phase(due)
    if phase is Phase.KEEP:
        return decision.leave_alone(Verdict.KEPT, reason, due)
    decision = decision.still_refused()
    if warned and phase is Phase.WAIT:
        return decision.keep(Verdict.WARNED, reason, warned.deadline)
    if phase is Phase.ACT:
        return replace(decision.do(Action.STOP, Verdict.DUE, reason), deadline=due)
    if denial := decision.recent_denial():
        return decision.keep(Verdict.BLOCKED, f"{reason} {denial}")
    return decision.warn("stops", f"It stops even if it is working. {decision.advice}", due=due)
