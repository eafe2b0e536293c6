"""People who are connected from elsewhere, and the files that they save through VS Code and its relatives."""

from __future__ import annotations

import re
from typing import Sequence

from ..system import Process, modified_at

_SSH_SESSION = re.compile(r"sshd(-session)?: [^\s/\[]+")  # the listener's and the monitors' titles have a second word
_SSH_WITH_TERMINAL = re.compile(r"sshd(-session)?: \S+@pts/\S+")
_SESSION_MANAGER = re.compile(r"(\S*/)?ssm-session-worker\b")
_OVER_SSH = re.compile(r"/(\.[a-z]+-server(?:-insiders)?)/")  # such as .vscode-server or .cursor-server
_OTHER_EDITORS = {"code-server": ".local/share/code-server", "/.vscode/cli/": ".vscode-server/data"}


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
