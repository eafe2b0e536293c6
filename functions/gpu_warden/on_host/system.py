"""The host's files and processes. Processes end, and users write what they like, so reading never trusts either."""

from __future__ import annotations

import os
import pwd
from pathlib import Path

from .names import Failure, Fault

ROOT = Path(os.environ.get("GPU_WARDEN_ROOT") or "/")  # tests lay out a machine of their own
LONGEST_TEXT = 200


class Unseen(Exception):
    """Something could not be looked at. The message says what, and holds no secret."""


class CopyFailed(Exception):
    """A save or a restore did not work. The message says why, for the host's owner."""

    def __init__(self, message: str, code: Fault = Fault.OTHER) -> None:
        super().__init__(message)
        self.code = code


def failure_of(error: Exception) -> Failure:
    code = error.code if isinstance(error, CopyFailed) else Fault.OTHER
    return Failure(Fault.UNREADABLE_DISK if isinstance(error, Unseen) else code, printable(error))


def text_of(path: Path) -> str:
    """Returns "" if the file is gone, or not ours to read."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def modified_at(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except (OSError, ValueError):
        return None


def printable(text: object, longest: int = LONGEST_TEXT) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:longest])


def user_name(user_id: int) -> str:
    try:
        return pwd.getpwuid(user_id).pw_name
    except KeyError:
        return f"user {user_id}"


def seconds_since_boot() -> float:
    return float(text_of(ROOT / "proc/uptime").split()[0])


class Process:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = int(folder.name)
        self.arguments = text_of(folder / "cmdline").split("\0")
        self.command = " ".join(self.arguments).strip()

    def environment(self) -> dict[str, str]:
        pairs = (entry.partition("=") for entry in text_of(self.folder / "environ").split("\0"))
        return {name: value for name, _, value in pairs}

    def field(self, file: str, name: str) -> list[int]:
        """The numbers on one line of a file such as `status`."""
        lines = (line.partition(":") for line in text_of(self.folder / file).splitlines())
        return [int(word) for key, _, words in lines if key == name for word in words.split()]

    def cpu_seconds(self) -> float:
        after_name = text_of(self.folder / "stat").rpartition(")")[2].split()
        own_and_childrens = after_name[11:15]
        return sum(map(int, own_and_childrens)) / os.sysconf("SC_CLK_TCK")

    def path(self, as_it_sees_it: str) -> Path:
        """A process in a container has files of its own."""
        return self.folder / "root" / as_it_sees_it.lstrip("/")


def all_processes() -> list[Process]:
    return [Process(folder) for folder in (ROOT / "proc").iterdir() if folder.name.isdigit()]
