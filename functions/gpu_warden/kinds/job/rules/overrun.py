"""The one thing that is done to a job: stopping one that asked for a maximum runtime, once it is past it."""

from gpu_warden.core.formatting import spell_duration
from gpu_warden.core.scheduled_stop import Curfew, enforce, settle
from gpu_warden.core.tags import Role
from gpu_warden.core.units import SECOND

from .facts import Attempt

JOB_ROLES = (Role.TRAINING, Role.WATCH)
CONSEQUENCE = "SageMaker gives it two minutes to save its model; only its checkpoints are sure to be kept."


def decide(curfew: Curfew, attempt: Attempt | None) -> Curfew:
    curfew, policy = settle(curfew), curfew.policy
    if not (attempt and curfew.started) or curfew.state.stopped_at:
        return curfew.keep("stopped", "It is no longer running.")
    if policy.problem:
        return curfew.unwarned("Its tags changed.").hands_off(policy.problem)
    if not (policy.role and policy.max_runtime):
        return curfew.unwarned("Its tags changed.").keep("not opted in", "It has no maximum runtime.")
    end = attempt.until + policy.max_runtime - attempt.seconds * SECOND
    return enforce(
        curfew, end, f"Its maximum runtime of {spell_duration(policy.max_runtime)} ends at {curfew.when(end)}."
    )
