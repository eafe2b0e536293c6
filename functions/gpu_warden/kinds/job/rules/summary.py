"""A task's figures over a period, for `jobs` and the HTML audit."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean

from gpu_warden.core.money.arithmetic import percentile
from gpu_warden.core.resource import Resource

from .facts import FINISHED, KUBERNETES, End
from .findings import problems
from .problem import TaskFinding
from .tasks import Task


@dataclass(frozen=True)
class Summary:
    resource: Resource
    runs: int
    attempts: int
    dollars: float | None  # of the attempts that have a price; None if none has
    unpriced_attempts: int
    billed_gpu_hours: float | None
    useful_gpu_hours: float | None  # a run that is still going has not been wasted
    p50_minutes: float  # these three are of whole runs, retries included
    p95_minutes: float
    max_minutes: float
    long_run_percent: float | None  # GPU use in the runs at or above p95
    problems: Sequence[TaskFinding]

    @property
    def service(self) -> str:
        return self.resource.id.split("/")[1]

    @property
    def namespace(self) -> str:
        return self.resource.id.split("/")[3] if self.service == KUBERNETES else ""


def summarise(task: Task, since: datetime) -> Summary:
    attempts = [attempt for run in task.runs for attempt in run]
    minutes = [sum(attempt.seconds for attempt in run) / 60 for run in task.runs]
    prices = [attempt.dollars for attempt in attempts if attempt.dollars is not None]
    counted = all(attempt.gpus for attempt in attempts)
    p95 = percentile(minutes, rank=95)
    long = [attempt for run, length in zip(task.runs, minutes, strict=True) if length >= p95 for attempt in run]
    measured = [attempt for attempt in long if attempt.gpu_percent is not None and attempt.seconds]
    percents = [attempt.gpu_percent or 0 for attempt in measured]
    weights = [attempt.seconds for attempt in measured]
    useful = [attempt for attempt in attempts if attempt.end in (*FINISHED, End.RUNNING)]
    return Summary(
        resource=task.resource,
        runs=len(task.runs),
        attempts=len(attempts),
        dollars=sum(prices) if prices else None,
        unpriced_attempts=len(attempts) - len(prices),
        billed_gpu_hours=sum(attempt.gpu_hours for attempt in attempts) if counted else None,
        useful_gpu_hours=sum(attempt.gpu_hours for attempt in useful) if counted else None,
        p50_minutes=percentile(minutes, rank=50),
        p95_minutes=p95,
        max_minutes=max(minutes),
        long_run_percent=fmean(percents, weights) if measured else None,
        problems=problems(task, since),
    )
