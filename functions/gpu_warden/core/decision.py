"""What looking at any resource leads to: its next state, history entries, and things to say."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from .history import Entry, Event, Evidence
from .notice import Notice, Posted, Tone
from .resource import Resource
from .verdict import Verdict

State = TypeVar("State")


@dataclass(frozen=True, kw_only=True)
class Decision(Generic[State]):
    resource: Resource
    state: State
    now: datetime
    verdict: Verdict = Verdict.KEPT
    reason: str = ""
    deadline: datetime | None = None  # of whatever comes next, if nothing changes
    evidence: Evidence = field(default_factory=dict)
    findings: tuple[Notice, ...] = ()
    kept_open: frozenset[str] | None = frozenset()  # open findings that this look could not judge; None: all of them
    news: tuple[Notice, ...] = ()
    entries: tuple[Entry, ...] = ()
    warning: Notice | None = None  # never queued: it counts only if this very run delivers it

    def with_state(self, **fields: Any) -> Self:
        return replace(self, state=replace(self.state, **fields))  # type: ignore[type-var]

    def because(self, reason: str) -> Self:
        return replace(self, reason=reason)

    def keep(self, verdict: Verdict, reason: str, deadline: datetime | None = None) -> Self:
        return replace(self, warning=None, verdict=verdict, reason=reason, deadline=deadline)

    def with_finding(self, key: str, headline: str, reason: str, advice: str = "") -> Self:
        notice = Notice(Tone.FINDING, headline, reason, self.now, advice, key)
        return replace(self, findings=(*(old for old in self.findings if old.key != key), notice))

    def hands_off(self, problem: str) -> Self:
        advice = "gpu-warden leaves it alone until the tag is mended."
        return self.keep(Verdict.HANDS_OFF, problem).with_finding(
            f"tag: {problem}", "has an unreadable tag", problem, advice
        )

    def without_finding(self, key: str) -> Self:
        return replace(self, findings=tuple(old for old in self.findings if old.key != key))

    def keep_finding_open(self, *keys: str) -> Self:
        return self if self.kept_open is None else replace(self, kept_open=self.kept_open | set(keys))

    def keep_all_findings_open(self) -> Self:
        return replace(self, kept_open=None)

    def with_news(self, notice: Notice) -> Self:
        return replace(self, news=(*self.news, notice))

    def with_history(
        self, event: Event, reason: str, evidence: Evidence | None = None, at: datetime | None = None
    ) -> Self:
        return replace(
            self, entries=(*self.entries, Entry(at or self.now, event, self.resource, reason, evidence or {}))
        )

    def cancel_warning(self, reason: str) -> Self:
        """Cancel the warning, if there is one. The next stop needs a new one."""
        warned = getattr(self.state, "warned", None)
        if not warned:
            return self
        decision = self.with_state(warned=None).with_history(Event.CANCELLED, reason, self.evidence)
        retraction = Notice(Tone.RETRACTION, "is no longer due to stop", reason, self.now, replaces=warned.posted)
        return decision.with_news(retraction) if warned.posted else decision

    def delivered(self, at: datetime, posted: Posted | None) -> Self:
        """Slack accepted `warning`. Kinds of resource that warn extend this to start their clock."""
        return replace(self, warning=None)
