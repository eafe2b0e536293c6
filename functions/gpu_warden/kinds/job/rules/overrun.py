"""The one thing that is done to a job: stopping one that asked for a maximum runtime, once it is past it."""

from gpu_warden.core.formatting import format_duration
from gpu_warden.core.scheduled_stop import ScheduledStop, enforce, settle
from gpu_warden.core.tags import Role
from gpu_warden.core.units import SECOND
from gpu_warden.core.verdict import Verdict

from .facts import Attempt

JOB_ROLES = (Role.TRAINING, Role.WATCH)
CONSEQUENCE = "SageMaker gives it two minutes to save its model; only its checkpoints are sure to be kept."


def decide(decision: ScheduledStop, attempt: Attempt | None) -> ScheduledStop:
    decision, policy = settle(decision), decision.policy
    if not (attempt and decision.started) or decision.state.stopped_at:
        return decision.keep(Verdict.STOPPED, "It is no longer running.")
    if policy.problem:
        return decision.cancel_warning("Its tags changed.").hands_off(policy.problem)
    if not (policy.role and policy.max_runtime):
        return decision.cancel_warning("Its tags changed.").keep(Verdict.NOT_OPTED_IN, "It has no maximum runtime.")
    end = attempt.until + policy.max_runtime - attempt.seconds * SECOND
    return enforce(
        decision, end, f"Its maximum runtime of {format_duration(policy.max_runtime)} ends at {decision.when(end)}."
    )
