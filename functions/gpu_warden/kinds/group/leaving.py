"""Giving every group its sizes back when the stack is deleted. If that fails, so does the deletion."""

import time

from gpu_warden.clock import now
from gpu_warden.core.decision import REFUSED, Action
from gpu_warden.core.units import MINUTE
from gpu_warden.engine.kind import AnyKind
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.engine.run import Run

from .rules.decision import resize_command

WAITS = (0 * MINUTE, MINUTE, 4 * MINUTE)  # the last try comes after any other run's claim has ended


def restore_all(run: Run, kind: AnyKind) -> None:
    """The stack has been paused, so an ordinary run does it."""
    left = {"groups": "No time was left to give groups their sizes back."}
    for wait in WAITS:
        if not left or run.ends - now() < wait + MINUTE:
            break
        time.sleep(wait.total_seconds())
        left = _restore(run, kind)
    for group_id, why in left.items():
        run.fail(group_id, why)


def _restore(run: Run, kind: AnyKind) -> dict[str, str]:
    """Returns what to say of each group that may still be ours."""
    evaluation = reconcile(run, kind)
    left = {key: f"{key} may be at zero, and could not be checked." for key in evaluation.unjudged}
    for decision in evaluation.decisions:
        if decision.action is Action.RELEASE and any(finding.code == REFUSED for finding in decision.findings):
            left[decision.resource.id] = f"{decision.resource.id} still has our change or our tag."
    for record in kind.records.all():
        if owed := record.state.owed:
            command = resize_command(record.resource.name, run.deployment.clients.region, owed.own)
            left[record.resource.id] = f"{record.resource.id} does not have its sizes back. To do that: {command}"
    return left
