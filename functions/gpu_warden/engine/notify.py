"""Getting notices into Slack, and recording that they arrived."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_warden.aws.clients import log
from gpu_warden.chat.slack.blocks import Item, context, pack, render
from gpu_warden.chat.undelivered import Undelivered
from gpu_warden.core.notice import Notice, Posted, Tone

from .claim import ClaimedRecord
from .run import Run, now

if TYPE_CHECKING:
    from gpu_warden.chat.slack.client import Slack

CROWD = 10  # above this many notices in a run, they share messages
SAME_FINDING = 3  # and so do this many with one headline, if their kind allows it


class PendingNotice(NamedTuple):
    claim: ClaimedRecord[Any]
    notice: Notice

    def item(self, slack: Slack | None = None) -> Item:
        resource = self.claim.decision.resource
        mention = slack.member(resource.owner) if slack and self.notice.is_for_owner else ""
        return Item(resource, self.notice, mention)


def notify(
    run: Run, claims: Sequence[ClaimedRecord[Any]], until: datetime | None = None, more_to_come: int = 0
) -> list[Item]:
    """Sends warnings first, the most expensive first. What Slack does not take stays for the next run.

    Returns what was delivered with its owner mentioned.
    """
    batch = [PendingNotice(claim, notice) for claim in claims for notice in claim.unsent()]
    if not batch or run.slack_is_down:
        return []
    batch.sort(key=lambda pending: -(pending.claim.decision.resource.hourly or 0))
    try:
        slack = run.deployment.slack() if run.deployment.settings.slack.enabled else None
    except Undelivered as why:
        undelivered(run, why)
        return []
    delivered = []
    for channel, group in _messages(batch, slack, crowded=run.counts["Notices"] + len(batch) + more_to_come > CROWD):
        if run.slack_is_down or not run.has_time(until):
            break
        delivered += _send(run, slack, channel, [pending for pending in group if _claimed(run, pending.claim)])
    return [item for item in delivered if item.member]


def send_direct_messages(run: Run, items: Sequence[Item]) -> None:
    """Direct messages are copies. They come last, and nothing depends on them."""
    until = run.share(fraction=0.3)
    by_member = defaultdict(list)
    for item in items:
        by_member[item.member, item.notice.tone].append(item)
    for (member, _), theirs in by_member.items():
        try:
            slack = run.deployment.slack()
            for group in pack(((item, item) for item in theirs), slack.interactive):
                if slack.is_bot and not run.slack_is_down and run.has_time(until):
                    slack.post(render(group, run.deployment.location, interactive=slack.interactive), member)
        except Undelivered as why:
            log.warning("A direct message was not delivered: %s", why)
            if not why.was_answered:
                return


def undelivered(run: Run, why: Undelivered) -> None:
    run.counts["SlackUndelivered"] += 1
    run.slack_is_down = why.outage
    log.error("A message was not delivered: %s", why)


def _messages(
    batch: list[PendingNotice], slack: Slack | None, *, crowded: bool
) -> Iterator[tuple[str, list[PendingNotice]]]:
    """Each message's channel, and what goes into it."""
    for tone in Tone:
        by_channel = defaultdict(list)
        for pending in (one for one in batch if one.notice.tone is tone):
            by_channel[pending.claim.decision.policy.channel if slack and slack.is_bot else ""].append(pending)
        for channel, alike in by_channel.items():
            for together in [alike] if crowded and tone is not Tone.RETRACTION else _by_finding(alike):
                groups = pack(((pending, pending.item()) for pending in together), bool(slack and slack.interactive))
                yield from ((channel, group) for group in groups)


def _by_finding(batch: list[PendingNotice]) -> Iterable[list[PendingNotice]]:
    counts = Counter(one.notice.headline for one in batch if one.claim.shares_messages)
    groups = defaultdict[object, list[PendingNotice]](list)
    for number, pending in enumerate(batch):
        headline = pending.notice.headline
        groups[headline if counts[headline] >= SAME_FINDING else number].append(pending)
    return groups.values()


def _claimed(run: Run, claim: ClaimedRecord[Any]) -> bool:
    with run.isolated(claim.id):
        claim.hold()
    return not claim.lost


def _send(run: Run, slack: Slack | None, channel: str, batch: list[PendingNotice]) -> list[Item]:
    items = [pending.item(slack) for pending in batch]
    try:
        posted = _post(slack, items, channel, run.deployment.location) if slack and batch else None
    except Undelivered as why:
        undelivered(run, why)
        return []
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
    return items


def _post(slack: Slack, items: list[Item], channel: str, location: str) -> Posted | None:
    for item in items:
        if item.notice.replaces:
            try:
                slack.rewrite(item.notice.replaces, render([item], location, interactive=False))
            except Undelivered as why:  # its buttons stay, and a click on a stale one is harmless
                log.warning("Could not rewrite a message: %s", why, extra={"resource": item.resource.id})
    if items[0].notice.tone is Tone.RETRACTION:
        return None
    message = render(items, location, interactive=slack.interactive)
    try:
        return slack.post(message, channel)
    except Undelivered as why:
        if not (channel and why.was_answered):
            raise
        note = context(f"This was meant for {channel}, but {why}. Check that name, and invite the app there.")
        return slack.post(message._replace(blocks=[*message.blocks, note]))
