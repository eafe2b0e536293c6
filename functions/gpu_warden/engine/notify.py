"""Getting notices into Slack, and recording that they arrived."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_warden.aws.clients import log
from gpu_warden.core.notice import Notice, Posted, Tone
from gpu_warden.slack.blocks import Item, pack, render
from gpu_warden.slack.undelivered import Undelivered

from .claim import ClaimedRecord
from .run import Run, now

if TYPE_CHECKING:
    from gpu_warden.slack.client import Slack

CROWD = 10  # above this many notices in a run, they share messages


class PendingNotice(NamedTuple):
    claim: ClaimedRecord[Any]
    notice: Notice

    def item(self, slack: Slack | None = None) -> Item:
        resource = self.claim.decision.resource
        mention = slack.member(resource.owner) if slack and self.notice.tone is Tone.WARNING else ""
        return Item(resource, self.notice, mention)


def notify(
    run: Run, claims: Sequence[ClaimedRecord[Any]], until: datetime | None = None, more_to_come: int = 0
) -> None:
    """Sends warnings first, the most expensive first. What Slack does not take stays for the next run."""
    batch = [PendingNotice(claim, notice) for claim in claims for notice in claim.unsent()]
    if not batch or run.slack_is_down:
        return
    batch.sort(key=lambda pending: -(pending.claim.decision.resource.hourly or 0))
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
            _send(run, slack, [pending for pending in group if _claimed(run, pending.claim)])


def _claimed(run: Run, claim: ClaimedRecord[Any]) -> bool:
    with run.isolated(claim.id):
        claim.hold()
    return not claim.lost


def _send(run: Run, slack: Slack | None, batch: list[PendingNotice]) -> None:
    try:
        posted = _post(slack, batch, run.deployment.location) if slack and batch else None
    except Undelivered as why:
        _undelivered(run, why)
        return
    delivered_at = now()
    for claim, notice in batch:
        run.counts["Notices"] += 1
        log.info(
            "%s %s. %s",
            claim.decision.resource.label,
            notice.headline,
            notice.reason,
            extra={"resource": claim.id, "tone": notice.tone},
        )
        with run.isolated(claim.id):
            if notice is claim.decision.warning:
                # A shared message is never rewritten, since it also speaks of other resources.
                claim.decision = claim.decision.delivered(delivered_at, posted if len(batch) == 1 else None)
            claim.release(sent=(notice,))


def _post(slack: Slack, batch: list[PendingNotice], location: str) -> Posted | None:
    for pending in batch:
        if pending.notice.replaces:
            try:
                slack.rewrite(pending.notice.replaces, render([pending.item()], location, interactive=False))
            except Undelivered as why:  # its buttons stay, and a click on a stale one is harmless
                log.warning("Could not rewrite a message: %s", why, extra={"resource": pending.claim.id})
    if batch[0].notice.tone is Tone.RETRACTION:
        return None
    return slack.post(render([pending.item(slack) for pending in batch], location, interactive=slack.interactive))


def _undelivered(run: Run, why: Undelivered) -> None:
    run.counts["SlackUndelivered"] += 1
    run.slack_is_down = why.outage
    log.error("A message was not delivered: %s", why)
