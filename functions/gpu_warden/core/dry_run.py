"""The one place where `watch`, `dry_run` and a pause turn an action into words."""

from .decision import Action, Decided
from .verdict import Verdict

# Undoing our own changes is not listed, so it goes ahead.
_INSTEAD = {
    Action.WARN: Verdict.WOULD_BE_STOPPED,
    Action.SAVE: Verdict.WOULD_BE_STOPPED,
    Action.STOP: Verdict.WOULD_BE_STOPPED,
    Action.GIVE_NOTICE: Verdict.WOULD_BE_TERMINATED,
    Action.SNAPSHOT: Verdict.WOULD_BE_TERMINATED,
    Action.TERMINATE: Verdict.WOULD_BE_TERMINATED,
    Action.START: Verdict.WOULD_BE_STARTED,
    Action.SCALE: Verdict.WOULD_BE_MANAGED,
}


def apply_dry_run(decision: Decided) -> Decided:
    policy = decision.policy
    if policy.control.paused and policy.role:  # or they would be sent again after the pause
        decision = decision.keep_all_findings_open()
    verdict = _INSTEAD.get(decision.action)
    why = policy.why_dry_run
    if not (why or policy.max_actions) and verdict in (Verdict.WOULD_BE_STOPPED, Verdict.WOULD_BE_TERMINATED):
        why = "max_actions_per_sweep is 0"  # so no stop could follow a warning
    if not (verdict and why):
        return decision
    would_be = f"would be {decision.stopped_as}" if verdict is Verdict.WOULD_BE_STOPPED else verdict
    reason = f"{decision.reason} It {would_be}, but {why}."
    decision = decision.keep(verdict, reason)
    if policy.control.paused:
        return decision
    return decision.with_finding(verdict.replace("would be", "would:"), would_be, reason, decision.advice)
