"""Cutting a report down to the room that a message has."""

from collections.abc import Sequence


class Lead(str):
    """It is a stack's first line under a heading that several stacks share."""


def crowded_out(lines: Sequence[str], count: int) -> list[str]:
    """Returns the other stacks' first lines if the first `count` lines are all one stack's."""
    if any(isinstance(line, Lead) for line in lines[1:count]):
        return []
    return [line for line in lines[count:] if isinstance(line, Lead)]


def shorten(text: str, limit: int) -> str:
    units = text.encode("utf-16-le", "replace")  # the stricter way of counting an emoji
    return text if len(units) <= 2 * limit else units[: 2 * limit - 2].decode("utf-16-le", "ignore") + "…"
