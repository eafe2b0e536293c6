"""Printing. Users' text is never read as markup, and its control characters never reach the terminal."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from textwrap import wrap
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from gpu_warden.core.formatting import iso
from gpu_warden.core.resource import Resource

UNKNOWN = "unknown"
UNTAGGED = "(untagged)"
PIPED_WIDTH = 300
GUTTER = 2
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def text(words: object, style: str = "") -> Text:
    return Text(_CONTROLS.sub("\N{REPLACEMENT CHARACTER}", re.sub(r"[\t\r\n]+", " ", str(words))), style)


def show(renderable: RenderableType) -> None:
    _console().print(renderable)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else PIPED_WIDTH)


def say(words: object = "", style: str = "") -> None:
    """One line, left for the terminal to wrap, so that a command in it can be copied."""
    Console().print(text(words, style), soft_wrap=True)


def heading(words: str) -> None:
    say()
    say(words, "bold")


def warn(words: str) -> None:
    """A dead standard error, as after a dropped SSH connection or on a full disk, must not end the command."""
    try:
        sys.stderr.write(f"gpu-warden: {text(words).plain}\n")
        sys.stderr.flush()
    except (OSError, AttributeError):  # it is None if it was closed from the start
        sys.stderr = io.StringIO()  # or the flush at exit would fail, and change the exit status


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], optional: Sequence[str] = ()) -> None:
    """A column whose name begins with > holds numbers. The `optional` ones go, in that order, until the rest fit."""
    shown = dict(enumerate(columns))
    cells = [list(map(text, row)) for row in rows]
    room = _console().width
    widths = {n: max([*map(len, name.split()), *(row[n].cell_len for row in cells)]) for n, name in shown.items()}
    for name in optional:
        if sum(widths[number] + GUTTER for number in shown) > room:
            del shown[columns.index(name)]
    is_tight = sum(max(widths[number], len(name)) + GUTTER for number, name in shown.items()) > room
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in shown.items():
        title = Text("\n").join(map(text, wrap(name.lstrip(">"), widths[number] if is_tight else room)))
        grid.add_column(title, justify="right" if name.startswith(">") else "left", overflow="fold")
    for row in cells:
        grid.add_row(*(row[number] for number in shown))
    show(grid)
    if len(shown) < len(columns):
        say("A wider terminal, or --json, shows more columns.", "dim")


def money(amount: float | None, places: int = 2) -> str:
    if amount is None:
        return UNKNOWN
    sign = "-" if round(amount, places) < 0 else ""
    return f"{sign}${abs(amount):,.{places}f}"


def number(amount: float | None, unit: str = "", places: int = 0) -> str:
    return UNKNOWN if amount is None else f"{amount:,.{places}f}{unit}"


def about(resource: Resource) -> dict[str, Any]:
    return {key: getattr(resource, key) for key in ("id", "name", "type", "hourly", "owner")}


def print_json(data: object) -> None:
    def spell(value: object) -> str:
        return iso(value) if isinstance(value, datetime) else str(value)

    print(json.dumps(data, indent=2, default=spell))


def print_csv(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_cell, row) for row in chain([columns], rows))


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return round(value, 4) if isinstance(value, float) else value
    plain = text(value).plain
    return f"'{plain}" if plain.lstrip().startswith(("=", "+", "-", "@")) else plain  # or a spreadsheet would run it
