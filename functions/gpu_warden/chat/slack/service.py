"""Slack as the chat service: mentions, rewrites, channels and direct messages."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gpu_warden.chat.service import Chat, Item, Undelivered
from gpu_warden.core.notice import Posted, Tone
from gpu_warden.log import log

from .blocks import Entry, Message, context, pack, render, report
from .client import Refusal, Slack


@dataclass(frozen=True)
class SlackChat(Chat):
    slack: Slack
    location: Callable[[], str]  # it may cost a call to IAM, which a report does not need

    def channel_for(self, wanted: str) -> str:
        return wanted if self.slack.is_bot else ""

    def pack(self, items: Sequence[Item]) -> list[slice]:
        return pack(items, self.slack.interactive)

    def deliver(self, items: Sequence[Item], channel: str) -> Posted | None:
        self._rewrite_replaced(items)
        if items[0].notice.tone is Tone.RETRACTION:
            return None
        message = self._render(items, interactive=self.slack.interactive)
        try:
            return self.slack.post(message, channel)
        except Refusal as why:
            if not channel:
                raise
            note = context(f"This was meant for {channel}, but {why}. Check that name, and invite the app there.")
            return self.slack.post(message._replace(blocks=[*message.blocks, note]))

    def copy_to_owners(self, items: Sequence[Item], has_time: Callable[[], bool]) -> None:
        by_member = defaultdict(list)
        for item in items:
            if self.slack.is_bot and has_time() and (member := self._member(item)):
                by_member[member, item.notice.tone].append(item)
        for (member, _), theirs in by_member.items():
            try:
                for part in self.pack(theirs):
                    if has_time():
                        self.slack.post(self._render(theirs[part], interactive=self.slack.interactive), member)
            except Refusal as why:  # the next owner may still be reached
                log.warning("A direct message was not delivered: %s", why)

    def post_report(self, title: str, parts: Mapping[str, Sequence[str]]) -> None:
        self.slack.post(report(title, parts))

    def _rewrite_replaced(self, items: Sequence[Item]) -> None:
        for item in items:
            if item.notice.replaces:
                try:
                    self.slack.rewrite(item.notice.replaces, self._render([item], interactive=False))
                except Undelivered as why:  # its buttons stay, and a click on a stale one is harmless
                    log.warning("Could not rewrite a message: %s", why, extra={"resource": item.resource.id})

    def _render(self, items: Sequence[Item], *, interactive: bool) -> Message:
        return render([Entry(*item, self._member(item)) for item in items], self.location(), interactive=interactive)

    def _member(self, item: Item) -> str:
        return self.slack.member(item.resource.owner) if item.notice.is_for_owner else ""
