"""What gpu-warden needs of a chat service. This module is quick to import, which a service's client is not."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from gpu_warden.core.notice import Notice, Posted
from gpu_warden.core.resource import Resource


class Undelivered(Exception):
    """A message did not arrive. This is the only way in which a chat service fails."""

    is_outage = True  # other messages would fail too


class Item(NamedTuple):
    resource: Resource
    notice: Notice


class Chat(Protocol):
    def channel_for(self, wanted: str) -> str:
        """Returns where a message for a policy's channel goes. The default channel has no name."""

    def pack(self, items: Sequence[Item]) -> list[slice]:
        """Cuts the items into stretches that each fit one message."""

    def deliver(self, items: Sequence[Item], channel: str) -> Posted | None:
        """Sends one message, and returns where it lies if it can be rewritten. A return counts as its delivery."""

    def copy_to_owners(self, items: Sequence[Item], has_time: Callable[[], bool]) -> None:
        """Sends each owner who can be reached a copy of what was delivered."""

    def post_report(self, title: str, parts: Mapping[str, Sequence[str]]) -> None:
        """Posts lines of text under headings to the default channel."""


class NoChat(Chat):
    """With chat turned off, every message counts as delivered, and is only in the log."""

    def channel_for(self, wanted: str) -> str:
        return ""

    def pack(self, items: Sequence[Item]) -> list[slice]:
        return [slice(number, number + 1) for number in range(len(items))]

    def deliver(self, items: Sequence[Item], channel: str) -> None:
        pass

    def copy_to_owners(self, items: Sequence[Item], has_time: Callable[[], bool]) -> None:
        pass

    def post_report(self, title: str, parts: Mapping[str, Sequence[str]]) -> None:
        pass
