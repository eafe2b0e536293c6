"""Our own stops: recording one, and working out later what became of it."""

from dataclasses import replace

from gpu_warden.core.ec2 import Power
from gpu_warden.core.history import Event
from gpu_warden.core.notice import Button, Notice, Tone
from gpu_warden.core.units import MINUTE

from .decision import HostDecision
from .scheduled_start import START_FAILED
from .state import Retirement, Stop, StopCause

SETTLING = 5 * MINUTE  # EC2 may go on describing a host as it was before a call


def intend_stop(decision: HostDecision) -> HostDecision:
    assert decision.cause
    stop = Stop(decision.now, decision.observation.host.booted, decision.cause, decision.reason, decision.evidence)
    return decision.with_state(stop=stop)


def confirm_stop(decision: HostDecision) -> HostDecision:
    stop, warned = decision.state.stop, decision.state.warned
    assert stop
    retires = stop.cause in (StopCause.SUCCEEDED, StopCause.FAILED, StopCause.ABANDONED)
    idle_morning = decision.state.our_boot == stop.boot and stop.evidence.get("used") == "no"
    decision = decision.succeeded().with_state(
        stop=replace(stop, confirmed=True),
        warned=None,
        retirement=Retirement(stop.at, stop.cause, stop.boot) if retires else None,
        unused_mornings=decision.state.unused_mornings + 1 if idle_morning else 0,
    )
    advice = "It can be started again at any time, though a scarce GPU type may not come back at once."
    if retires:
        end = stop.at + decision.observation.settings.training.keep_stopped
        when = "once its snapshots complete" if stop.cause is StopCause.SUCCEEDED else f"after {decision.when(end)}"
        advice = (
            f"It is terminated {when}, unless it is started or snoozed. A scarce GPU type may not come back at once."
        )
    posted = warned.posted if warned else None
    notice = Notice(Tone.NEWS, "was stopped", stop.reason, stop.at, advice, buttons=(Button.START,), replaces=posted)
    return decision.with_history(Event.STOPPED, stop.reason, stop.evidence, stop.at).with_news(notice)


def settle_stop(decision: HostDecision) -> HostDecision:
    host, stop = decision.observation.host, decision.state.stop
    if not stop or host.power is Power.GONE:
        return decision
    down = host.power in (Power.STOPPING, Power.STOPPED)
    if not stop.confirmed:
        # The run died, or its call timed out. The stop was ours only if it happened just then.
        just_then = host.stopped_at is None or stop.at - MINUTE <= host.stopped_at <= stop.at + SETTLING
        ours = down and host.booted == stop.boot and just_then
        return confirm_stop(decision) if ours else decision.with_state(stop=None)
    if host.booted == stop.boot and (down or decision.now < stop.at + SETTLING):
        return decision
    if decision.state.morning and (host.power is Power.PENDING or (down and host.failed_to_start)):
        return decision.with_state(stop=replace(stop, boot=host.booted)) if down else decision
    return _restarted(decision)


def _restarted(decision: HostDecision) -> HostDecision:
    host, state = decision.observation.host, decision.state
    morning = state.morning
    ours = morning is not None and morning.tries > 0 and abs(host.booted - morning.asked_at) <= SETTLING
    reason = "It was started for its opening hours." if ours else "Someone started it."
    if ours and morning and (morning.tries > 1 or state.refusal or morning.asked_at - morning.opening > 30 * MINUTE):
        decision = decision.with_news(Notice(Tone.NEWS, "is running now", reason, host.booted))
    decision = decision.with_history(
        Event.STARTED, reason, at=max(host.booted, state.stop.at if state.stop else host.booted)
    )
    return (
        decision.called_off("It was started again.")
        .without_finding(START_FAILED)
        .with_state(
            stop=None,
            morning=None,
            called_off="",
            refusal=None,
            our_boot=host.booted if ours else None,
            unused_mornings=state.unused_mornings if ours else 0,
        )
    )
