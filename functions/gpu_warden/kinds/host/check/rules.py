"""The host's own word, asked for once its metrics call it due: is somebody typing, or is something running?"""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from gpu_warden.core.facts.signals import Signal, activity_signals
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import DEADLINE_TOLERANCE
from gpu_warden.core.tags import NEVER
from gpu_warden.core.units import HOUR, MINUTE, format_duration
from gpu_warden.core.verdict import Verdict

from ..disk.rules.copies import with_copies_that_it_named
from ..model.answers import Answer, Load, NoAnswer
from ..model.decision import HostDecision, Readiness
from ..model.observation import MARKER_GRACE, Need
from ..model.state import Presence, StopCause

BUSY = "busy"
SILENT = "silent"
BUSY_REPORTED_AFTER = HOUR
CONNECTIONS_HOLD = HOUR  # people forget windows
SILENCE_HOLDS = 30 * MINUTE
NOT_MANAGED = "Systems Manager does not manage it"
MUCH_DATA = 10**9  # bytes
SILENCE_FIX = (
    "On the host, check that the SSM Agent runs and that python3 is 3.7 or newer, and try `gpu-warden host-check`."
)
UNSEEN_FIX = "`gpu-warden host-check` on the host shows what it cannot see. A Jupyter server needs a token to be asked."


def ask_host(decision: HostDecision) -> HostDecision:
    """Adds the host's answer to its state. Where no stop could follow, nothing is run on it."""
    policy = decision.policy
    if not policy.host_check or policy.control.paused:
        return decision.with_state(presence=None)
    if policy.why_dry_run or not policy.max_actions:
        return _without_asking(decision)
    answer = require(decision.observation.answer, Need.ANSWER)
    before = decision.state
    old = before.presence or Presence(boot=decision.host.booted)
    if isinstance(answer, Answer):
        decision = with_copies_that_it_named(decision, answer.copies)
        work = sampled_work(decision, answer.load)
        decision = replace(decision, delay=decision.delay or work.delay)
        reasons = answer.locks if decision.cause == StopCause.STUCK else answer.busy  # a stuck host seems to compute
        new = _after_answer(decision, old, answer, busy="; ".join((*reasons, *work.busy)))
    elif isinstance(answer, NoAnswer):
        new = Presence(
            boot=old.boot,
            used_at=old.used_at,
            connected_since=old.connected_since,
            silence=answer.why,
            silent_since=(old.silent_since or decision.now) if answer.is_managed else None,
            local_unknown=answer.why,
        )
    else:
        return decision
    decision = decision.with_state(presence=new)
    if _holds_much_more(old, new) or (before.current_copy and not decision.state.current_copy):
        return decision.cancel_warning("What its warning said about its local disk may no longer be true.")
    return decision


def _without_asking(decision: HostDecision) -> HostDecision:
    """A stop that would be held must not count as one that would be made."""
    if require(decision.observation.is_reachable, Need.IS_REACHABLE):
        return decision.with_state(presence=None)
    return decision.with_state(presence=Presence(boot=decision.host.booted, local_unknown=NOT_MANAGED))


class SampledWork(NamedTuple):
    busy: tuple[str, ...] = ()  # what earns a whole idle window
    delay: str = ""  # what the stop only waits for


def sampled_work(decision: HostDecision, load: Load) -> SampledWork:
    """The host's own sample shows work that began too recently for EC2's readings."""
    copy = decision.state.local_copy
    if copy and not copy.ended:  # it would show our own upload
        return SampledWork()
    observation = decision.observation
    is_stuck = decision.cause == StopCause.STUCK
    whole = require(observation.stuck_readings, Need.STUCK_READINGS).activity if is_stuck else None
    signals = activity_signals(observation.own_activity(whole), decision.policy.thresholds)
    cpu, *traffic = (
        "" if is_stuck and _was_busy_already(signal) else _work(signal, mean)  # that is how a stuck host looks
        for signal, mean in zip(signals, load, strict=True)
    )
    marker = decision.policy.marker if decision.due else None
    if not marker:
        return SampledWork(busy=tuple(filter(None, (cpu, *traffic))))
    if cpu and decision.now > marker.at + MARKER_GRACE:
        return SampledWork(busy=(cpu,))
    work = next(filter(None, (cpu, *traffic)), "")
    return SampledWork(delay=f"it is still busy: {work}" if work else "")


def _work(signal: Signal, mean: float | None) -> str:
    return f"{signal.name} at {mean:.1f}{signal.unit}" if mean is not None and mean >= signal.threshold else ""


def _was_busy_already(signal: Signal) -> bool:
    return any(point.value >= signal.threshold for point in signal.series.points[-3:])


def _holds_much_more(old: Presence, new: Presence) -> bool:
    """A log that grows must not put the stop off for ever."""
    if old.local_bytes == 0:
        return new.local_bytes != 0
    return old.local_bytes is not None and (new.local_bytes or 0) > max(2 * old.local_bytes, MUCH_DATA)


