"""Ways of asking a stop to wait: a lock taken with `systemd-inhibit`, and a job under `gpu-warden run`.

A reason goes to Slack and the logs. So it names a user and a program, and never a command line, which may hold a key.
"""

from __future__ import annotations

import os
import re
from typing import Sequence

from ..system import ROOT, Process, text_of, user_name


def inhibitor_locks() -> list[str]:
    """The system's own locks only delay a shutdown, or take over a key, and do not count."""
    reasons = []
    for file in sorted(ROOT.glob("run/systemd/inhibit/*")):
        if file.is_file():  # beside each is a pipe, which must not be opened
            pairs = (line.partition("=") for line in text_of(file).splitlines())
            lock = {name: value.strip('"') for name, _, value in pairs}
            blocked = set(lock.get("WHAT", "").split(":")) if lock.get("MODE", "").startswith("block") else set()
            if blocked & {"shutdown", "sleep", "idle"}:
                holder = user_name(int(lock["UID"])) if lock.get("UID", "").isdigit() else "somebody"
                reasons.append(f"{holder} holds an inhibitor lock for {_program_in(lock.get('WHO', ''))}")
    return reasons


def live_runs(processes: Sequence[Process]) -> list[str]:
    users = (user for process in processes if _is_run(process.arguments) for user in process.field("status", "Uid")[:1])
    return [f"a job that {user_name(user)} began with `gpu-warden run` has not ended" for user in users]


def _program_in(command: str) -> str:
    found = re.match(r"(?:[\w./-]*/)?([\w.+-]{1,30})(?:\s|$)", command)
    return found.group(1) if found else "a program"


def _is_run(arguments: Sequence[str]) -> bool:
    """A shell or tmux that only has those words among its arguments can outlive the job by weeks."""
    words = [os.path.split(word)[1] for word in arguments if not word.startswith("-")]
    script = words[1:] if words and words[0].startswith("python") else words
    return script[:2] == ["gpu-warden", "run"]
