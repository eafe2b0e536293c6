"""What a kind adds to the reports beyond its own resources' lines. Its folder has that in report.py."""

from collections.abc import Callable, Iterable
from datetime import date, datetime
from typing import ClassVar, NamedTuple

from gpu_warden.core.finding import Finding
from gpu_warden.core.money.daily import DailyUsage

from ..deployment import Deployment

FIRST = 1e12  # a weight above any amount of money
LOGS = "Read the functions' logs: the stack's CloudWatch dashboard lists their latest errors."


class Line(NamedTuple):
    """One line of the digest."""

    text: str
    weight: float = 0  # under one heading, the heaviest come first. The hub ranks all accounts' lines by it.


class Reporter:
    """Each method adds nothing unless it is overridden."""

    name: ClassVar[str]  # in `doctor`, if its checks cannot be made
    heading: ClassVar[str] = ""  # of its section in the digest

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment

    def gaps(self) -> Iterable[str]:
        """What `status` cannot show just now."""
        return ()

    def checks(self) -> Iterable[Finding]:
        """For `doctor`. A finding with advice is a check that has failed."""
        return ()

    def digest(self, freed_gpu_hours: Callable[[], float]) -> Iterable[Line]:
        """`freed_gpu_hours` reads those of the last 30 days."""
        return ()

    def own_monthly_cost(self, start: datetime, end: datetime) -> float:
        """What it added to gpu-warden's own cost in that part of one day, in dollars a month."""
        return 0

    def share_out(self, usage: Iterable[DailyUsage], day: date, gaps: list[str]) -> Iterable[DailyUsage]:
        """For the showback: that day's usage, with the part that its resources held of others' put down to them."""
        return usage
