"""Starting a host that we stopped: when its hours open, and again after a click that met a shortage."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.signals import EC2_PERIOD
from gpu_warden.core.hours import BOOTING, MOST_UNUSED, Hours
from gpu_warden.core.stopping.idleness import Edge, Quiet
from gpu_warden.core.tags import STOPPED_ROLES, Role
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict

from ..idle.rules.idleness import gpus_worked_this_boot
from ..idle.rules.mig import may_have_held_memory
from ..model.decision import HostDecision
from ..model.next_type import next_type
from ..model.state import Morning, Stop, StopCause

START_FAILED = "start-failed"
MOST_TRIES = 3
START_TAKES = 3 * MINUTE
KEEPS_TRYING = 30 * MINUTE  # after a click. Whoever clicked has gone by then.


def judge_asked_start(decision: HostDecision) -> HostDecision:
    """Its verdict is `STARTING` for as long as the request holds."""
    asked = decision.state.morning
    if not (asked and asked.asked_by):
        return decision
    reason = f"{asked.asked_by} asked to start it at {decision.when(asked.opening)}."
    if decision.now < asked.asked_at + START_TAKES:
        return decision.keep_all_findings_open().keep(Verdict.STARTING, reason)
    host = decision.host
    may_pass = host.lacked_capacity or not host.failed_to_start
    is_allowed = decision.policy.role in STOPPED_ROLES and not decision.policy.why_dry_run
    if may_pass and is_allowed and decision.now < asked.opening + KEEPS_TRYING:
        return replace(decision.do(Action.START, Verdict.STARTING, reason), due=asked.opening)
    cause = decision.state.refusal.message if decision.state.refusal else host.failed_to_start
    if why := decision.policy.why_dry_run:
        cause = f"It is not tried again, because {why}."
    advice = f"gpu-warden no longer tries. To keep trying: gpu-warden start {host.id} --wait 2h"
    decision = decision.with_finding("start-given-up", "did not start", f"{reason} {cause}".strip(), advice)
    return decision.with_state(morning=None).without_refusal()


def judge_scheduled_start(decision: HostDecision, stop: Stop) -> HostDecision:
    hours = decision.policy.hours
    reason = f"It was stopped at {decision.when(stop.at)}. {stop.reason}"
    is_dev = decision.policy.role is Role.DEV and stop.cause in (StopCause.DEV_IDLE, StopCause.STUCK)
    if not hours or hours.stop_only or not is_dev:
        return decision.keep(Verdict.STOPPED, reason)
    if decision.state.unused_mornings >= MOST_UNUSED:
        reason = f"Nobody used it on the last {MOST_UNUSED} mornings that it was started."
        advice = "After you start it once yourself, it is started each morning again."
        return _left_off(decision, "unused", reason, advice)
    hardware = decision.observation.hardware
    if not hardware:
        decision = decision.keep_finding_open("resized")
    elif not hardware.gpus and not next_type(decision.host):
        reason = f"It is now a {decision.host.type}, which has no GPU, so gpu-warden would never stop it again."
        return _left_off(decision, "resized", reason, advice="Start it yourself, or give it a GPU type again.")
    opening = hours.last_opening(decision.now)
    if not hours.is_open(decision.now) or opening is None or opening <= stop.at:
        return decision.keep_finding_open(START_FAILED).keep(Verdict.STOPPED, reason, hours.next_opening(decision.now))
    if not hardware:
        reason = f"Its start waits, because EC2 would not say whether {decision.host.type} has a GPU."
        return decision.keep_all_findings_open().keep(Verdict.UNKNOWN, reason)
    return _start(decision, hours, opening)


def _left_off(decision: HostDecision, key: str, reason: str, advice: str) -> HostDecision:
    decision = decision.keep(Verdict.STOPPED, reason)
    return decision.with_finding(key, "is no longer started in the morning", reason, advice)


def _start(decision: HostDecision, hours: Hours, opening: datetime) -> HostDecision:
    morning = decision.state.morning
    if not morning or morning.opening != opening:
        decision = decision.keep_finding_open(START_FAILED)
    elif decision.now < morning.asked_at + START_TAKES:
        reason = "It was asked to start, and is not running yet."
        return decision.keep_all_findings_open().keep(Verdict.STARTING, reason)
    elif morning.tries >= MOST_TRIES:
        reason = f"It did not start in {MOST_TRIES} tries this morning."
        return _failed(decision).keep(Verdict.BLOCKED, reason, hours.next_opening(decision.now))
    else:
        decision = _failed(decision)
    reason = f"Its working hours began at {decision.when(opening)}."
    return replace(decision.do(Action.START, Verdict.STARTING, reason), due=opening)


def intend_start(decision: HostDecision) -> HostDecision:
    assert decision.due
    morning = decision.state.morning
    if not morning or morning.opening != decision.due:
        morning = Morning(opening=decision.due, tries=0, asked_at=decision.now)
    return decision.with_state(morning=replace(morning, tries=morning.tries + 1, asked_at=decision.now))


def turn_of(decision: HostDecision) -> int:
    """How many of the starts before this one were accepted, and then found no room."""
    morning = decision.state.morning
    return morning.tries - 1 if morning and decision.host.lacked_capacity else 0


def note_use(decision: HostDecision) -> HostDecision:
    """Before stopping a host that we started, note whether anybody used it."""
    if decision.action is not Action.STOP or decision.state.our_boot != decision.host.booted:
        return decision
    return replace(decision, evidence={**decision.evidence, "used": "yes" if was_used(decision) else "no"})


def was_used(decision: HostDecision) -> bool:
    """Whether anybody used the host in this boot. Putting its local disk back is no use of it."""
    ready = decision.host.booted + BOOTING
    put_back = decision.state.put_back
    settled = max(ready, put_back.ended + EC2_PERIOD) if put_back and put_back.ended else ready
    other = decision.observation.activity_quiet()
    busy = isinstance(other, Quiet) and other.edge is Edge.WORK and other.since > settled
    presence = decision.state.presence
    typed = presence and presence.used_at and presence.used_at > ready
    return (
        bool(busy or typed)
        or may_have_held_memory(decision.observation)
        or gpus_worked_this_boot(decision.observation) is not False
    )


def _failed(decision: HostDecision) -> HostDecision:
    cause = decision.host.failed_to_start or "EC2 gave no reason"
    reason = f"EC2 accepted the start, but the host stopped again ({cause})."
    advice = (
        f"It is tried {MOST_TRIES} times a morning. If a volume uses a customer KMS key, "
        "add that key's ARN to stack.kms_keys in gpu-warden.toml and deploy."
    )
    return decision.with_finding(START_FAILED, "failed to start", reason, advice)
