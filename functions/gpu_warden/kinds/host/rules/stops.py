"""Our own stops: recording one, and working out later what became of it."""

from dataclasses import replace

from gpu_warden.core.countdown import Warned
from gpu_warden.core.ec2 import Host, Power
from gpu_warden.core.history import NOT_YET_SEEN, Event
from gpu_warden.core.notice import Button
from gpu_warden.core.tags import Role
from gpu_warden.core.units import MINUTE

from .decision import HostDecision
from .local_data import describe_data_after_stop
from .reverts import QUICK
from .state import WORKED_ON, Retirement, Stop, StopCause

SETTLING = 5 * MINUTE  # EC2 may go on describing a host as it was before a call
LATE_START = 30 * MINUTE
_SCARCE = "If AWS is short of this GPU type, the start may have to wait."


def intend_stop(decision: HostDecision) -> HostDecision:
    stop = Stop(
        at=decision.now,
        boot=decision.host.booted,
        cause=StopCause(decision.cause),
        reason=decision.reason,
        evidence=decision.evidence,
        was_public=bool(decision.host.temporary_address),
    )
    return decision.with_state(stop=stop)


def confirm_stop(decision: HostDecision) -> HostDecision:
    state = decision.state
    stop = state.stop
    assert stop
    idle_morning = state.our_boot == stop.boot and stop.evidence.get("used") == "no"
    decision = decision.without_refusal().with_state(
        warned=None,
        copies=state.copies_off_the_disk(stop.boot),
        retirement=_retirement_after(stop, state.warned, decision.observation.stored_type or decision.host.type),
        unused_mornings=state.unused_mornings + 1 if idle_morning else 0,
    )
    lines = (
        describe_data_after_stop(decision),
        _what_follows(decision, stop),
        f"To start it again: gpu-warden start {decision.host.id}",
        _SCARCE,
    )
    decision = decision.with_news(
        "stopped",
        "was stopped",
        stop.reason,
        "\n".join(filter(None, lines)),
        at=stop.at,
        buttons=(Button.START,),
        replaces=state.warned.posted if state.warned else None,
    )
    return _with_entry(decision, replace(stop, confirmed=True))


def _with_entry(decision: HostDecision, stop: Stop) -> HostDecision:
    is_seen = _was_seen_down(decision.host, stop)
    evidence = stop.evidence if is_seen else {**stop.evidence, **NOT_YET_SEEN}
    decision = decision.with_state(stop=replace(stop, unseen=not is_seen))
    return decision.with_history(Event.STOPPED, stop.reason, evidence, stop.at)


def _was_seen_down(host: Host, stop: Stop) -> bool:
    return host.power is Power.STOPPED or host.booted > stop.at


def _retirement_after(stop: Stop, warned: Warned | None, host_type: str) -> Retirement | None:
    if not stop.cause.leads_to_termination:
        return None
    noticed_at = warned.at if warned and stop.cause is StopCause.SUCCEEDED else None
    return Retirement(
        since=stop.at,
        cause=stop.cause,
        boot=stop.boot,
        noticed_at=noticed_at,
        type=host_type,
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
    host = decision.host
    stop = decision.state.stop
    if not stop:
        return decision
    down = host.is_down
    if not stop.confirmed:
        # The run died, or its call timed out. The stop was ours only if it happened just then.
        just_then = host.stopped_at is None or stop.at - MINUTE <= host.stopped_at <= stop.at + SETTLING
        ours = down and host.booted == stop.boot and just_then
        if host.booted > stop.at:  # history is written before the record, so it may already show the stop
            decision = decision.with_history(Event.STARTED, "Someone started it.", at=host.booted)
        return confirm_stop(decision) if ours else decision.with_state(stop=None)
    if stop.unseen and _was_seen_down(host, stop):
        return settle_stop(_with_entry(decision, stop))
    if host.booted == stop.boot and (down or decision.now < stop.at + SETTLING):
        return decision
    if host.power is Power.PENDING:  # it may yet fail to start, and may not have its new address
        return decision
    if decision.state.morning and down and host.failed_to_start:
        return decision.with_state(stop=replace(stop, boot=host.booted))
    return _restarted(decision, stop)


def _restarted(decision: HostDecision, stop: Stop) -> HostDecision:
    booted = decision.host.booted
    state = decision.state
    morning = state.morning
    ours = morning is not None and morning.tries > 0 and abs(booted - morning.asked_at) <= SETTLING
    reason = "It was started for its working hours." if ours else "Someone started it."
    was_late = (
        ours and morning and (morning.tries > 1 or state.refusal or morning.asked_at - morning.opening > LATE_START)
    )
    address = decision.host.temporary_address
    if was_late or address:
        advice = f"Its new public address is {address}." if address else ""
        decision = decision.with_news("new-address", "is running now", reason, advice, at=booted)
    decision = decision.with_history(Event.STARTED, reason, at=max(booted, stop.at))
    return decision.cancel_termination("It was started again.").with_state(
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
