"""From due to stopped: check what stands in the way, and take the host through the countdown."""

from collections import Counter
from dataclasses import replace

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Protection
from gpu_warden.core.facts.membership import memberships
from gpu_warden.core.facts.signals import EC2_PERIOD, gpu_signal
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import DEADLINE_TOLERANCE, LONGEST_BREAK, Phase, Warned
from gpu_warden.core.stopping.idleness import covers
from gpu_warden.core.tags import SNOOZE_UNTIL
from gpu_warden.core.units import DAY, HOUR, SECOND, format_duration, iso
from gpu_warden.core.verdict import Verdict

from ...check.rules import SILENT, ask_host, held_by_host, with_check_result
from ...disk.rules.local_data import describe_data_at_risk, held_by_local_data
from ...idle.rules.mig import held_until_asked, is_judged_by_memory
from ...model.answers import Answer, NotAsked
from ...model.decision import HostDecision, Readiness
from ...model.observation import Need
from ...model.state import Retirement, StopCause
from ...training.rules.retirement import SAVED_FIRST, SNAPSHOT_FAILED, snapshot_then_terminate
from .stops import REVERT_FIX, REVERTED, WHY_REVERTED

MOST_SNAPSHOTS_A_DAY = 4  # of each volume, while AWS refuses


def stop_when_warned(decision: HostDecision, delay: str = "") -> HostDecision:
    """The host is due, for the decision's cause and reason. `delay` says why the stop must wait even so."""
    decision = replace(decision, readiness=Readiness.DUE, delay=delay)
    if decision.obstacle:
        return _left_running(decision, decision.obstacle)
    if decision.state.is_reverted:
        return _left_running(decision, WHY_REVERTED, REVERTED, REVERT_FIX)
    warned = decision.state.warned
    phase = decision.phase()
    if warned and delay:
        return _delayed(decision, phase)
    if warned and phase is Phase.WAIT:
        return decision.keep(Verdict.WARNED, decision.reason, warned.deadline).keep_finding_open(SILENT)

    protection = require(decision.observation.protection, Need.PROTECTION)
    if protection.failure:
        return _unchecked(decision, protection.failure)
    if obstacle := _protected(decision, protection):
        return _left_running(decision, obstacle)
    decision = ask_host(decision)
    if held := held_by_host(decision) or held_until_asked(decision) or held_by_local_data(decision):
        return held
    decision = with_check_result(decision)
    if decision.state.warned and decision.delay:  # as the host's own sample showed
        return _delayed(decision, phase)
    if retirement := decision.state.retirement:
        return _retire_running(decision, retirement, protection)
    if phase is Phase.WARN or not decision.state.warned:
        return _warn(decision, protection)
    if held := _held_for_readings(decision, decision.state.warned):
        return held
    decision = replace(decision, readiness=Readiness.WAIT_OVER)
    if protection.one_time_spot:
        return decision.do(Action.SNAPSHOT, Verdict.RETIRING, f"{decision.reason} {SAVED_FIRST}")
    return decision.do(Action.STOP, Verdict.DUE, decision.reason)


def _delayed(decision: HostDecision, phase: Phase) -> HostDecision:
    decision = decision.keep(Verdict.FINISHING, f"{decision.reason} The stop waits, because {decision.delay}.")
    decision = decision.keep_finding_open(SILENT)
    return decision if phase is Phase.WAIT else replace(decision, readiness=Readiness.STALLED)


def _left_running(
    decision: HostDecision, obstacle: str, finding: str = "report-only", advice: str = ""
) -> HostDecision:
    """The host is asked only for the sake of its group, which must not stop while it is in use."""
    if not memberships(decision.host.tags):
        return decision.report_only(obstacle, finding, advice)
    decision = ask_host(decision)
    return held_by_host(decision) or decision.report_only(obstacle, finding, advice)


def _unchecked(decision: HostDecision, failure: str) -> HostDecision:
    reason = f"AWS would not say whether it is protected: {failure}"
    decision = decision.stalled(Verdict.BLOCKED, reason)
    return decision.with_finding("unchecked", "should be stopped, but cannot be checked", reason).costing("unchecked")


def _protected(decision: HostDecision, protection: Protection) -> str:
    if protection.stop_protected:
        return "it has stop protection, which gpu-warden never removes"
    is_only_stopped = decision.cause in (StopCause.DEV_IDLE, StopCause.STOP_ONLY, StopCause.STUCK)
    if protection.termination_protected and not is_only_stopped:
        return "it has termination protection, which gpu-warden never removes. To allow only stops, tag it dev"
    if protection.one_time_spot and decision.cause != StopCause.SUCCEEDED:
        return "it is a one-time Spot instance, which cannot be stopped. Terminate it if its work is saved"
    if protection.one_time_spot and not decision.host.has_root_volume:
        return "it cannot be stopped, and has no root volume to snapshot. Terminate it if its work is saved"
    return ""


