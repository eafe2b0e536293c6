"""Files that go on growing after their copy was begun, as logs do.

They would make every copy out of date at once. So what was added is kept on the root volume, and joined on again.
"""

from __future__ import annotations

import hashlib
import os
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Iterable, NamedTuple

from .copy_notes import Note, write_whole

MOST_LOGS = 200
LOGS_BYTES = 10**9  # of all together, since each check reads those that have grown
ADDED_BYTES = 64 * 10**6  # of all together. Beyond that, the disk needs a new copy.
WRITTEN_WITHIN_SECONDS = 24 * 3600


class Log(NamedTuple):
    """A growing file, as it was copied."""

    size: int
    modified_ns: int
    owner: int
    digest: str


def possible_logs(files: Iterable[tuple[str, os.stat_result]]) -> dict[str, list[Any]]:
    """Picks the files that were written last, whatever their names."""
    since = time.time() - WRITTEN_WITHIN_SECONDS
    recent = [(path, found) for path, found in files if stat.S_ISREG(found.st_mode) and found.st_mtime > since]
    logs = {}
    room = LOGS_BYTES
    for path, found in sorted(recent, key=lambda entry: -entry[1].st_mtime_ns)[:MOST_LOGS]:
        if found.st_size <= room:
            room -= found.st_size
            with suppress(OSError), _open_log(path) as file:
                logs[path] = list(Log(found.st_size, found.st_mtime_ns, found.st_uid, _digest_of(file, found.st_size)))
    return logs


class GrowingLogs:
    def __init__(self, note: Note) -> None:
        self._note = note
        self._room = ADDED_BYTES

    def keep_addition(self, path: str, found: os.stat_result) -> Log | None:
        """Returns the file as it was copied, if it has only grown since and its addition is now safe."""
        if path not in self._note.logs:
            return None
        log = Log(*self._note.logs[path])
        if not 0 < found.st_size - log.size <= self._room:
            return None
        with suppress(OSError), _open_log(path) as file:
            if os.fstat(file.fileno()).st_uid == log.owner and _digest_of(file, log.size) == log.digest:
                added = file.read(found.st_size - log.size)
                write_whole(self._addition(path), added)
                os.utime(self._addition(path), ns=(found.st_atime_ns, found.st_mtime_ns))
                self._room -= len(added)
                return log
        return None

    def join_addition(self, path: str, unpacked: Path) -> None:
        addition = self._addition(path)
        if addition.exists():
            with open(unpacked, "r+b", opener=_without_following) as file:
                file.seek(Log(*self._note.logs[path]).size)
                file.write(addition.read_bytes())
            os.utime(unpacked, ns=(addition.stat().st_mtime_ns,) * 2)

    def _addition(self, path: str) -> Path:
        return self._note.folder / hashlib.sha256(os.fsencode(path)).hexdigest()


def _open_log(path: str) -> IO[bytes]:
    return open(path, "rb", opener=_without_following)


def _without_following(path: str, flags: int) -> int:
    """Its owner may have put a link or a pipe in its place."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _digest_of(file: IO[bytes], size: int) -> str:
    digest = hashlib.sha256()
    for start in range(0, size, 2**20):
        digest.update(file.read(min(2**20, size - start)) or b"")
    return digest.hexdigest()
