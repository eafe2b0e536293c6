"""One invocation: its time limit, its counts, and the wall that keeps one resource's failure from the rest."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from gpu_warden.aws.clients import describe
from gpu_warden.clock import now
from gpu_warden.core.control import Control
from gpu_warden.log import log
from gpu_warden.store.control import read_control
from gpu_warden.store.table import Conflict

from .deployment import Deployment

WINDING_UP = timedelta(seconds=25)


@dataclass
class Run:
    deployment: Deployment
    ends: datetime
    control: Control = field(default_factory=Control)  # as last read
    counts: Counter[str] = field(default_factory=Counter)  # published as metrics
    acting: bool = False  # if not, it only looks, and may send no command to a host
    chat_is_down: bool = False
    problems: list[str] = field(default_factory=list)  # for the command line, which shows no log

    @classmethod
    def for_command(cls, deployment: Deployment) -> Self:
        """Unlike a function, a command has time enough."""
        return cls(deployment, ends=now() + timedelta(days=1))

    def read_control(self) -> Control:
        self.control = read_control(self.deployment.table)
        return self.control

    def has_time(self, until: datetime | None = None) -> bool:
        """Whether to begin another step. Whatever is left undone, the next run finds again."""
        if now() >= self.ends - WINDING_UP:
            if not self.counts["OutOfTime"]:
                log.warning("Out of time: stopping here, and leaving the rest to the next run.")
            self.counts["OutOfTime"] = 1
            return False
        return until is None or now() < until

    def share(self, fraction: float) -> datetime:
        """When that share of the remaining time will have gone."""
        return now() + (self.ends - WINDING_UP - now()) * fraction

    def fail(self, resource_id: str, why: str) -> None:
        self.counts["Failures"] += 1
        self.problems.append(why)
        log.error(why, extra={"resource": resource_id})

    @contextmanager
    def isolated(self, resource_id: str) -> Iterator[None]:
        try:
            yield
        except Conflict:
            log.info("Another run is handling it.", extra={"resource": resource_id})
        except Exception as error:
            self.counts["Failures"] += 1
            self.problems.append(f"{resource_id}: {describe(error)}")
            log.exception("Failed, and left for the next run.", extra={"resource": resource_id})
