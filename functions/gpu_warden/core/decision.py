"""What looking at any resource leads to: an action, its next state, history entries, and things to say."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from .finding import UNREADABLE_TAG, Finding
from .history import Entry, Event, Evidence
from .notice import Button, Notice, Posted, Tone
from .observation import Observation, State
from .policy import Policy
from .resource import Resource
from .units import format_time
from .verdict import IN_FULL, NEXT_ACTION, NEXT_STEPS, Verdict

REFUSED = "refused"
HAD_NO_EFFECT = "no-effect"  # the code of a `Refusal` whose call was accepted


class InDryRun(Enum):
    """What a dry run or a pause does with an action that it does not turn into a `would be` verdict."""

    GOES_AHEAD = auto()
    WAITS = auto()  # in silence. It deletes something of ours, so the role `watch` does not hold it back


@dataclass(frozen=True, kw_only=True, eq=False)  # actions with equal facts would be aliases of each other
class ActionFacts:
    capped: bool  # each call takes one of the places of max_actions_per_sweep
    in_dry_run: Verdict | InDryRun
    undoes: bool  # it undoes our own change, so it comes before all others
    needs_chat: bool  # it is put off while the chat service is unreachable


class Action(Enum):
    KEEP = ActionFacts(capped=False, in_dry_run=InDryRun.GOES_AHEAD, undoes=False, needs_chat=False)
    WARN = ActionFacts(capped=False, in_dry_run=Verdict.WOULD_BE_STOPPED, undoes=False, needs_chat=False)
    # These three copy a local disk, put that copy back, and delete it.
    SAVE = ActionFacts(capped=False, in_dry_run=Verdict.WOULD_BE_STOPPED, undoes=False, needs_chat=False)
    PUT_BACK = ActionFacts(capped=False, in_dry_run=InDryRun.GOES_AHEAD, undoes=True, needs_chat=False)
    DELETE_COPY = ActionFacts(capped=False, in_dry_run=InDryRun.WAITS, undoes=False, needs_chat=False)
    # A stop goes ahead on its warning, and is easy to undo.
    STOP = ActionFacts(capped=True, in_dry_run=Verdict.WOULD_BE_STOPPED, undoes=False, needs_chat=False)
    GIVE_NOTICE = ActionFacts(capped=False, in_dry_run=Verdict.WOULD_BE_TERMINATED, undoes=False, needs_chat=False)
    SNAPSHOT = ActionFacts(capped=False, in_dry_run=Verdict.WOULD_BE_TERMINATED, undoes=False, needs_chat=False)
    TERMINATE = ActionFacts(capped=True, in_dry_run=Verdict.WOULD_BE_TERMINATED, undoes=False, needs_chat=True)
    DELETE_SNAPSHOT = ActionFacts(capped=False, in_dry_run=InDryRun.WAITS, undoes=False, needs_chat=False)
    START = ActionFacts(capped=False, in_dry_run=Verdict.WOULD_BE_STARTED, undoes=False, needs_chat=False)
    RESIZE = ActionFacts(capped=False, in_dry_run=InDryRun.GOES_AHEAD, undoes=True, needs_chat=False)
    SCALE = ActionFacts(capped=False, in_dry_run=Verdict.WOULD_BE_MANAGED, undoes=False, needs_chat=False)
    RELEASE = ActionFacts(capped=False, in_dry_run=InDryRun.GOES_AHEAD, undoes=True, needs_chat=False)

    def __init__(self, facts: ActionFacts) -> None:
        self.is_capped = facts.capped
        self.in_dry_run = facts.in_dry_run
        self.undoes = facts.undoes
        self.needs_chat = facts.needs_chat


@dataclass(frozen=True)
class Refusal:
    action: str
    message: str
    denied_at: datetime | None = None  # only if asking again is unlikely to help
    code: str = ""  # that of the error, if AWS gave one

    def describe(self, refuser: str, verb: str) -> str:
        return self.message if self.code == HAD_NO_EFFECT else f"{refuser} {verb} to {self.action} it: {self.message}"


@dataclass(frozen=True, kw_only=True)
class WouldStop:
    """The stop that `watch` or a dry run holds back."""

    at: datetime
    counted: bool = False  # its time has come, and it is in the history
    restart: datetime | None = None  # when its hours would start it again
    unseen_since: datetime | None = None
    unused_mornings: int = 0  # in a row, before this stop


class Waste(NamedTuple):
    """The finding that costs money for as long as it lasts."""

    key: str
    hourly: float


@dataclass(frozen=True, kw_only=True)
class Decision(Generic[State]):
    refuser: ClassVar[str] = "AWS"  # whoever takes its calls
    action_words: ClassVar[Mapping[Verdict, str]] = NEXT_ACTION  # a kind adds its own to these two
    step_words: ClassVar[Mapping[Verdict, str]] = NEXT_STEPS

    observation: Observation[State]
    state: State
    now: datetime
    started: datetime | None = None  # None: it is not running, or its kind has no such time
    went_down: datetime | None = None  # None: it is running, or AWS does not say when
    action: Action = Action.KEEP
    verdict: Verdict = Verdict.KEPT
    reason: str = ""
    advice: str = ""  # what else its owner should know about the action
    deadline: datetime | None = None  # of whatever comes next, if nothing changes
    evidence: Evidence = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    waste: Waste | None = None
    would_stop: WouldStop | None = None
    kept_open: frozenset[str] | None = frozenset()  # open findings that this look could not judge; None: all of them
    news: tuple[Notice, ...] = ()
    entries: tuple[Entry, ...] = ()
    warning: Notice | None = None  # never queued: it counts only if this very run delivers it
    provisional: bool = False  # made on old readings, so it is made again before anything is stored, said or done

    @classmethod
    def about(cls, observation: Observation[State]) -> Self:
        return cls(observation=observation, state=observation.state, now=observation.now)

    @property
    def resource(self) -> Resource:
        return self.observation.resource

    @property
    def policy(self) -> Policy:
        return self.observation.policy

    @property
    def summary(self) -> str:
        """Its verdict, and any finding that costs money: a hung host reads as working."""
        costly = (finding.headline for finding in self.findings if self.waste and finding.key == self.waste.key)
        if self.verdict is Verdict.WORKING:
            return ", but ".join([self.verdict, *costly])
        return IN_FULL.get(self.verdict, self.verdict)

    @property
    def is_ready_to_stop(self) -> bool:
        """Whether only its warning stands between it and a stop."""
        return self.action in (Action.WARN, Action.STOP)

    @property
    def next_action(self) -> str:
        return self.action_words.get(self.verdict, "")

    @property
    def what_is_next(self) -> str:
        """Reads like `stop at Fri 15 Jan 18:15 UTC`, and is empty without a deadline."""
        if not self.deadline:
            return ""
        action = "" if self.policy.why_dry_run else self.next_action
        return " at ".join(filter(None, (action, self.when(self.deadline))))

    @property
    def stopped_as(self) -> str:
        """The word for what a stop does to this kind, such as "parked"."""
        return "stopped"

    def restart_time(self, unused_mornings: int) -> datetime | None:
        """When we would start it again, if we stopped it now."""
        return None

    def when(self, moment: datetime) -> str:
        return format_time(moment, self.policy.timezone, now=self.now)

    def because(self, reason: str) -> Self:
        return replace(self, reason=reason)

    def keep(self, verdict: Verdict, reason: str, deadline: datetime | None = None) -> Self:
        return replace(self, action=Action.KEEP, warning=None, verdict=verdict, reason=reason, deadline=deadline)

    def snoozed(self, until: datetime, deadline: datetime | None = None) -> Self:
        return self.keep_all_findings_open().keep(Verdict.SNOOZED, f"It is snoozed until {self.when(until)}.", deadline)

    def do(self, action: Action, verdict: Verdict, reason: str) -> Self:
        return replace(self, action=action, verdict=verdict, reason=reason)

    def hands_off(self) -> Self:
        advice = "gpu-warden leaves it alone until the tag is corrected."
        return self.with_bad_tags("has an unreadable tag", self.policy.problem, advice)

    def with_bad_tags(self, headline: str, reason: str, advice: str) -> Self:
        """The finding names the tags and their values, so another mistake is another finding."""
        about = ", ".join(f"{tag.key}={tag.value}" for tag in self.policy.bad_tags)
        return self.keep(Verdict.HANDS_OFF, reason).with_finding(UNREADABLE_TAG, headline, reason, advice, about=about)

    def with_state(self, **fields: Any) -> Self:
        return replace(self, state=replace(self.state, **fields))  # type: ignore[type-var]

    def with_finding(self, code: str, headline: str, reason: str, advice: str = "", *, about: str = "") -> Self:
        return self.with_findings(Finding(code, headline, reason, advice, about=about))

    def with_findings(self, *findings: Finding) -> Self:
        """Each replaces any with its key. Notes are left out, and the most wasteful becomes the decision's `waste`."""
        posted = {finding.key: finding for finding in findings if not finding.is_note}
        others = (old for old in self.findings if old.key not in posted)
        decision = replace(self, findings=(*others, *posted.values()))
        costly = max(posted.values(), key=lambda finding: finding.hourly or 0, default=None)
        return decision.costing(costly.key, costly.hourly) if costly and costly.hourly else decision

    def costing(self, key: str, hourly: float | None = None) -> Self:
        """That finding wastes the resource's whole price, or else `hourly`, and so is repeated as the cost grows."""
        hourly = hourly or self.resource.hourly
        return replace(self, waste=Waste(key, hourly)) if hourly else self

    def without_finding(self, key: str) -> Self:
        findings = tuple(old for old in self.findings if old.key != key)
        kept_open = None if self.kept_open is None else self.kept_open - {key}
        return replace(self, findings=findings, kept_open=kept_open)

    def keep_finding_open(self, *keys: str) -> Self:
        return self if self.kept_open is None else replace(self, kept_open=self.kept_open | set(keys))

    def keep_all_findings_open(self) -> Self:
        return replace(self, kept_open=None)

    def with_news(
        self,
        code: str,
        headline: str,
        reason: str,
        advice: str = "",
        *,
        at: datetime | None = None,
        buttons: tuple[Button, ...] = (),
        replaces: Posted | None = None,
    ) -> Self:
        notice = Notice(Tone.NEWS, code, headline, reason, at or self.now, advice, buttons=buttons, replaces=replaces)
        return replace(self, news=(*self.news, notice))

    def with_history(
        self, event: Event, reason: str, evidence: Evidence | None = None, at: datetime | None = None
    ) -> Self:
        entry = Entry(at=at or self.now, event=event, resource=self.resource, reason=reason, evidence=evidence or {})
        return replace(self, entries=(*self.entries, entry))

    def refused(self, refusal: Refusal) -> Self:
        reason = refusal.describe(self.refuser, "refused")
        return self.with_finding(REFUSED, f"failed to {refusal.action}", reason, "gpu-warden will try again.")

    def delivered(self, at: datetime, posted: Posted | None) -> Self:
        """Slack accepted `warning`. Kinds of resource that warn extend this to start their countdown."""
        return replace(self, warning=None)

    def after_chat_outage(self) -> Self:
        """A delivered warning stands, unless its kind knows better."""
        return self

    def next_steps(self) -> str:
        """What would change the verdict."""
        return self.step_words.get(self.verdict, "Correct the cause that is named above.").format(id=self.resource.id)


Decided = TypeVar("Decided", bound=Decision[Any])
