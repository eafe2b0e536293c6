"""What looking at any resource leads to: its next state, history entries, and things to say."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from .history import Entry, Event, Evidence
from .notice import Notice, Posted, Tone
from .resource import Subject

State = TypeVar("State")


@dataclass(frozen=True, kw_only=True)
class Outcome(Generic[State]):
    subject: Subject
    state: State
    now: datetime
    verdict: str = "kept"  # a word or two, for tables
    reason: str = ""
    deadline: datetime | None = None  # of whatever comes next, if nothing changes
    evidence: Evidence = field(default_factory=dict)
    findings: tuple[Notice, ...] = ()
    carried: frozenset[str] | None = frozenset()  # open findings that this look could not judge; None: all of them
    news: tuple[Notice, ...] = ()
    entries: tuple[Entry, ...] = ()
    warning: Notice | None = None  # never queued: it counts only if this very run delivers it

    def changed(self, **fields: Any) -> Self:
        return replace(self, state=replace(self.state, **fields))  # type: ignore[type-var]

    def because(self, reason: str) -> Self:
        return replace(self, reason=reason)

    def keep(self, verdict: str, reason: str, deadline: datetime | None = None) -> Self:
        return replace(self, warning=None, verdict=verdict, reason=reason, deadline=deadline)

    def finding(self, key: str, headline: str, reason: str, advice: str = "") -> Self:
        notice = Notice(Tone.FINDING, headline, reason, self.now, advice, key)
        return replace(self, findings=(*(old for old in self.findings if old.key != key), notice))

    def hands_off(self, problem: str) -> Self:
        advice = "gpu-warden leaves it alone until the tag is mended."
        return self.keep("hands-off", problem).finding(f"tag: {problem}", "has an unreadable tag", problem, advice)

    def cleared(self, key: str) -> Self:
        return replace(self, findings=tuple(old for old in self.findings if old.key != key))

    def carrying(self, *keys: str) -> Self:
        return self if self.carried is None else replace(self, carried=self.carried | set(keys))

    def carrying_all(self) -> Self:
        return replace(self, carried=None)

    def telling(self, notice: Notice) -> Self:
        return replace(self, news=(*self.news, notice))

    def logging(self, event: Event, reason: str, evidence: Evidence | None = None, at: datetime | None = None) -> Self:
        return replace(
            self, entries=(*self.entries, Entry(at or self.now, event, self.subject, reason, evidence or {}))
        )

    def unwarned(self, reason: str) -> Self:
        """Cancel the warning, if there is one. The next stop needs a new one."""
        warned = getattr(self.state, "warned", None)
        if not warned:
            return self
        decision = self.changed(warned=None).logging(Event.CANCELLED, reason, self.evidence)
        retraction = Notice(Tone.RETRACTION, "is no longer due to stop", reason, self.now, replaces=warned.posted)
        return decision.telling(retraction) if warned.posted else decision

    def delivered(self, at: datetime, posted: Posted | None) -> Self:
        """Slack accepted `warning`. Kinds of resource that warn extend this to start their clock."""
        return replace(self, warning=None)
