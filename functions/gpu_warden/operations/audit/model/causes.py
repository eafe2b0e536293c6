"""What to do: one entry for all that have the same cause and the same remedy. Each group has entries of its own."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpu_warden.core.facts.ec2 import plain_group_in
from gpu_warden.core.money.audit import LEAST_SAVING, Line
from gpu_warden.core.money.storage import known_sum
from gpu_warden.core.units import plural


@dataclass(frozen=True)
class Cause:
    pattern: str
    action: str
    group: str  # the Auto Scaling group of them all
    lines: Sequence[Line]  # the most money first

    @property
    def is_shared(self) -> bool:
        return len(self.lines) > 1

    @property
    def subject(self) -> str:
        noun = "host" if all(line.kind == "host" for line in self.lines) else "resource"
        if self.group:
            return f"the group {self.group}, {plural(len(self.lines), noun)}"
        return plural(len(self.lines), noun) if self.is_shared else self.lines[0].resource.label

    @property
    def saving(self) -> float | None:
        return known_sum(line.remedy.monthly for line in self.lines)

    @property
    def probably_idle(self) -> float:
        return sum(line.probably_idle or 0 for line in self.lines)

    @property
    def cost(self) -> float | None:
        return known_sum(line.cost for line in self.lines)


def causes_of(lines: Iterable[Line]) -> list[Cause]:
    """Measured savings come first, then what is probably idle, and then advice without a figure."""
    alike = defaultdict(list)
    for line in sorted(lines, key=lambda line: line.stakes, reverse=True):
        if line.remedy.action:
            alike[line.remedy.pattern, line.remedy.action, plain_group_in(line.resource.tags)].append(line)
    causes = (Cause(*shared, members) for shared, members in alike.items())
    return sorted(causes, key=lambda cause: (cause.saving or 0, cause.probably_idle, cause.cost or 0), reverse=True)


def without_empty_advice(line: Line) -> Line:
    """Advice that would save next to nothing is left out. Its pattern and its evidence stay."""
    remedy = line.remedy
    if remedy.monthly is None or remedy.monthly >= LEAST_SAVING:
        return line
    return replace(line, remedy=replace(remedy, action="", monthly=0))
