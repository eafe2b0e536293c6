"""What is said about a resource, before Slack gives it a layout."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Self

from .finding import Finding


class Tone(StrEnum):
    WARNING = "warning"  # something will happen unless someone steps in
    NEWS = "news"  # something happened
    FINDING = "finding"  # something is wrong, and stays open until it clears
    RETRACTION = "retraction"  # only rewrites the message that it replaces


class Button(StrEnum):
    SNOOZE = "snooze"
    SNOOZE_MORNING = "snooze-morning"
    STOP = "stop"
    START = "start"
    RESIZE = "resize"


@dataclass(frozen=True)
class Posted:
    """Where a bot's message lies, so that it can be rewritten."""

    channel: str
    ts: str


@dataclass(frozen=True)
class RunningCost:
    """What a finding has cost. It changes only when its rate does, so it needs no write at each run."""

    earlier: float  # dollars, up to `since`
    since: datetime
    hourly: float


@dataclass(frozen=True)
class Notice:
    """A message in the outbox: a warning, a piece of news, or a finding with the time at which it opened."""

    tone: Tone
    code: str  # which message it is. Empty in news that an earlier release left unsent.
    headline: str  # follows the resource's name: "stops in 10m"
    reason: str
    at: datetime
    advice: str = ""
    key: str = ""  # of a finding
    deadline: datetime | None = None
    buttons: tuple[Button, ...] = ()
    replaces: Posted | None = None
    cost: RunningCost | None = None  # of an open finding
    repeated_at: int = 0  # of a finding: the dollars at which it was last sent again

    @classmethod
    def of(cls, finding: Finding, at: datetime) -> Self:
        words = finding.code, finding.headline, finding.reason
        return cls(Tone.FINDING, *words, at, finding.advice, finding.key, buttons=tuple(map(Button, finding.buttons)))

    @property
    def finding(self) -> Finding:
        return Finding(self.code, self.headline, self.reason, self.advice, filed_under=self.key)

    @property
    def is_for_owner(self) -> bool:
        """Whether to mention the owner, and send a direct message too."""
        return self.tone is Tone.WARNING or bool(self.repeated_at)
