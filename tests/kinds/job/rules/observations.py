"""Attempts on one GPU at $2 an hour, as a running job or as the history of a task."""

from dataclasses import replace

from gpu_warden.core.resource import Resource
from gpu_warden.core.stopping.scheduled_stop import ScheduledStopState
from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.kinds.job.rules import findings, overrun
from gpu_warden.kinds.job.rules.facts import Attempt, End
from gpu_warden.kinds.job.rules.tasks import TaskState
from tests.core.builders import at, policy

SIX_HOURS = {"gpu-warden": "training", "gpu-warden:max-runtime": "6h"}


def attempt(start="02:00", *, end=End.SUCCEEDED, minutes=60, days_ago=0, timeout=3 * 3600, **fields):
    started = at(start) - days_ago * DAY
    return Attempt(
        id=f"nightly-{started:%d-%H%M}",
        started=started,
        until=started + minutes * MINUTE,
        end=end,
        seconds=minutes * 60,
        billed_seconds=minutes * 60,
        timeout=timeout,
        **{"gpus": 1, "hourly": 2, **fields},
    )


def nights(count):
    """Ordinary successes, of which the last was yesterday."""
    return [attempt(days_ago=days) for days in range(1, count + 1)]


def look_at_task(attempts, *, now="10:00", state=None, tags=None):
    observation = findings.TaskObservation(
        resource=Resource(id="task/sagemaker/nightly", tags=tags or {}),
        policy=policy(tags or {}),
        state=state or TaskState(),
        now=at(now),
        attempts=attempts,
    )
    return findings.decide(observation)


def look_at_job(now, *, state=None, tags=SIX_HOURS, waited=0, is_waiting=False, **options):
    """It started at 04:00, and has spent `waited` minutes waiting for Spot capacity."""
    running = attempt("04:00", end=End.RUNNING, minutes=(at(now) - at("04:00")) / MINUTE - waited)
    observation = overrun.JobObservation(
        resource=Resource(id="job/nightly"),
        policy=policy(tags, now=now, roles=overrun.JOB_ROLES, **options),
        state=state or ScheduledStopState(),
        now=at(now),
        attempt=replace(running, until=at(now)),
        is_waiting=is_waiting,
    )
    return overrun.decide(observation)
