"""The one thing that is done to a job: stopping one that asked for a maximum runtime, once it is past it."""

from dataclasses import dataclass, replace

from gpu_warden.core.observation import Observation
from gpu_warden.core.stopping.scheduled_stop import ScheduledStop, ScheduledStopState, settle, stop_at
from gpu_warden.core.tags import Role
from gpu_warden.core.units import SECOND, format_duration
from gpu_warden.core.verdict import Verdict

from .facts import Attempt

JOB_ROLES = (Role.TRAINING, Role.WATCH)
CONSEQUENCE = "SageMaker gives it two minutes to save its model. Work since its last checkpoint may be lost."
HOW_TO_RESTART = "A stopped job cannot be started again. Create a new one from its checkpoint."


@dataclass(frozen=True, kw_only=True)
class JobObservation(Observation[ScheduledStopState]):
    attempt: Attempt | None  # None: it is not running
    is_waiting: bool = False


def decide(observation: JobObservation) -> ScheduledStop:
    attempt = observation.attempt
    policy = observation.policy
    started = attempt.started if attempt else None
    decision = settle(
        replace(ScheduledStop.about(observation), started=started, advice=CONSEQUENCE, how_to_restart=HOW_TO_RESTART)
    )
    if stop := decision.state.stop:
        return decision.leave_alone(Verdict.STOPPED, f"It was stopped at {decision.when(stop.at)}.")
    if policy.problem:
        return decision.leave_alone(Verdict.HANDS_OFF, policy.problem).hands_off()
    if not policy.max_runtime:
        return decision.leave_alone(Verdict.NOT_OPTED_IN, "It has no maximum runtime.")
    if not attempt:
        return decision.leave_alone(Verdict.STOPPED, "It is not running.")
    if observation.is_waiting:  # its end would move at every look
        return decision.leave_alone(Verdict.KEPT, "It waits for Spot capacity, which does not count as runtime.")
    end = attempt.until + policy.max_runtime - attempt.seconds * SECOND
    reason = f"Its maximum runtime of {format_duration(policy.max_runtime)} ends at {decision.when(end)}."
    return stop_at(decision, end, reason)