def _held_for_readings(decision: HostDecision, warned: Warned) -> HostDecision | None:
    """Returns None if the host itself has just shown all that it does, or its readings reach the warning's end."""
    observation = decision.observation
    answer = observation.answer
    if isinstance(answer, Answer) and None not in answer.load and not answer.unseen:
        return None
    if isinstance(answer, NotAsked) and decision.state.has_answered:
        return None
    gpu = gpu_signal(require(observation.recent_gpu, Need.RECENT_GPU), decision.policy.thresholds)
    last_period = max(warned.at, warned.deadline - DEADLINE_TOLERANCE - EC2_PERIOD)
    if covers([gpu, *observation.activity_signals()], last_period, decision.now):
        return None
    return decision.stalled(Verdict.FINISHING, "The stop waits for readings from after its warning.")


def _is_read_past_snapshots(decision: HostDecision) -> bool:
    """Whether its readings reach over ten minutes past the start of its newest snapshot. Work in them voids it."""
    observation = decision.observation
    began = max(snapshot.began for snapshot in require(observation.snapshots, Need.SNAPSHOTS))
    return covers(observation.activity_signals(), began + EC2_PERIOD + SECOND, decision.now)


def _retire_running(decision: HostDecision, retirement: Retirement, protection: Protection) -> HostDecision:
    """One-time Spot cannot stop, so its disks can change. Its warning and snapshots hold only while it is watched."""
    waited = replace(decision, readiness=Readiness.WAIT_OVER)
    next_step = snapshot_then_terminate(waited, retirement)
    if next_step.verdict is Verdict.BLOCKED:
        return next_step
    if decision.now > (retirement.watched_at or retirement.since) + LONGEST_BREAK:
        decision = decision.keep_finding_open(SNAPSHOT_FAILED)
        return _warn(decision.cancel_warning("Its warning and its snapshots have become too old."), protection)
    if next_step.action is Action.TERMINATE and (denial := _still_refused(decision, protection)):
        return waited.keep(Verdict.BLOCKED, f"{decision.reason} {denial}")
    if next_step.action is Action.TERMINATE and not _is_read_past_snapshots(decision):
        reason = f"{decision.reason} Its termination waits for readings from after its snapshots began."
        next_step = waited.keep(Verdict.RETIRING, reason)
    if next_step.action is Action.KEEP:
        return next_step.with_state(retirement=replace(retirement, watched_at=decision.now))
    return next_step


def _warn(decision: HostDecision, protection: Protection) -> HostDecision:
    if denial := _denial(decision, protection):
        blocked = decision.keep(Verdict.BLOCKED, f"{decision.reason} {denial}")
        return replace(blocked, readiness=decision.readiness_if_left_running)
    snooze_until = iso(decision.now + 4 * HOUR)
    address = decision.host.temporary_address
    typing = "\nOr type in any of its terminals." if decision.state.has_answered else ""
    costs = (
        "This ends the programs that are running.",
        "Its MIG slices are lost, unless it makes them at boot." if is_judged_by_memory(decision.observation) else "",
        describe_data_at_risk(decision),
        _what_follows(decision),
        f"It loses its public address {address}, and gets another when it starts." if address else "",
    )
    return decision.warn(
        verb="will be terminated" if protection.one_time_spot else "stops",
        costs=" ".join(filter(None, costs)),
        other_ways=f"\nOr tag it {SNOOZE_UNTIL} = {snooze_until}{typing}",
        has_stop_button=not protection.one_time_spot,
    )


def _denial(decision: HostDecision, protection: Protection) -> str:
    """EC2 can be asked whether IAM would allow the call, so that kind of denial ends as soon as it is corrected."""
    if still := _still_refused(decision, protection):
        return still
    refusal = decision.state.refusal
    if refusal and refusal.action == protection.ending and refusal.code == "UnauthorizedOperation":
        return ""
    return decision.recent_denial()


def _still_refused(decision: HostDecision, protection: Protection) -> str:
    """Each try at terminating one-time Spot leaves snapshots behind."""
    if protection.denied:
        return f"AWS refuses to {protection.ending} it: {protection.denied}"
    if not (protection.one_time_spot and (refusal := decision.state.refusal)):
        return ""
    snapshots = require(decision.observation.snapshots, Need.SNAPSHOTS)
    taken = Counter(snapshot.volume_id for snapshot in snapshots if snapshot.began > decision.now - DAY)
    is_enough = max(taken.values(), default=0) >= MOST_SNAPSHOTS_A_DAY
    return f"AWS keeps refusing: {refusal.message} It is tried again within a day." if is_enough else ""


def _what_follows(decision: HostDecision) -> str:
    if decision.cause == StopCause.SUCCEEDED:
        return "Its EBS volumes are saved as snapshots, then it is terminated."
    if decision.cause in (StopCause.FAILED, StopCause.ABANDONED):
        kept = format_duration(decision.policy.keep_stopped)
        ending = f"Unless it is started within {kept}, it is terminated after another warning."
        return f"EBS volumes are not affected. {ending}"
    return "EBS volumes are not affected."
