"""What would change the outcome for a resource, by its verdict."""

from typing import Any

from gpu_warden.core.decision import Decision
from gpu_warden.core.formatting import format_duration
from gpu_warden.kinds.host.rules.decision import HostDecision
from gpu_warden.kinds.host.rules.warning import standing_obstacle

_KEEPING = "A snooze or taking its gpu-warden tag off keeps it up"
_BY_VERDICT = {
    "snoozed": "It is judged again when the snooze ends. `gpu-warden snooze {id} 0m` ends one that is not a tag.",
    "unknown": "It is judged once its metrics arrive again. `gpu-warden doctor` shows what is missing.",
    "hands-off": "Mend the tag.",
    "not opted in": "Opt it in: `gpu-warden enroll {id}`.",
    "exempt": "Take its gpu-warden:idle-after tag off, or give that a duration.",
    "waiting for job": "It moves on when every running host of its job is due.",
    "stopped": "Starting it calls off whatever is pending.",
    "retiring": "Starting or snoozing it calls the termination off.",
    "terminated": "`gpu-warden restore {id}` launches it again, while its snapshots last.",
    "managed": "A snooze, or taking its gpu-warden tag off, restores its owner's autoscaling.",
    "after hours": "A snooze, or taking its gpu-warden tag off, restores its owner's autoscaling at once.",
}


def next_steps(decision: Decision[Any]) -> str:
    verdict, is_host = decision.verdict, isinstance(decision, HostDecision)
    if isinstance(decision, HostDecision) and (obstacle := standing_obstacle(decision.observation)):
        return f"It is never stopped, because {obstacle}."
    if isinstance(decision, HostDecision) and verdict in ("working", "quiet"):
        window = format_duration(decision.observation.window_at(decision.now))
        return f"It stops, after a warning, once all four signals have stayed under their thresholds for {window}."
    if verdict in ("due", "warned", "finishing", "kept"):
        return f"{_KEEPING}{', and so does any GPU work' * is_host}."
    if verdict.startswith("would be"):
        return "It is acted on once it has a role other than watch, and the stack is neither paused nor on a dry run."
    return _BY_VERDICT.get(verdict, "Only what its reason names.").format(id=decision.resource.id)
