"""Getting notices into Slack, and recording that they arrived."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_warden.core.notice import Notice, Posted, Tone
from gpu_warden.slack.blocks import Item, pack, render
from gpu_warden.slack.undelivered import Undelivered

from .claim import Case
from .run import Run, log, now

if TYPE_CHECKING:
    from gpu_warden.slack.client import Slack

CROWD = 10  # above this many notices in a run, they share messages


class Letter(NamedTuple):
    case: Case[Any]
    notice: Notice

    def item(self, slack: Slack | None = None) -> Item:
        subject = self.case.outcome.subject
        mention = slack.member(subject.owner) if slack and self.notice.tone is Tone.WARNING else ""
        return Item(subject, self.notice, mention)


def tell(run: Run, cases: Sequence[Case[Any]], until: datetime | None = None, more_to_come: int = 0) -> None:
    """Send what is unsent: warnings first, dearest first. What Slack does not take stays for the next run."""
    letters = [Letter(case, notice) for case in cases for notice in case.unsent()]
    if not letters or run.slack_is_down:
        return
    letters.sort(key=lambda letter: -(letter.case.outcome.subject.hourly or 0))
    try:
        slack = run.warden.slack() if run.warden.settings.slack.enabled else None
    except Undelivered as why:
        _undelivered(run, why)
        return
    crowded = run.counts["Notices"] + len(letters) + more_to_come > CROWD
    for tone in Tone:
        alike = [letter for letter in letters if letter.notice.tone is tone]
        groups = [[letter] for letter in alike]
        if crowded and tone is not Tone.RETRACTION:
            groups = pack(((letter, letter.item()) for letter in alike), bool(slack and slack.interactive))
        for group in groups:
            if run.slack_is_down or not run.has_time(until):
                return
            _send(run, slack, [letter for letter in group if _claimed(run, letter.case)])


def _claimed(run: Run, case: Case[Any]) -> bool:
    with run.isolated(case.id):
        case.claim()
    return not case.lost


def _send(run: Run, slack: Slack | None, letters: list[Letter]) -> None:
    try:
        posted = _post(slack, letters) if slack and letters else None
    except Undelivered as why:
        _undelivered(run, why)
        return
    delivered_at = now()
    for case, notice in letters:
        run.counts["Notices"] += 1
        log.info(
            "%s %s. %s",
            case.outcome.subject.label,
            notice.headline,
            notice.reason,
            extra={"resource": case.id, "tone": notice.tone},
        )
        with run.isolated(case.id):
            if notice is case.outcome.warning:
                # A shared message is never rewritten, since it also speaks of other resources.
                case.outcome = case.outcome.delivered(delivered_at, posted if len(letters) == 1 else None)
            case.release(sent=(notice,))


def _post(slack: Slack, letters: list[Letter]) -> Posted | None:
    for letter in letters:
        if letter.notice.replaces:
            try:
                slack.rewrite(letter.notice.replaces, render([letter.item()], interactive=False))
            except Undelivered as why:  # its buttons stay, and a click on a stale one is harmless
                log.warning("Could not rewrite a message: %s", why, extra={"resource": letter.case.id})
    if letters[0].notice.tone is Tone.RETRACTION:
        return None
    return slack.post(render([letter.item(slack) for letter in letters], slack.interactive))


def _undelivered(run: Run, why: Undelivered) -> None:
    run.counts["SlackUndelivered"] += 1
    run.slack_is_down = why.outage
    log.error("A message was not delivered: %s", why)
