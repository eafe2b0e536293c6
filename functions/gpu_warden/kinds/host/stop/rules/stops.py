"""Our own stops: recording one, and working out later what became of it."""

from dataclasses import replace

from gpu_warden.core.facts.ec2 import Power
from gpu_warden.core.history import FOR_HOURS, Event
from gpu_warden.core.stopping.own_stop import STARTED_BY_HAND, Restart, StopRules
from gpu_warden.core.tags import FALLBACK_TYPES, ROLE, Role
from gpu_warden.core.units import MINUTE

from ...disk.rules.local_data import describe_data_after_stop
from ...model.decision import HostDecision
from ...model.next_type import is_borrowing, own_type
from ...model.state import WORKED_ON, Retirement, Stop, StopCause
from ...resize.rules.changes import describe_borrowing

SETTLING = 5 * MINUTE  # EC2 may go on describing a host as it was before a call
LATE_START = 30 * MINUTE
NO_EFFECT = "Our stop had no effect."
_SCARCE = f"In a shortage the start waits, unless it has {FALLBACK_TYPES}."
QUICK = 35 * MINUTE  # a scheduler may look only every half hour
MOST_QUICK = 3
REVERTED = "reverted"
WHY_REVERTED = f"something started it again soon after each of our last {MOST_QUICK} stops, and we saw no use of it"
REVERT_FIX = (
    "It is not stopped again. CloudTrail's StartInstances events show what starts it, such as an enforced schedule. "
    f"Once that is changed, set its {ROLE} tag to watch for ten minutes, and then back."
)


def _new_stop(decision: HostDecision) -> Stop:
    return Stop(
        at=decision.now,
        boot=decision.host.booted,
        cause=StopCause(decision.cause),
        reason=decision.reason,
        evidence=decision.evidence,
        was_public=bool(decision.host.temporary_address),
    )


def _took_effect(decision: HostDecision, stop: Stop) -> bool:
    """The stop was ours only if it happened just then."""
    host = decision.host
    just_then = host.stopped_at is None or stop.at - MINUTE <= host.stopped_at <= stop.at + SETTLING
    return host.is_down and host.booted == stop.boot and just_then


def _restart(decision: HostDecision, stop: Stop) -> Restart | None:
    return Restart(decision.host.booted, STARTED_BY_HAND) if decision.host.booted > stop.at else None


def _after_stop(decision: HostDecision, stop: Stop) -> HostDecision:
    state = decision.state
    idle_morning = state.our_boot == stop.boot and stop.evidence.get("used") == "no"
    return decision.with_state(
        copies=state.copies_off_the_disk(stop.boot),
        retirement=_retirement_after(decision, stop) if stop.cause.leads_to_termination else None,
        unused_mornings=state.unused_mornings + 1 if idle_morning else 0,
    )


def _advice(decision: HostDecision, stop: Stop) -> str:
    start = f"To start it again: gpu-warden start {decision.host.id}"
    return "\n".join(filter(None, (describe_data_after_stop(decision), _what_follows(decision, stop), start, _SCARCE)))


HOST_STOPS = StopRules[HostDecision, Stop](
    new_stop=_new_stop,
    took_effect=_took_effect,
    was_down=lambda decision, stop: decision.host.power is Power.STOPPED or decision.host.booted > stop.at,
    restart=_restart,
    after_stop=_after_stop,
    advice=_advice,
    has_start_button=lambda stop: True,
)


def _retirement_after(decision: HostDecision, stop: Stop) -> Retirement:
    host = decision.host
    warned = decision.state.warned
    return Retirement(
        since=stop.at,
        cause=stop.cause,
        boot=stop.boot,
        noticed_at=warned.at if warned and stop.cause is StopCause.SUCCEEDED else None,
        type=own_type(host) if is_borrowing(host) else decision.observation.stored_type or host.type,
        worked_on=WORKED_ON in stop.evidence,
    )


def _what_follows(decision: HostDecision, stop: Stop) -> str:
    if not decision.state.retirement:
        is_dev = decision.policy.role is Role.DEV and stop.cause in (StopCause.DEV_IDLE, StopCause.STUCK)
        start = replace(decision, now=stop.at).restart_time(decision.state.unused_mornings) if is_dev else None
        return f"It will be started again at {decision.when(start)}." if start and start > decision.now else ""
    end = decision.when(stop.at + decision.policy.keep_stopped)
    when = "once its snapshots complete" if stop.cause is StopCause.SUCCEEDED else f"after {end}"
    return f"It is terminated {when}, unless it is started or snoozed."


def settle_stop(decision: HostDecision) -> HostDecision:
    decision = HOST_STOPS.note_if_down(HOST_STOPS.settle_intent(decision))
    host = decision.host
    stop = decision.state.stop
    if not stop:
        return decision
    if host.booted == stop.boot and (host.is_down or decision.now < stop.at + SETTLING):
        return decision
    if host.power is Power.PENDING:  # it may yet fail to start, and may not have its new address
        return decision
    if decision.state.morning and host.is_down and host.failed_to_start:
        return decision.with_state(stop=replace(stop, boot=host.booted))
    return _restarted(decision, stop)


def _restarted(decision: HostDecision, stop: Stop) -> HostDecision:
    booted = decision.host.booted
    state = decision.state
    morning = state.morning
    was_asked = morning is not None and morning.tries > 0 and abs(booted - morning.asked_at) <= SETTLING
    ours = bool(was_asked and morning and not morning.asked_by)
    reason = "It was started for its working hours." if ours else STARTED_BY_HAND
    address = decision.host.temporary_address
    ran_on = booted == stop.boot and not stop.seen_down  # every start gives a host a new boot time
    if ran_on:
        reason, address = NO_EFFECT, ""
    was_slow = morning and (morning.tries > 1 or state.refusal or morning.asked_at - morning.opening > LATE_START)
    is_borrowed = is_borrowing(decision.host) and not (ran_on or decision.host.is_down)
    if is_borrowed:
        reason = _on_a_borrowed_type(decision, reason, in_a_shortage=was_asked)
    if (was_asked and was_slow) or address or is_borrowed:
        advice = f"Its new public address is {address}." if address else ""
        decision = decision.with_news("new-address", "is running now", reason, advice, at=booted)
    decision = decision.with_history(Event.STARTED, reason, FOR_HOURS if ours else None, at=max(booted, stop.at))
    return decision.cancel_termination(NO_EFFECT if ran_on else "It was started again.").with_state(
        stop=None,
        morning=None,
        presence=None,
        local_copy=None,
        called_off="",
        refusal=None,
        our_boot=booted if ours else None,
        unused_mornings=state.unused_mornings if ours else 0,
        quick_restarts=state.quick_restarts + 1 if not ours and booted - stop.at <= QUICK else 0,
    )


def _on_a_borrowed_type(decision: HostDecision, reason: str, *, in_a_shortage: bool) -> str:
    host = decision.host
    shortage = f"It got a {host.type} in a shortage. " if in_a_shortage else ""
    return f"{shortage}{reason} {describe_borrowing(host, decision.resource.hourly, decision.observation.own_hourly)}"


def keep_revert_open(decision: HostDecision) -> HostDecision:
    """The finding stays open so that it is sent once, however often the host works or is stopped by others."""
    if not decision.state.is_reverted:
        return decision
    if decision.policy.role is Role.WATCH:
        return decision.with_state(is_reverted=False)
    return decision.keep_finding_open(REVERTED)
