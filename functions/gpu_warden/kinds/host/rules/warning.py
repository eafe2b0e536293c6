"""From due to stopped: check what stands in the way, warn, wait, and only then stop."""

from dataclasses import replace

from gpu_warden.core.ec2 import manager_of
from gpu_warden.core.formatting import iso, spell_duration
from gpu_warden.core.notice import Button, Notice, Tone
from gpu_warden.core.tags import SNOOZE_UNTIL, Role
from gpu_warden.core.units import HOUR, MINUTE

from .decision import Action, Decision, Ripeness
from .observation import WARNING_LIFE, Need, Sight, need
from .retirement import snapshot_then_terminate
from .state import Basis, Retirement

SLACK = MINUTE  # so that a sweep which fires a little early does not cost five more minutes


def ladder(decision: Decision, delay: str = "") -> Decision:
    """The host is due, for the decision's basis and reason. `delay` says why the stop must wait even so."""
    sight, now = decision.sight, decision.now
    if obstacle := standing_obstacle(sight):
        return _report_only(decision, obstacle)
    if (warned := decision.state.warned) and warned.basis is not decision.basis:
        decision = decision.unwarned(f"Its warning was for another cause. {decision.reason}")
    warned, retirement = decision.state.warned, decision.state.retirement
    decision = replace(decision, ripeness=Ripeness.DUE)
    if (warned or retirement) and delay:
        return decision.keep("finishing", f"{decision.reason} The stop waits, because {delay}.")
    if warned and now < warned.deadline - SLACK:
        return decision.keep("warned", decision.reason, warned.deadline)
    guard = need(sight.guard, Need.GUARD)
    if guard.failure:
        return decision.keep("blocked", decision.reason).finding(*_unchecked(guard.failure)).carrying_all()
    if obstacle := _guarded_obstacle(decision):
        return _report_only(decision, obstacle)
    if retirement:
        return snapshot_then_terminate(replace(decision, ripeness=Ripeness.WAIT_OVER))
    if not warned or now > warned.deadline + WARNING_LIFE:
        if guard.stop_denied:  # a new warning every three quarters of an hour would change nothing
            return decision.keep("blocked", f"{decision.reason} AWS refuses to stop it: {guard.stop_denied}")
        return _warn(decision.unwarned("Its warning ran out unused, so a new one is needed."))
    decision = replace(decision, ripeness=Ripeness.WAIT_OVER)
    if guard.one_time_spot:
        retirement = Retirement(now, Basis.SUCCEEDED, sight.host.booted, while_running=True)
        return snapshot_then_terminate(decision.changed(retirement=retirement, warned=None))
    return decision.do(Action.STOP, "due", decision.reason)


def _unchecked(failure: str) -> tuple[str, str, str]:
    return "unchecked", "is due, but cannot be checked", f"AWS would not say whether it is protected: {failure}"


def standing_obstacle(sight: Sight) -> str:
    if manager := manager_of(sight.host):
        return f"it belongs to {manager}, which would replace it. Scale it down there"
    if sight.host.prepaid:
        return f"it runs in {sight.host.prepaid}, billed whether or not it runs. Give it work, or release the capacity"
    if sight.hardware and not sight.hardware.gpus:
        return "it has no GPU"
    return ""


def _guarded_obstacle(decision: Decision) -> str:
    guard = need(decision.sight.guard, Need.GUARD)
    if guard.stop_protected:
        return "it has stop protection, which gpu-warden never lifts"
    if guard.termination_protected and decision.sight.policy.role is Role.TRAINING:
        return "it has termination protection, which gpu-warden never lifts. Tag it dev to have it only stopped"
    if guard.one_time_spot and decision.basis is not Basis.SUCCEEDED:
        return "it is a one-time Spot instance, which cannot be stopped. Terminate it if its work is saved"
    return ""


def _report_only(decision: Decision, obstacle: str) -> Decision:
    reason = f"{decision.reason} It is left running, because {obstacle}."
    decision = replace(decision.unwarned(reason).called_off(reason), ripeness=Ripeness.WAIT_OVER)
    return decision.changed(refusal=None).keep("report only", reason).finding("report-only", "is left running", reason)


def _warn(decision: Decision) -> Decision:
    sight = decision.sight
    wait, guard = sight.settings.warn_before, need(sight.guard, Need.GUARD)
    kept = spell_duration(sight.settings.training.keep_stopped)
    sequel = {
        Basis.SUCCEEDED: "Its EBS volumes are snapshotted, then it is terminated.",
        Basis.FAILED: f"EBS volumes are kept; after {kept} and a further notice it is terminated.",
        Basis.ABANDONED: f"EBS volumes are kept; after {kept} and a further notice it is terminated.",
    }.get(decision.basis or Basis.DEV_IDLE, "EBS volumes are kept.")
    advice = (
        f"This erases local NVMe (instance store). {sequel}\n"
        f"To keep it: gpu-warden snooze {sight.host.id} 4h, or tag it {SNOOZE_UNTIL} = {iso(decision.now + 4 * HOUR)}"
    )
    headline = f"{'is retired' if guard.one_time_spot else 'stops'} in {spell_duration(wait)}"
    buttons = (Button.SNOOZE, Button.SNOOZE_MORNING, *(() if guard.one_time_spot else (Button.STOP,)))
    notice = Notice(Tone.WARNING, headline, decision.reason, decision.now, advice, "", decision.now + wait, buttons)
    return replace(decision.do(Action.WARN, "due", decision.reason), warning=notice, deadline=notice.deadline)
