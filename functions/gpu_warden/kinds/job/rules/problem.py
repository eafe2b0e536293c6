"""Something that is wrong with a task, and the paragraph that tasks with the same problem share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpu_warden.core.finding import Finding
from gpu_warden.core.units import dollars, some_of

MOST_DETAILED = 6


@dataclass(frozen=True, kw_only=True)
class TaskFinding(Finding):
    dollars: float | None  # already spent on it
    gpu_hours_a_run: float | None = None
    advice_parts: Sequence[str] = ()  # if other tasks may share some of its advice, but not all


@dataclass(frozen=True)
class Paragraph:
    found: Sequence[tuple[str, TaskFinding]]  # by the task's name, the most expensive first

    @property
    def dollars(self) -> float | None:
        """Of the tasks that have a price."""
        return None if all(finding.dollars is None for _, finding in self.found) else _known_dollars(self.found)

    @property
    def title(self) -> str:
        name, problem = self.found[0]
        if self.found[1:]:
            return f"{len(self.found):,} tasks have the same problem: each {problem.headline}."
        return f"{name} {problem.headline}."

    @property
    def lines(self) -> list[str]:
        """The sentences of advice that all have in common stand once, at the end."""
        if len(self.found) == 1:
            return [self.found[0][1].reason, self.found[0][1].advice]
        detailed, rest = self.found[:MOST_DETAILED], self.found[MOST_DETAILED:]
        advice = [problem.advice_parts or [problem.advice] for _, problem in detailed]
        shared = [sentence for sentence in advice[0] if all(sentence in other for other in advice)]
        lines = [
            " ".join([f"{name}: {problem.reason}", *(sentence for sentence in own if sentence not in shared)])
            for (name, problem), own in zip(detailed, advice, strict=True)
        ]
        if rest:
            cost = f", which lost {dollars(lost)}" if (lost := _known_dollars(rest)) else ""
            lines.append(f"Also {some_of([name for name, _ in rest])}{cost}.")
        return [*lines, " ".join(shared)] if shared else lines


def paragraphs(found: Iterable[tuple[str, TaskFinding]]) -> list[Paragraph]:
    """The most expensive first."""
    by_code = defaultdict(list)
    for name, problem in sorted(found, key=lambda pair: -(pair[1].dollars or 0)):
        by_code[problem.code].append((name, problem))
    return sorted(map(Paragraph, by_code.values()), key=lambda paragraph: -(paragraph.dollars or 0))


def _known_dollars(found: Iterable[tuple[str, TaskFinding]]) -> float:
    return sum(problem.dollars or 0 for _, problem in found)
