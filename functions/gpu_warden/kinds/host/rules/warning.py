"""From due to stopped: check what stands in the way, warn, wait, and only then stop."""

from dataclasses import replace

from gpu_warden.core.ec2 import manager_of
from gpu_warden.core.formatting import format_duration, iso
from gpu_warden.core.notice import Button, Notice, Tone
from gpu_warden.core.tags import SNOOZE_UNTIL, Role
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.core.verdict import Verdict

from .decision import Action, HostDecision, Readiness
from .observation import WARNING_LIFE, HostObservation, Need, require
from .retirement import snapshot_then_terminate
from .state import Retirement, StopCause

DEADLINE_TOLERANCE = MINUTE  # so that a sweep which fires a little early does not cost five more minutes


def ladder(decision: HostDecision, delay: str = "") -> HostDecision:
    """The host is due, for the decision's basis and reason. `delay` says why the stop must wait even so."""
    observation, now = decision.observation, decision.now
    if obstacle := standing_obstacle(observation):
        return _report_only(decision, obstacle)
    if (warned := decision.state.warned) and warned.cause is not decision.cause:
        decision = decision.cancel_warning(f"Its warning was for another cause. {decision.reason}")
    warned, retirement = decision.state.warned, decision.state.retirement
    decision = replace(decision, readiness=Readiness.DUE)
    if (warned or retirement) and delay:
        return decision.keep(Verdict.FINISHING, f"{decision.reason} The stop waits, because {delay}.")
    if warned and now < warned.deadline - DEADLINE_TOLERANCE:
        return decision.keep(Verdict.WARNED, decision.reason, warned.deadline)
    protection = require(observation.protection, Need.PROTECTION)
    if protection.failure:
        return (
            decision.keep(Verdict.BLOCKED, decision.reason)
            .with_finding(*_unchecked(protection.failure))
            .keep_all_findings_open()
        )
    if obstacle := _guarded_obstacle(decision):
        return _report_only(decision, obstacle)
    if retirement:
        return snapshot_then_terminate(replace(decision, readiness=Readiness.WAIT_OVER))
    if not warned or now > warned.deadline + WARNING_LIFE:
        if protection.stop_denied:  # a new warning every three quarters of an hour would change nothing
            return decision.keep(Verdict.BLOCKED, f"{decision.reason} AWS refuses to stop it: {protection.stop_denied}")
        return _warn(decision.cancel_warning("Its warning ran out unused, so a new one is needed."))
    decision = replace(decision, readiness=Readiness.WAIT_OVER)
    if protection.one_time_spot:
        retirement = Retirement(now, StopCause.SUCCEEDED, observation.host.booted, while_running=True)
        return snapshot_then_terminate(decision.with_state(retirement=retirement, warned=None))
    return decision.do(Action.STOP, Verdict.DUE, decision.reason)


def _unchecked(failure: str) -> tuple[str, str, str]:
    return "unchecked", "is due, but cannot be checked", f"AWS would not say whether it is protected: {failure}"


def standing_obstacle(observation: HostObservation) -> str:
    if manager := manager_of(observation.host):
        return f"it belongs to {manager}, which would replace it. Scale it down there"
    if observation.host.prepaid:
        return f"it runs in {observation.host.prepaid}, billed whether or not it runs. Give it work, or release the capacity"
    if observation.hardware and not observation.hardware.gpus:
        return "it has no GPU"
    return ""


def _guarded_obstacle(decision: HostDecision) -> str:
    protection = require(decision.observation.protection, Need.PROTECTION)
    if protection.stop_protected:
        return "it has stop protection, which gpu-warden never lifts"
    if protection.termination_protected and decision.observation.policy.role is Role.TRAINING:
        return "it has termination protection, which gpu-warden never lifts. Tag it dev to have it only stopped"
    if protection.one_time_spot and decision.cause is not StopCause.SUCCEEDED:
        return "it is a one-time Spot instance, which cannot be stopped. Terminate it if its work is saved"
    return ""


def _report_only(decision: HostDecision, obstacle: str) -> HostDecision:
    reason = f"{decision.reason} It is left running, because {obstacle}."
    decision = replace(decision.cancel_warning(reason).called_off(reason), readiness=Readiness.WAIT_OVER)
    return (
        decision.with_state(refusal=None)
        .keep(Verdict.REPORT_ONLY, reason)
        .with_finding("report-only", "is left running", reason)
    )


def _warn(decision: HostDecision) -> HostDecision:
    observation = decision.observation
    wait, protection = observation.settings.warn_before, require(observation.protection, Need.PROTECTION)
    kept = format_duration(observation.settings.training.keep_stopped)
    sequel = {
        StopCause.SUCCEEDED: "Its EBS volumes are snapshotted, then it is terminated.",
        StopCause.FAILED: f"EBS volumes are kept; after {kept} and a further notice it is terminated.",
        StopCause.ABANDONED: f"EBS volumes are kept; after {kept} and a further notice it is terminated.",
    }.get(decision.cause or StopCause.DEV_IDLE, "EBS volumes are kept.")
    advice = (
        f"This erases local NVMe (instance store). {sequel}\n"
        f"To keep it: gpu-warden snooze {observation.host.id} 4h, or tag it {SNOOZE_UNTIL} = {iso(decision.now + 4 * HOUR)}"
    )
    headline = f"{'is retired' if protection.one_time_spot else 'stops'} in {format_duration(wait)}"
    buttons = (Button.SNOOZE, Button.SNOOZE_MORNING, *(() if protection.one_time_spot else (Button.STOP,)))
    notice = Notice(Tone.WARNING, headline, decision.reason, decision.now, advice, "", decision.now + wait, buttons)
    return replace(decision.do(Action.WARN, Verdict.DUE, decision.reason), warning=notice, deadline=notice.deadline)
