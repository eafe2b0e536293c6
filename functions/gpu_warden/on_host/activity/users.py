"""What users have open: locks of `systemd-inhibit`, jobs under `gpu-warden run`, connections and editors.

A reason goes to Slack and the logs. So it names a user and a program, and never a command line, which may hold a key.
"""

from __future__ import annotations

import os
import re
from typing import Sequence

from ..system import ROOT, Process, modified_at, text_of, user_name

_SSH_SESSION = re.compile(r"sshd(-session)?: [^\s/\[]+")  # the listener's and the monitors' titles have a second word
_SSH_WITH_TERMINAL = re.compile(r"sshd(-session)?: \S+@pts/\S+")
_SESSION_MANAGER = re.compile(r"(\S*/)?ssm-session-worker\b")
_OVER_SSH = re.compile(r"/(\.[a-z]+-server(?:-insiders)?)/")  # such as .vscode-server or .cursor-server
_OTHER_EDITORS = {"code-server": ".local/share/code-server", "/.vscode/cli/": ".vscode-server/data"}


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


def count_connections(processes: Sequence[Process]) -> int:
    return sum(_is_connection(process.command) for process in processes)


def _is_connection(command: str) -> bool:
    # An editor's server outlives its window by hours, so one that came over SSH is counted by that connection.
    is_editor = "--type=extensionHost" in command and not _OVER_SSH.search(command)
    is_ssh = _SSH_SESSION.fullmatch(command) or _SSH_WITH_TERMINAL.fullmatch(command)
    return bool(is_editor or is_ssh or _SESSION_MANAGER.match(command))


def editor_saves(processes: Sequence[Process]) -> list[float]:
    """At each save, an editor adds a copy to that file's folder in its history."""
    histories = {}
    for process in processes:
        data = _data_folder(process.command)
        home = process.environment().get("HOME") if data else None
        if home:
            history = process.path(f"{home}/{data}/User/History")
            histories[home, data, modified_at(history)] = history  # each server has several processes
    times = (modified_at(folder) for history in histories.values() for folder in history.glob("*"))
    return [at for at in times if at]


def _data_folder(command: str) -> str:
    over_ssh = _OVER_SSH.search(command)
    if over_ssh:
        return f"{over_ssh.group(1)}/data"
    return next((folder for sign, folder in _OTHER_EDITORS.items() if sign in command), "")
