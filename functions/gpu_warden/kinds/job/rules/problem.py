"""Something that is wrong with a task."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    key: str
    headline: str
    reason: str
    advice: str
    dollars: float | None  # already spent on it
    gpu_hours_a_run: float | None = None
