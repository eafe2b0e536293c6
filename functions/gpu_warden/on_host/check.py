"""Is anybody using this host? Prints one JSON object, and changes none of its users' files."""

from __future__ import annotations

import argparse
import json
import time
from functools import partial
from threading import Thread
from typing import Any, Callable, Sequence

from .activity.jupyter import JupyterServer, is_a_kernel_computing, jupyter_servers, last_used
from .activity.load import gpu_work, sample_load
from .activity.terminals import keystrokes, logouts, write_warning
from .activity.users import count_connections, editor_saves, inhibitor_locks, live_runs
from .copies.copy_notes import Note, readable_notes
from .copies.local_files import Measured, measure
from .instance_store import find_local_disk
from .sizes import format_bytes
from .system import Process, Unseen, all_processes, printable, seconds_since_boot

CHECK_SECONDS = 22
RECENT_BOOT_SECONDS = 7 * 24 * 3600  # the longest idle window
FUTURE_SECONDS = 60  # a file dated later than this has a wrong time, and would count as input for ever
MOST_REASONS = 3  # Run Command shows only the start of a long answer
_LOCAL_DISK = "local disk"  # what is unknown about it says nothing of whether the host is in use


class Check:
    def __init__(self, processes: Sequence[Process], gpu_percent: float, skip: Sequence[str]) -> None:
        self._processes = processes
        self._gpu_percent = gpu_percent
        self._skip = skip
        self._inputs: list[float] = []
        self._locks: list[str] = []
        self._computing: list[str] = []
        self._connections = [count_connections(processes)]
        self._load: dict[str, float | None] = {}
        self._local = Measured()
        self._local_unknown = f"it could not be measured in {CHECK_SECONDS} seconds"
        self._waiting: list[Note] = []
        self._unseen: list[str] = []

    def run(self) -> dict[str, Any]:
        """The parts run side by side, so that one that hangs, as on a dead network disk, hides no other."""
        parts: dict[str, Callable[[], object]] = {
            "terminals": lambda: self._inputs.extend(keystrokes(self._processes)),
            "logouts": lambda: self._inputs.extend(logouts()),
            "editors": lambda: self._inputs.extend(editor_saves(self._processes)),
            "uptime": self._look_at_boot,
            "inhibitor locks": lambda: self._locks.extend(inhibitor_locks()),
            "jobs": lambda: self._computing.extend(live_runs(self._processes)),
            "GPUs": lambda: self._computing.extend(gpu_work(self._gpu_percent)),
            "Jupyter servers": self._look_at_servers,
            "notebook kernels": self._look_at_kernels,
            _LOCAL_DISK: self._look_at_disk,
        }
        ends = time.monotonic() + CHECK_SECONDS
        threads = {name: Thread(target=self._attempt, args=(name, part), daemon=True) for name, part in parts.items()}
        for thread in threads.values():
            thread.start()
        for name, thread in threads.items():
            thread.join(max(0, ends - time.monotonic()))
            if thread.is_alive() and name != _LOCAL_DISK:
                self._unseen.append(f"{name}: no answer in {CHECK_SECONDS} seconds")
        return self._answer()

    def _answer(self) -> dict[str, Any]:
        now = time.time()
        latest = max((at for at in self._inputs if at < now + FUTURE_SECONDS), default=None)
        computing = _shown(self._computing)
        return {
            "input_seconds_ago": None if latest is None else max(0, int(now - latest)),
            "busy": [*_shown(self._locks), *computing],
            "computing": computing,
            "connections": sum(self._connections),
            **self._load,
            "local_bytes": self._local.bytes,
            "local_cache_bytes": self._local.cache_bytes,
            "local_fingerprint": self._local.fingerprint,
            "local_unknown": printable(self._local_unknown),
            "copies": [
                {"address": note.address, "bytes": note.size, "made": note.saved_ns // 10**9, "boot": note.boot}
                for note in self._waiting[:MOST_REASONS]
            ],
            "unseen": _shown(self._unseen),
        }

    def _attempt(self, name: str, part: Callable[[], object]) -> None:
        try:
            part()
        except Unseen as why:
            self._unseen.append(str(why))
        except Exception as error:
            self._unseen.append(f"{name}: {type(error).__name__}")

    def _look_at_boot(self) -> None:
        """Counts a recent boot as input, since EC2 does not show a reboot."""
        uptime = seconds_since_boot()
        if uptime < RECENT_BOOT_SECONDS:
            self._inputs.append(time.time() - uptime)

    def _look_at_servers(self) -> None:
        for server in jupyter_servers(self._processes):
            self._attempt("a Jupyter server", partial(self._look_at_server, server))

    def _look_at_server(self, server: JupyterServer) -> None:
        for kernel in server.kernels():
            if kernel["execution_state"] == "busy":
                self._computing.append("a Jupyter cell is running")
            else:
                self._inputs.append(last_used(kernel))
            self._connections.append(int(kernel["connections"]))
        self._inputs.extend(server.saves())

    def _look_at_kernels(self) -> None:
        if is_a_kernel_computing(self._processes):
            self._computing.append("a notebook's kernel is computing")

    def _look_at_disk(self) -> None:
        """The sample comes first, or it would take our own reading of the disk for work."""
        self._load = sample_load()
        try:
            notes = readable_notes()
            self._waiting = [note for note in notes if note.waits and note.secret]
            self._local = measure(find_local_disk(), self._skip, notes[0] if notes and notes[0].waits else None)
            self._local_unknown = self._local.error
        except (Unseen, OSError) as why:
            self._local_unknown = str(why)


def _shown(reasons: Sequence[str]) -> list[str]:
    return sorted(set(map(printable, reasons)))[:MOST_REASONS]


def _at_stake(local_bytes: int | None, *, is_copied: bool) -> str:
    if local_bytes == 0:
        return ""
    if is_copied:
        return " Caches on local NVMe will be erased. All else on it has been copied, and comes back at the next start."
    return f" {format_bytes(local_bytes)} on local NVMe will be erased." if local_bytes else " That erases local NVMe."


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--gpu-percent", type=float, required=True)
    parser.add_argument("--deadline", type=int, required=True, help="Unix seconds. 0: warn nobody.")
    parser.add_argument("--copied", type=int, required=True, help="1: its local disk is in S3.")
    parser.add_argument("--skip", action="append", default=[])
    options = parser.parse_args()
    processes = all_processes()
    answer = Check(processes, options.gpu_percent, options.skip).run()
    if time.time() < options.deadline:  # a command can arrive late
        write_warning(processes, options.deadline, _at_stake(answer["local_bytes"], is_copied=options.copied))
    print(json.dumps(answer), flush=True)
