"""The files on instance store: how much they hold, and whether they still are what a copy has."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple, Sequence

from ..instance_store import LocalDisk
from .copy_notes import Note
from .growing_logs import GrowingLogs

WALK_SECONDS = 16
CACHE_TAG = "CACHEDIR.TAG"  # among the names to skip, it stands for every folder that holds one
_CACHE_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"


class Measured(NamedTuple):
    bytes: int | None = None
    cache_bytes: int = 0  # of those
    fingerprint: str | None = None  # of what a save would copy, if there was time to see every file
    error: str = ""  # why its files could not be listed, unless time ran out


class Inventory:
    """Sums up the files that it is shown, in any order. Its fingerprint equals the note's while they are as copied."""

    def __init__(self, entries: Iterable[tuple[str, os.stat_result]], note: Note | None = None) -> None:
        self.bytes = 0
        self.last_changed = (0, "")
        self._sum = 0
        self._linked: set[tuple[int, int]] = set()
        self._on_disk_ns = note.on_disk_ns if note else 0
        self._logs = GrowingLogs(note) if note else None
        for path, found in entries:
            if stat.S_ISDIR(found.st_mode):  # its times also move for a cache inside it
                self._add(path, found, _attributes_of(path))
            else:
                self._add_file(path, found)

    @property
    def fingerprint_of_contents(self) -> str:
        """Leaves out times of change, so it is the same after a restore."""
        return f"{self._sum % 2**128:032x}"

    @property
    def fingerprint(self) -> str:
        """Only a file's time of change shows new attributes, or a rewrite that kept its size and date."""
        changed_ns = self.last_changed[0]
        return self.fingerprint_of_contents + (f"{changed_ns:x}" if changed_ns > self._on_disk_ns else "")

    def _add_file(self, path: str, found: os.stat_result) -> None:
        log = self._logs.keep_addition(path, found) if self._logs else None
        self._add(path, found, (log.size, log.modified_ns) if log else (found.st_size, found.st_mtime_ns))
        if not log and found.st_ctime_ns > self.last_changed[0]:
            self.last_changed = (found.st_ctime_ns, path)
        if (found.st_dev, found.st_ino) not in self._linked:
            self.bytes += max(1, min(found.st_size, found.st_blocks * 512))  # an empty file is data, a hole is not
        if found.st_nlink > 1:
            self._linked.add((found.st_dev, found.st_ino))

    def _add(self, path: str, found: os.stat_result, details: object) -> None:
        identity = ascii((path, found.st_mode, found.st_uid, found.st_gid, details)).encode()
        self._sum += int.from_bytes(hashlib.sha256(identity).digest(), "big")


class Walk:
    """Each folder comes before what it holds. Links are not followed, and sockets, which hold nothing, are left out."""

    def __init__(self, disk: LocalDisk, skip: Sequence[str], seconds: float = float("inf")) -> None:
        self._disk = disk
        self._skips_tagged = CACHE_TAG in skip
        patterns = [name for name in skip if name != CACHE_TAG]
        self._cache_name = _any_of(pattern.rpartition("/")[2] for pattern in patterns)
        self._cache_path = _any_of(f"/{pattern}" for pattern in patterns)
        self._ends = time.monotonic() + seconds
        self._caches: list[str] = []

    def files(self) -> Iterator[tuple[str, os.stat_result]]:
        self._caches = []
        return self._under(self._disk.mounts, skipping=True)

    def caches(self) -> Iterator[tuple[str, os.stat_result]]:
        """Lists what `files` has left out."""
        return self._under(self._caches, skipping=False)

    def _under(self, tops: Sequence[str], *, skipping: bool) -> Iterator[tuple[str, os.stat_result]]:
        waiting = list(reversed(tops))
        while waiting:
            if time.monotonic() > self._ends:
                raise TimeoutError
            path = waiting.pop()
            with suppress(FileNotFoundError):
                found = os.lstat(path)
                entries = list(os.scandir(path)) if stat.S_ISDIR(found.st_mode) else []
                if skipping and entries and self._is_tagged_cache(path, entries):
                    self._caches.append(path)
                    continue
                if not stat.S_ISSOCK(found.st_mode):
                    yield path, found
                for entry in entries:
                    if entry.path not in self._disk.not_data:
                        is_cache = self._cache_name.match(entry.name) and self._cache_path.search(entry.path)
                        (self._caches if skipping and is_cache else waiting).append(entry.path)

    def _is_tagged_cache(self, folder: str, entries: Sequence[os.DirEntry[str]]) -> bool:
        """uv and virtualenv tag environments too, but nothing may record what was installed in one."""
        if not self._skips_tagged or folder in self._disk.mounts:
            return False
        names = {entry.name for entry in entries if entry.is_file(follow_symlinks=False)}
        if CACHE_TAG not in names or "pyvenv.cfg" in names:
            return False
        with Path(folder, CACHE_TAG).open("rb") as tag:
            return tag.read(len(_CACHE_SIGNATURE)) == _CACHE_SIGNATURE


def measure(disk: LocalDisk, skip: Sequence[str], note: Note | None) -> Measured:
    """The filesystem's own count is only the fallback, since an empty XFS reports gigabytes."""
    walk = Walk(disk, skip, seconds=WALK_SECONDS)
    files = None
    try:
        files = Inventory(walk.files(), note)
        cache_bytes = Inventory(walk.caches()).bytes
    except OSError as error:
        used = sum(shutil.disk_usage(mount).used for mount in disk.mounts)
        if not files:
            return Measured(bytes=used, error="" if isinstance(error, TimeoutError) else str(error))
        cache_bytes = max(0, used - files.bytes)
    return Measured(bytes=files.bytes + cache_bytes, cache_bytes=cache_bytes, fingerprint=files.fingerprint)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    choices = [re.escape(pattern).replace(r"\*", "[^/]*") for pattern in patterns] or ["(?!)"]
    return re.compile("(?:" + "|".join(choices) + r")\Z")


def _attributes_of(folder: str) -> list[tuple[str, bytes]]:
    """Returns the folder's extended attributes, which include its ACLs."""
    with suppress(OSError):
        return [(name, os.getxattr(folder, name)) for name in sorted(os.listxattr(folder))]
    return []
