"""What would change the outcome for a resource, by its verdict."""

from typing import Any

from gpu_warden.core.decision import Decision
from gpu_warden.core.formatting import format_duration
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds.host.rules.decision import HostDecision
from gpu_warden.kinds.host.rules.warning import standing_obstacle

_KEEPING = "A snooze or taking its gpu-warden tag off keeps it up"
_BY_VERDICT = {
    Verdict.SNOOZED: "It is judged again when the snooze ends. `gpu-warden snooze {id} 0m` ends one that is not a tag.",
    Verdict.UNKNOWN: "It is judged once its metrics arrive again. `gpu-warden doctor` shows what is missing.",
    Verdict.HANDS_OFF: "Mend the tag.",
    Verdict.NOT_OPTED_IN: "Opt it in: `gpu-warden enroll {id}`.",
    Verdict.EXEMPT: "Take its gpu-warden:idle-after tag off, or give that a duration.",
    Verdict.WAITING_FOR_JOB: "It moves on when every running host of its job is due.",
    Verdict.STOPPED: "Starting it calls off whatever is pending.",
    Verdict.RETIRING: "Starting or snoozing it calls the termination off.",
    Verdict.TERMINATED: "`gpu-warden restore {id}` launches it again, while its snapshots last.",
    Verdict.MANAGED: "A snooze, or taking its gpu-warden tag off, restores its owner's autoscaling.",
    Verdict.AFTER_HOURS: "A snooze, or taking its gpu-warden tag off, restores its owner's autoscaling at once.",
}


def next_steps(decision: Decision[Any]) -> str:
    verdict, is_host = decision.verdict, isinstance(decision, HostDecision)
    if isinstance(decision, HostDecision) and (obstacle := standing_obstacle(decision.observation)):
        return f"It is never stopped, because {obstacle}."
    if isinstance(decision, HostDecision) and verdict in (Verdict.WORKING, Verdict.QUIET):
        window = format_duration(decision.observation.window_at(decision.now))
        return f"It stops, after a warning, once all four signals have stayed under their thresholds for {window}."
    if verdict in (Verdict.DUE, Verdict.WARNED, Verdict.FINISHING, Verdict.KEPT):
        return f"{_KEEPING}{', and so does any GPU work' * is_host}."
    if verdict.startswith("would be"):
        return "It is acted on once it has a role other than watch, and the stack is neither paused nor on a dry run."
    return _BY_VERDICT.get(verdict, "Only what its reason names.").format(id=decision.resource.id)