def _after_answer(decision: HostDecision, old: Presence, answer: Answer, busy: str) -> Presence:
    used_at = answer.at if busy else answer.input_at
    was_typed_in = answer.input_at and old.used_at and answer.input_at > old.used_at
    busy_since = old.busy_since if _is_recent(decision, old.used_at) and (busy or not was_typed_in) else None
    return Presence(
        boot=old.boot,
        used_at=max(filter(None, (used_at, old.used_at)), default=None),  # a closed terminal forgets its keystrokes
        busy=busy,
        busy_since=busy_since or (answer.at if busy else None),
        is_connected=bool(answer.connections),
        connected_since=old.connected_since or (decision.now if answer.connections else None),
        has_answered=True,
        silence=f"its check could not see everything ({'; '.join(answer.unseen)})" if answer.unseen else "",
        silent_since=(old.silent_since or decision.now) if answer.unseen else None,
        local_bytes=answer.local_bytes,
        local_cache_bytes=answer.local_cache_bytes,
        local_fingerprint=answer.local_fingerprint,
        local_unknown=answer.local_unknown,
    )


def held_by_host(decision: HostDecision) -> HostDecision | None:
    """Holds the stop for what the host said, or returns None if none of that stands in the way."""
    presence = decision.state.presence
    if not presence:
        return None
    if presence.busy:
        return _busy(decision, presence)
    used_at = _use_that_counts(decision, presence)
    lead = decision.policy.lead(idle_window(decision))
    if used_at and (_is_recent(decision, used_at) or decision.was_warned_before(used_at + lead)):
        reason = f"Its metrics show no work, but somebody used it {format_duration(decision.now - used_at)} ago."
        deadline = max(used_at + idle_window(decision), decision.now + decision.policy.warn_before)
        return _keep_up(start_over(decision), Verdict.QUIET, reason, deadline).keep_finding_open(BUSY)
    if until := _hold_ends(decision, presence.silent_since, SILENCE_HOLDS):
        stalled = decision.stalled(Verdict.UNKNOWN, f"It waits, because {presence.silence}.", until)
        return replace(stalled, remedy=_silence_fix(presence))
    if presence.is_connected and (until := _hold_ends(decision, presence.connected_since, CONNECTIONS_HOLD)):
        reason = f"It is idle, but somebody is connected, so it gets no warning before {decision.when(until)}."
        return _keep_up(decision, Verdict.QUIET, reason, until + decision.policy.warn_before)
    return None


def with_check_result(decision: HostDecision) -> HostDecision:
    """Adds the check's result to the reason and the findings of a host whose stop goes ahead."""
    presence = decision.state.presence
    if not presence:
        return decision
    if used_at := _use_that_counts(decision, presence):
        ago = format_duration(decision.now - used_at)
        decision = decision.because(f"{decision.reason} The host last saw use {ago} ago.")
    if not presence.silent_since:
        return decision
    if decision.was_warned_before(presence.silent_since):
        why = "Its warning said that typing prevents the stop, but the host no longer answers."
        decision = decision.cancel_warning(why)
    span = format_duration(SILENCE_HOLDS)
    reason = f"It has not fully answered the host check for {span} or more: {presence.silence}."
    advice = f"Its metrics now stand in for what the check cannot see. {_silence_fix(presence)}"
    return decision.with_finding(SILENT, "does not answer the host check", reason, advice)


def _silence_fix(presence: Presence) -> str:
    return UNSEEN_FIX if presence.has_answered else SILENCE_FIX


def start_over(decision: HostDecision) -> HostDecision:
    """It is in use, so its connections, its silence and its failed copies all count from the next time it is due."""
    presence = decision.state.presence
    copy = decision.state.local_copy
    if not (presence or copy):
        return decision
    return decision.with_state(
        presence=replace(presence, connected_since=None, silent_since=None) if presence else None,
        local_copy=replace(copy, tries=0) if copy else None,
    )


def _busy(decision: HostDecision, presence: Presence) -> HostDecision:
    reason = f"Its metrics show no work, but the host says that it is busy: {presence.busy}."
    decision = _keep_up(start_over(decision), Verdict.WORKING, reason).keep_finding_open(BUSY)
    if decision.now - (presence.busy_since or decision.now) < BUSY_REPORTED_AFTER - DEADLINE_TOLERANCE:
        return decision
    advice = "It is not stopped while that lasts. `gpu-warden host-check` on the host shows the same."
    headline = f"has been idle but held open for {format_duration(BUSY_REPORTED_AFTER)} or more"
    return decision.with_finding(BUSY, headline, reason, advice).costing(BUSY)


def _use_that_counts(decision: HostDecision, presence: Presence) -> datetime | None:
    """Whoever began a job that has finished since is not using the host."""
    copy = decision.state.local_copy
    used_at = max(filter(None, (presence.used_at, copy.others_worked_at if copy else None)), default=None)
    marker = decision.policy.marker if decision.due else None
    return None if marker and used_at and used_at <= marker.at else used_at


def idle_window(decision: HostDecision) -> timedelta:
    window = decision.observation.window_at(decision.stop_time)
    return HOUR if window == NEVER else window


def _is_recent(decision: HostDecision, used_at: datetime | None) -> bool:
    return used_at is not None and decision.now - used_at < decision.policy.lead(idle_window(decision))


def _hold_ends(decision: HostDecision, since: datetime | None, length: timedelta) -> datetime | None:
    """Returns None if the hold has ended, or never began."""
    return since + length if since and decision.now < since + length - DEADLINE_TOLERANCE else None


def _keep_up(decision: HostDecision, verdict: Verdict, reason: str, deadline: datetime | None = None) -> HostDecision:
    return replace(decision.keep_unwarned(verdict, reason, deadline), readiness=Readiness.NOT_DUE, evidence={})
