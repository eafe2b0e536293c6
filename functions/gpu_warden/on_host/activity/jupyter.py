"""What Jupyter servers say of their kernels, and which kernels are at work whatever their server says."""

from __future__ import annotations

import http.client
import json
import socket
import ssl
import time
from datetime import datetime
from pathlib import Path
from typing import Any, Iterator, Sequence

from ..system import Process, Unseen, modified_at, text_of

SERVER_SECONDS = 3
KERNEL_SAMPLE_SECONDS = 2
BUSY_CORES = 0.1
BUSY_BYTES_A_SECOND = 200_000


class JupyterServer:
    def __init__(self, process: Process, described: dict[str, Any]) -> None:
        self._process = process
        self._described = described

    def kernels(self) -> list[dict[str, Any]]:
        return self._ask("kernels")

    def saves(self) -> list[float]:
        """When each open notebook was last written."""
        root = self._described.get("root_dir") or self._described.get("notebook_dir")
        times = (modified_at(self._process.path(f"{root}/{session['path']}")) for session in self._ask("sessions"))
        return [at for at in times if at]

    def _ask(self, what: str) -> list[dict[str, Any]]:
        """Asks the server. Without `no_track_activity`, our own question would count as activity."""
        described = self._described
        try:
            connection = self._connect()
            path = f"{described['base_url']}api/{what}?no_track_activity=1"
            connection.request("GET", path, headers={"Authorization": f"token {described['token']}"})
            answer = connection.getresponse()
            if answer.status == 200:
                return list(json.load(answer))
            why = f"it answered {answer.status}"
        except Exception as error:
            why = type(error).__name__  # its text could hold the token
        raise Unseen(f"the Jupyter server with process id {self._process.id} could not be asked ({why})")

    def _connect(self) -> http.client.HTTPConnection:
        """Connects only to this host, whatever address the server's file gives."""
        connection = http.client.HTTPConnection("localhost", int(self._described["port"]), timeout=SERVER_SECONDS)
        if self._described.get("sock"):
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(SERVER_SECONDS)
            connection.sock.connect(str(_owned(self._process, self._process.path(self._described["sock"]))))
        elif self._described.get("secure"):
            connection.connect()
            connection.sock = ssl._create_unverified_context().wrap_socket(connection.sock)  # it is self-signed
        return connection


def jupyter_servers(processes: Sequence[Process]) -> Iterator[JupyterServer]:
    """Servers' files outlive them, so the search begins at the processes."""
    for process in processes:
        if "jupyter" in process.command.lower():
            for file in _runtime_files(process):
                try:
                    yield JupyterServer(process, json.loads(text_of(_owned(process, file))))
                except (OSError, ValueError):
                    continue


def last_used(kernel: dict[str, Any]) -> float:
    return datetime.fromisoformat(kernel["last_activity"].replace("Z", "+00:00")).timestamp()


def is_a_kernel_computing(processes: Sequence[Process]) -> bool:
    """VS Code's kernels have no server, and a kernel whose subprocess works is idle to its server."""
    parents = {process: process.field("status", "PPid")[:1] for process in processes}
    family = {process for process in processes if "ipykernel" in process.command}
    children = family
    while children:
        ids = {process.id for process in children}
        children = {process for process in processes if ids.intersection(parents[process])} - family
        family = family | children
    before = {process: _used_by(process) for process in family}
    time.sleep(KERNEL_SAMPLE_SECONDS if family else 0)
    return any(_used_by(process) - used >= KERNEL_SAMPLE_SECONDS for process, used in before.items())


def _used_by(process: Process) -> float:
    """Returns the process's CPU time and I/O, as seconds at the least pace that counts as busy."""
    moved = sum(process.field("io", "rchar") + process.field("io", "wchar"))
    return process.cpu_seconds() / BUSY_CORES + moved / BUSY_BYTES_A_SECOND


def _runtime_files(process: Process) -> Iterator[Path]:
    environment = process.environment()
    data_home = environment.get("XDG_DATA_HOME") or f"{environment.get('HOME', '/root')}/.local/share"
    data = environment.get("JUPYTER_DATA_DIR") or f"{data_home}/jupyter"
    runtime = process.path(environment.get("JUPYTER_RUNTIME_DIR") or f"{data}/runtime")
    as_it_knows_itself = (process.field("status", "NSpid") or [process.id])[-1]
    return (file for file in runtime.glob(f"*server-{as_it_knows_itself}.json") if file.is_file())


def _owned(process: Process, path: Path) -> Path:
    """We are root, and must open nothing on a user's word that is not that user's."""
    if path.stat().st_uid not in process.field("status", "Uid"):
        raise PermissionError
    return path
