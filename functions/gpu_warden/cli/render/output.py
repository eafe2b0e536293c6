"""Printing. Users' text is never read as markup, and its control characters never reach the terminal."""

import io
import re
import sys

from rich.console import Console
from rich.text import Text

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(words: object) -> str:
    return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", re.sub(r"[\t\r\n]+", " ", str(words)))


def text(words: object, style: str = "") -> Text:
    return Text(printable(words), style)


def say(words: object = "", style: str = "") -> None:
    """One line, left for the terminal to wrap, so that a command in it can be copied."""
    Console().print(text(words, style), soft_wrap=True)


def warn(words: str) -> None:
    """A dead standard error, as after a dropped SSH connection or on a full disk, must not end the command."""
    try:
        sys.stderr.write(f"gpu-warden: {printable(words)}\n")
        sys.stderr.flush()
    except (OSError, AttributeError):  # it is None if it was closed from the start
        sys.stderr = io.StringIO()  # or the flush at exit would fail, and change the exit status
