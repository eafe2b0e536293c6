"""Every terminal: when someone last typed in one, and writing to all of them."""

from __future__ import annotations

import os
import stat
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterator, Sequence

from ..system import ROOT, Process

_PTY_MAJORS = range(136, 144)
# Of each record in wtmp: its type, its terminal and its time. On ARM some fields are wider.
_LOGIN_RECORD = struct.Struct("h6x32s300xI40x" if os.uname().machine == "x86_64" else "h6x32s304xq48x")
_LOGGED_OUT = 8
_SCRIPT_SECONDS = 30  # a shorter login is taken for a script's, which may come every few minutes


def keystrokes(processes: Sequence[Process]) -> list[float]:
    """A terminal's access time moves when a program reads what was typed. Output moves only its modification time."""
    times = []
    for terminal in _terminals(processes):
        with suppress(OSError):
            times.append(terminal.stat().st_atime)
    return times


def logouts() -> list[float]:
    """A terminal's keystrokes go with it when it closes, so its closing counts as the last of them."""
    times = []
    logged_in = {}
    with suppress(FileNotFoundError):
        log = (ROOT / "var/log/wtmp").read_bytes()
        for kind, terminal, at in _LOGIN_RECORD.iter_unpack(log[: len(log) - len(log) % _LOGIN_RECORD.size]):
            if kind != _LOGGED_OUT:
                logged_in[terminal] = at
            elif terminal.startswith(b"pts/") and at - logged_in.get(terminal, 0) > _SCRIPT_SECONDS:
                times.append(at)
    return times


def write_warning(processes: Sequence[Process], deadline: float, at_stake: str) -> None:
    clock = time.strftime("%H:%M %Z", time.localtime(deadline))
    minutes = max(1, round((deadline - time.time()) / 60))
    warning = f"gpu-warden stops this host at {clock}, in {minutes} min.{at_stake}"
    write_to_terminals(processes, [warning, "At any prompt, type anything to keep it running."])


def write_to_terminals(processes: Sequence[Process], lines: Sequence[str]) -> None:
    """Does not use `wall`, which misses the terminals of editors and Jupyter."""
    text = "\r\n".join(["", *lines, ""]).encode()
    for terminal in _terminals(processes):
        with suppress(OSError), open(terminal, "wb", buffering=0, opener=_open_without_waiting) as screen:
            screen.write(text)


def _open_without_waiting(path: str, _: int) -> int:
    return os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)


def _terminals(processes: Sequence[Process]) -> Iterator[Path]:
    for folder in (ROOT / "dev/pts", *_container_folders(processes)):
        with suppress(OSError):
            yield from filter(_is_pty, sorted(folder.glob("[0-9]*")))
    yield from ROOT.glob("dev/ttyS0")  # the EC2 serial console


def _container_folders(processes: Sequence[Process]) -> Iterator[Path]:
    seen = {Path("/dev/pts").stat().st_dev}
    for folder in (process.path("/dev/pts") for process in processes):
        with suppress(OSError):
            device = folder.stat().st_dev
            if device not in seen:
                seen.add(device)
                yield folder


def _is_pty(path: Path) -> bool:
    """A container could put anything under a terminal's name."""
    try:
        found = path.stat()
    except OSError:
        return False
    return stat.S_ISCHR(found.st_mode) and os.major(found.st_rdev) in _PTY_MAJORS
