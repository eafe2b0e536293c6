"""Getting notices into Slack, and recording that they arrived."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_warden.core.notice import Notice, Posted, Tone
from gpu_warden.slack.blocks import Item, pack, render
from gpu_warden.slack.undelivered import Undelivered

from .claim import ClaimedRecord
from .run import Run, log, now

if TYPE_CHECKING:
    from gpu_warden.slack.client import Slack

CROWD = 10  # above this many notices in a run, they share messages


class PendingNotice(NamedTuple):
    case: ClaimedRecord[Any]
    notice: Notice

    def item(self, slack: Slack | None = None) -> Item:
        resource = self.case.decision.resource
        mention = slack.member(resource.owner) if slack and self.notice.tone is Tone.WARNING else ""
        return Item(resource, self.notice, mention)


def notify(run: Run, cases: Sequence[ClaimedRecord[Any]], until: datetime | None = None, more_to_come: int = 0) -> None:
    """Send what is unsent: warnings first, dearest first. What Slack does not take stays for the next run."""
    batch = [PendingNotice(case, notice) for case in cases for notice in case.unsent()]
    if not batch or run.slack_is_down:
        return
    batch.sort(key=lambda pending: -(pending.case.decision.resource.hourly or 0))
    try:
        slack = run.deployment.slack() if run.deployment.settings.slack.enabled else None
    except Undelivered as why:
        _undelivered(run, why)
        return
    crowded = run.counts["Notices"] + len(batch) + more_to_come > CROWD
    for tone in Tone:
        alike = [pending for pending in batch if pending.notice.tone is tone]
        groups = [[pending] for pending in alike]
        if crowded and tone is not Tone.RETRACTION:
            groups = pack(((pending, pending.item()) for pending in alike), bool(slack and slack.interactive))
        for group in groups:
            if run.slack_is_down or not run.has_time(until):
                return
            _send(run, slack, [pending for pending in group if _claimed(run, pending.case)])


def _claimed(run: Run, case: ClaimedRecord[Any]) -> bool:
    with run.isolated(case.id):
        case.claim()
    return not case.lost


def _send(run: Run, slack: Slack | None, batch: list[PendingNotice]) -> None:
    try:
        posted = _post(slack, batch) if slack and batch else None
    except Undelivered as why:
        _undelivered(run, why)
        return
    delivered_at = now()
    for case, notice in batch:
        run.counts["Notices"] += 1
        log.info(
            "%s %s. %s",
            case.decision.resource.label,
            notice.headline,
            notice.reason,
            extra={"resource": case.id, "tone": notice.tone},
        )
        with run.isolated(case.id):
            if notice is case.decision.warning:
                # A shared message is never rewritten, since it also speaks of other resources.
                case.decision = case.decision.delivered(delivered_at, posted if len(batch) == 1 else None)
            case.release(sent=(notice,))


def _post(slack: Slack, batch: list[PendingNotice]) -> Posted | None:
    for pending in batch:
        if pending.notice.replaces:
            try:
                slack.rewrite(pending.notice.replaces, render([pending.item()], interactive=False))
            except Undelivered as why:  # its buttons stay, and a click on a stale one is harmless
                log.warning("Could not rewrite a message: %s", why, extra={"resource": pending.case.id})
    if batch[0].notice.tone is Tone.RETRACTION:
        return None
    return slack.post(render([pending.item(slack) for pending in batch], slack.interactive))


def _undelivered(run: Run, why: Undelivered) -> None:
    run.counts["SlackUndelivered"] += 1
    run.slack_is_down = why.outage
    log.error("A message was not delivered: %s", why)
