"""Notices as Block Kit.

Anything a user may have written goes in `plain_text`, which Slack never formats, links or turns into a ping.
`mrkdwn` holds only what we build from a time, a checked member id or a quoted link.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from gpu_warden.chat.lines import crowded_out, shorten
from gpu_warden.chat.service import Item
from gpu_warden.core.notice import Button, Notice, Tone
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import dollars, format_time, plural

Block = dict[str, Any]

MOST_BLOCKS = 50
MOST_CHARACTERS = 12_000
LONGEST_SECTION = 3000
_SIGNS = {
    Tone.WARNING: "\N{ALARM CLOCK}",
    Tone.NEWS: "\N{WHITE HEAVY CHECK MARK}",
    Tone.FINDING: "\N{LEFT-POINTING MAGNIFYING GLASS}",
    Tone.RETRACTION: "\N{LARGE GREEN CIRCLE}",
}
_NOUNS = {Tone.WARNING: "warning", Tone.NEWS: "update", Tone.FINDING: "finding"}
_LABELS = {
    Button.SNOOZE: "Snooze 2 hours",
    Button.SNOOZE_MORNING: "Snooze until morning",
    Button.STOP: "Stop now",
    Button.START: "Start",
    Button.RESIZE: "Resize at its next stop",
}


class Entry(NamedTuple):
    resource: Resource
    notice: Notice
    member: str  # the owner's Slack id, to mention


class Message(NamedTuple):
    text: str  # what a phone's notification shows
    blocks: list[Block]


def escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def plain(text: str, limit: int = LONGEST_SECTION) -> Block:
    return {"type": "plain_text", "text": shorten(text, limit) or " ", "emoji": False}


def header(text: str) -> Block:
    return {"type": "header", "text": plain(text, limit=150)}


def section(text: str) -> Block:
    return {"type": "section", "text": plain(text)}


def context(text: str) -> Block:
    return {"type": "context", "elements": [plain(text)]}


def _markup(text: str) -> Block:
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}


def render(items: Sequence[Entry], location: str, *, interactive: bool) -> Message:
    """One notice in full, or several of one tone in brief. `location` names their account and region."""
    if len(items) == 1:
        (item,) = items
        title = f"{_SIGNS[item.notice.tone]} {_title(item)}"
        blocks = [header(title), context(location), *_pointers(item), section(item.notice.reason)]
        if item.notice.advice:
            blocks.append(section(item.notice.advice))
        blocks += [context(_particulars(item.resource)), *_buttons(item, interactive)]
        text = f"{title} ({dollars(item.resource.hourly, '/h')})" if item.resource.type else title
        return Message(escape(f"{text} in {location}"), blocks)
    tone = items[0].notice.tone
    title = f"{_SIGNS[tone]} gpu-warden: {plural(len(items), _NOUNS[tone])}"
    briefs = (block for item in items for block in _brief(item, interactive))
    return Message(escape(f"{title} in {location}"), [header(title), context(location), *briefs])


def report(title: str, parts: Mapping[str, Sequence[str]]) -> Message:
    """Lines of text under headings, which are ours and so may be bold."""
    blocks = [header(title)]
    room = _shares({heading: len("\n".join(lines)) for heading, lines in parts.items()}, MOST_CHARACTERS - 1000)
    for heading, lines in parts.items():
        if heading:
            blocks.append(_markup(f"*{escape(heading)}*"))
        blocks.append(section(_first_lines(lines, room[heading])))
    first = next((line for lines in parts.values() for line in lines), "")
    return Message(escape(shorten(f"{title}: {first}", limit=300)), blocks)


def pack(items: Sequence[Item], interactive: bool) -> list[slice]:
    """Cuts the items into stretches that each render inside Slack's limits."""
    starts = []
    blocks = MOST_BLOCKS
    size = 0
    for number, item in enumerate(items):
        # Whether the owner can be mentioned is known only when sending, so leave room for it.
        brief = _brief(Entry(*item, member="U" * 12), interactive)
        length = len(json.dumps(brief, ensure_ascii=False))
        if blocks + len(brief) > MOST_BLOCKS or size + length > MOST_CHARACTERS:
            starts.append(number)
            blocks = 3  # the header, the location, and a note if its channel refuses it
            size = 600
        blocks += len(brief)
        size += length
    return [slice(start, end) for start, end in pairwise([*starts, len(items)])]


def _shares(needs: Mapping[str, int], room: int) -> dict[str, int]:
    """Equal shares, except that what a short part leaves goes to the longer ones."""
    shares = {}
    for done, key in enumerate(sorted(needs, key=needs.__getitem__)):
        shares[key] = min(needs[key], room // (len(needs) - done), LONGEST_SECTION)
        room -= shares[key]
    return shares


def _first_lines(lines: Sequence[str], room: int) -> str:
    if len(whole := "\n".join(lines)) <= room:
        return whole
    room -= 40  # for the last line
    shown, count = _fitting(lines, room)
    if others := crowded_out(lines, count):
        theirs, added = _fitting(others, room // 3)
        shown, count = _fitting(lines[:count], room - len(theirs) - 1)
        shown, count = f"{shown}\n{theirs}", count + added
    return f"{shown}\nAnd {plural(len(lines) - count, 'more line')}." if count < len(lines) else shown


def _fitting(lines: Sequence[str], room: int) -> tuple[str, int]:
    """Returns the first lines that fit, or the start of the first, and how many they are."""
    count = max(1, sum(end <= room for end in accumulate(len(line) + 1 for line in lines)))
    return shorten("\n".join(lines[:count]), room), count


def _brief(item: Entry, interactive: bool) -> list[Block]:
    title = f"{_title(item)} · {_particulars(item.resource)}"
    lines = (title, shorten(item.notice.reason, limit=1200), item.notice.advice)
    return [section("\n".join(filter(None, lines))), *_pointers(item), *_buttons(item, interactive)]


def _title(item: Entry) -> str:
    return f"{shorten(' '.join(item.resource.label.split()), limit=70)} {item.notice.headline}"


def _particulars(resource: Resource) -> str:
    price = dollars(resource.hourly, "/h") if resource.type else ""
    owner = f"owner {resource.owner}" if resource.owner else ""
    return " · ".join(filter(None, (resource.id, resource.type, price, owner)))


def _pointers(item: Entry) -> list[Block]:
    """Mentions the owner, shows the deadline, and links to the console."""
    parts = []
    if item.member:
        parts.append(f"<@{item.member}>")
    if item.notice.deadline:
        parts.append(f"Deadline: *{_date(item.notice.deadline, now=item.notice.at)}*")
    if item.resource.link:
        parts.append(f"<{item.resource.link}|Open in the AWS console>")
    return [_markup(" ".join(parts))] if parts else []


def _date(moment: datetime, now: datetime) -> str:
    """Slack shows it in each reader's own zone."""
    return f"<!date^{moment.timestamp():.0f}^{{date_short_pretty}} {{time}}|{format_time(moment, UTC, now=now)}>"


def _buttons(item: Entry, interactive: bool) -> list[Block]:
    # The time lets a click on an old message be told from one on the current message.
    resource = item.resource
    value = f"{resource.id} {item.notice.at.timestamp():.0f} {resource.account} {resource.region}"
    buttons = [_button(button, value) for button in item.notice.buttons]
    return [{"type": "actions", "elements": buttons}] if interactive and buttons else []


def _button(button: Button, value: str) -> Block:
    block: Block = {"type": "button", "action_id": str(button), "text": plain(_LABELS[button]), "value": value}
    if button is Button.STOP:
        block["style"] = "danger"
    return block
