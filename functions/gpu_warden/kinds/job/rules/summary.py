"""What reports show: a task's figures over a period, and the paragraph that tasks with the same finding share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean

from gpu_warden.core.money.arithmetic import percentile
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import dollars, some_of

from .facts import FINISHED, KUBERNETES, End, TaskFinding
from .findings import findings_of
from .tasks import Task

MOST_DETAILED = 6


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
    findings: Sequence[TaskFinding]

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
        findings=findings_of(task, since),
    )


@dataclass(frozen=True)
class Paragraph:
    found: Sequence[tuple[str, TaskFinding]]  # by the task's name, the most expensive first

    @property
    def dollars(self) -> float | None:
        """Counts only the tasks that have a price."""
        return None if all(finding.dollars is None for _, finding in self.found) else _known_dollars(self.found)

    @property
    def title(self) -> str:
        name, finding = self.found[0]
        if self.found[1:]:
            return f"{len(self.found):,} tasks have the same problem: each {finding.headline}."
        return f"{name} {finding.headline}."

    @property
    def lines(self) -> list[str]:
        """The sentences of advice that all have in common stand once, at the end."""
        if len(self.found) == 1:
            return [self.found[0][1].reason, self.found[0][1].advice]
        detailed, rest = self.found[:MOST_DETAILED], self.found[MOST_DETAILED:]
        advice = [finding.advice_parts or [finding.advice] for _, finding in detailed]
        shared = [sentence for sentence in advice[0] if all(sentence in other for other in advice)]
        lines = [
            " ".join([f"{name}: {finding.reason}", *(sentence for sentence in own if sentence not in shared)])
            for (name, finding), own in zip(detailed, advice, strict=True)
        ]
        if rest:
            cost = f", which lost {dollars(lost)}" if (lost := _known_dollars(rest)) else ""
            lines.append(f"Also {some_of([name for name, _ in rest])}{cost}.")
        return [*lines, " ".join(shared)] if shared else lines


def paragraphs(found: Iterable[tuple[str, TaskFinding]]) -> list[Paragraph]:
    """Groups the findings by their code, the most expensive first."""
    by_code = defaultdict(list)
    for name, finding in sorted(found, key=lambda pair: -(pair[1].dollars or 0)):
        by_code[finding.code].append((name, finding))
    return sorted(map(Paragraph, by_code.values()), key=lambda paragraph: -(paragraph.dollars or 0))


def _known_dollars(found: Iterable[tuple[str, TaskFinding]]) -> float:
    return sum(finding.dollars or 0 for _, finding in found)
