"""Getting notices, reports and news of pauses to the chat service, and recording that they arrived."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from gpu_warden.chat.service import Chat, Item, Undelivered
from gpu_warden.clock import now
from gpu_warden.core.control import Control, describe_switch
from gpu_warden.core.notice import Notice, Tone
from gpu_warden.log import log
from gpu_warden.store.control import change_control

from .claim import AnyClaim, hold_all, release_all
from .run import Run

CROWD = 10  # above this many notices in a run, they share messages
SAME_FINDING = 3  # and so do this many with one code, if their kind allows it
LOGGED = ("tone", "code", "headline", "deadline")  # of each notice that was delivered


class PendingNotice(NamedTuple):
    claim: AnyClaim
    notice: Notice

    def item(self) -> Item:
        return Item(self.claim.decision.resource, self.notice)


def notify(run: Run, claims: Sequence[AnyClaim], until: datetime | None = None, more_to_come: int = 0) -> list[Item]:
    """Sends warnings first, the most expensive first. What is not delivered stays for the next run.

    Returns what was delivered, and is also for its owner.
    """
    batch = [PendingNotice(claim, notice) for claim in claims for notice in claim.unsent()]
    if not batch or run.chat_is_down:
        return []
    batch.sort(key=lambda pending: -(pending.claim.decision.resource.hourly or 0))
    try:
        chat = run.deployment.chat()
    except Undelivered as why:
        _undelivered(run, why)
        return []
    delivered = []
    for channel, group in _messages(batch, chat, crowded=run.counts["Notices"] + len(batch) + more_to_come > CROWD):
        if run.chat_is_down or not run.has_time(until):
            break
        hold_all(run, [pending.claim for pending in group])
        delivered += _send(run, chat, channel, [pending for pending in group if not pending.claim.lost])
    return [item for item in delivered if item.notice.is_for_owner]


def send_direct_messages(run: Run, items: Sequence[Item]) -> None:
    """Direct messages are copies. They come last, and nothing depends on them."""
    until = run.share(fraction=0.3)
    try:
        if items and not run.chat_is_down:
            run.deployment.chat().copy_to_owners(items, lambda: run.has_time(until))
    except Undelivered as why:
        log.warning("A direct message was not delivered: %s", why)


def post_report(run: Run, title: str, parts: Mapping[str, Sequence[str]]) -> bool:
    """Returns whether it was delivered."""
    try:
        run.deployment.chat().post_report(title, parts)
    except Undelivered as why:
        _undelivered(run, why)
        return False
    return True


def announce_pauses(run: Run) -> bool:
    """Returns whether the chat has now heard everything."""
    deployment = run.deployment
    due = {scope: switch for scope, switch in run.read_control().switches(now()).items() if switch.unannounced}
    if not due:
        return True
    lines = [describe_switch(scope, switch, deployment.settings.timezone, now()) for scope, switch in due.items()]
    log.info(" ".join(lines))
    if not post_report(run, f"gpu-warden: {deployment.location}", {"": lines}):
        return False

    def as_told(control: Control) -> Control:
        switches = control.switches(now())
        unchanged = (scope for scope in due if switches.get(scope) == due[scope])
        return Control.of(switches | {scope: replace(due[scope], unannounced=False) for scope in unchanged})

    change_control(deployment.table, as_told)
    return True


def _undelivered(run: Run, why: Undelivered) -> None:
    run.counts["SlackUndelivered"] += 1
    run.chat_is_down = why.is_outage
    log.error("A message was not delivered: %s", why)


def _messages(batch: list[PendingNotice], chat: Chat, *, crowded: bool) -> Iterator[tuple[str, list[PendingNotice]]]:
    """Yields each message's channel, and what goes into it."""
    for tone in Tone:
        by_channel = defaultdict(list)
        for pending in batch:
            if pending.notice.tone is tone:
                by_channel[chat.channel_for(pending.claim.decision.policy.channel)].append(pending)
        for channel, alike in by_channel.items():
            for together in [alike] if crowded and tone is not Tone.RETRACTION else _by_finding(alike):
                for part in chat.pack([pending.item() for pending in together]):
                    yield channel, together[part]


def _by_finding(batch: list[PendingNotice]) -> Iterable[list[PendingNotice]]:
    counts = Counter(pending.notice.code for pending in batch if pending.claim.kind.shares_messages)
    groups = defaultdict[object, list[PendingNotice]](list)
    for number, pending in enumerate(batch):
        code = pending.notice.code
        groups[code if counts[code] >= SAME_FINDING else number].append(pending)
    return groups.values()


def _send(run: Run, chat: Chat, channel: str, batch: list[PendingNotice]) -> list[Item]:
    items = [pending.item() for pending in batch]
    try:
        posted = chat.deliver(items, channel) if items else None
    except Undelivered as why:
        _undelivered(run, why)
        return []
    delivered_at = now()
    for claim, notice in batch:
        run.counts["Notices"] += 1
        about = {"resource": claim.id} | {name: getattr(notice, name) for name in LOGGED}
        log.info("%s %s. %s", claim.decision.resource.label, notice.headline, notice.reason, extra=about)
    for claim, notice in batch:
        with run.isolated(claim.id):
            if notice is claim.decision.warning:
                # A shared message is never rewritten, since it also speaks of other resources.
                claim.decision = claim.decision.delivered(delivered_at, posted if len(batch) == 1 else None)
            claim.sent += (notice,)
    release_all(run, [pending.claim for pending in batch])
    return items
