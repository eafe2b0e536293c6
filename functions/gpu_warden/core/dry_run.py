"""The one place where `watch`, `dry_run` and a pause turn an action into words."""

from .decision import Decided, InDryRun
from .verdict import Verdict


def apply_dry_run(decision: Decided) -> Decided:
    policy = decision.policy
    if policy.control.paused and policy.role:  # or they would be sent again after the pause
        decision = decision.keep_all_findings_open()
    verdict = decision.action.in_dry_run
    why = policy.why_dry_run
    if verdict is InDryRun.WAITS and (policy.dry_run or policy.control.paused):
        return decision.keep(decision.verdict, f"{decision.reason} Nothing is deleted, because {why}.")
    if not (why or policy.max_actions) and verdict in (Verdict.WOULD_BE_STOPPED, Verdict.WOULD_BE_TERMINATED):
        why = "max_actions_per_sweep is 0"  # so no stop could follow a warning
    if isinstance(verdict, InDryRun) or not why:
        return decision
    would_be = f"would be {decision.stopped_as}" if verdict is Verdict.WOULD_BE_STOPPED else verdict
    reason = f"{decision.reason} It {would_be}, but {why}."
    decision = decision.keep(verdict, reason)
    if policy.control.paused:
        return decision
    outcome = verdict.name.removeprefix("WOULD_BE_").lower()
    return decision.with_finding("would", would_be, reason, decision.advice, about=outcome)
