"""Starting a dev host that we stopped when its hours open."""

from dataclasses import replace

from gpu_warden.core.idleness import Edge, Quiet
from gpu_warden.core.tags import Role
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict

from .decision import Action, HostDecision
from .idleness import gpus_worked_this_boot
from .state import Morning, Stop, StopCause

START_FAILED = "start-failed"
MOST_TRIES = MOST_UNUSED = 3
START_TAKES = 3 * MINUTE
BOOTING = 15 * MINUTE  # CPU, network and disk work this early is the host's own, not a person's


def judge_morning(decision: HostDecision, stop: Stop) -> HostDecision:
    observation, now, state = decision.observation, decision.now, decision.state
    hours, reason = observation.policy.hours, f"It was stopped at {decision.when(stop.at)}. {stop.reason}"
    if not hours or hours.stop_only or observation.policy.role is not Role.DEV or stop.cause is not StopCause.DEV_IDLE:
        return decision.keep(Verdict.STOPPED, reason)
    if state.unused_mornings >= MOST_UNUSED:
        reason = f"Nobody used it on the last {MOST_UNUSED} mornings that it was started."
        advice = "Start it by hand once, and morning starts resume."
        return decision.keep(Verdict.STOPPED, reason).with_finding(
            "unused", "is no longer started in the morning", reason, advice
        )
    opening = hours.last_opening(now)
    if not hours.is_open(now) or opening is None or opening <= stop.at:
        return decision.keep_finding_open(START_FAILED).keep(Verdict.STOPPED, reason, hours.next_opening(now))
    morning = state.morning if state.morning and state.morning.opening == opening else Morning(opening, 0, now)
    if morning.tries and now < morning.asked_at + START_TAKES:
        return decision.keep_all_findings_open().keep(
            Verdict.STARTING, "It was asked to start, and is not running yet."
        )
    decision = _failed(decision) if morning.tries else decision.keep_finding_open(START_FAILED)
    if morning.tries >= MOST_TRIES:
        return decision.keep(
            Verdict.BLOCKED, f"It did not start in {MOST_TRIES} tries this morning.", hours.next_opening(now)
        )
    return decision.do(Action.START, Verdict.STARTING, f"Its hours opened at {decision.when(opening)}.")


def intend_start(decision: HostDecision) -> HostDecision:
    hours, morning = decision.observation.policy.hours, decision.state.morning
    opening = hours.last_opening(decision.now) if hours else None
    assert opening
    tries = morning.tries if morning and morning.opening == opening else 0
    return decision.with_state(morning=Morning(opening, tries + 1, decision.now))


def note_use(decision: HostDecision) -> HostDecision:
    """Before stopping a host that we started, note whether anybody used it."""
    observation = decision.observation
    if decision.action is not Action.STOP or decision.state.our_boot != observation.host.booted:
        return decision
    booted = observation.host.booted
    other = observation.activity_quiet()
    busy = isinstance(other, Quiet) and other.edge is Edge.WORK and other.since > booted + BOOTING
    used = busy or gpus_worked_this_boot(observation) is not False
    return replace(decision, evidence={**decision.evidence, "used": "yes" if used else "no"})


def _failed(decision: HostDecision) -> HostDecision:
    cause = decision.observation.host.failed_to_start or "EC2 gave no reason"
    reason = f"EC2 accepted the start, but it fell back to stopped ({cause})."
    advice = (
        f"It is tried {MOST_TRIES} times a morning. If a volume uses a customer KMS key, "
        "add that key's ARN to stack.kms_keys in gpu-warden.toml and deploy."
    )
    return decision.with_finding(START_FAILED, "failed to start", reason, advice)
