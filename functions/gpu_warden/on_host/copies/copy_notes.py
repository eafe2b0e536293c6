"""What a host remembers of its copies. It lies on the root volume, which a stop keeps, and only root can read it."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import time
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Iterator

from ..system import ROOT, text_of

NOTES = ROOT / "var/lib/gpu-warden/notes"
PLAIN_COPIES = ROOT / "var/lib/gpu-warden/copies"  # the list that release 0.1.0 kept


@dataclass
class Note:
    """This is stored, so a field is never renamed or removed."""

    address: str
    boot: str  # whose disk it holds. A later copy of the same boot replaces it.
    size: int
    saved_ns: int
    secret: str = ""  # empty: a plain tar file, from release 0.1.0
    parts: list[list[Any]] = field(default_factory=list)  # the size and the SHA-256 of each
    etag: str = ""
    mounts: list[str] = field(default_factory=list)
    filesystems: list[str] = field(default_factory=list)  # that last held these files
    fingerprint: str = ""
    on_disk_ns: int = 0  # a file that has changed since then differs from the copy
    logs: dict[str, list[Any]] = field(default_factory=dict)  # by path, the fields of a `growing_logs.Log`
    done_at: int = 0  # when it was put back, replaced or given up. Until then it waits.
    is_given_up: bool = False
    was_put_back: bool = False  # and no later copy has its files
    kept_both: list[str] = field(default_factory=list)  # the names that its files got where theirs were taken

    @classmethod
    def from_json(cls, text: str) -> Note:
        known = {member.name for member in fields(cls)}
        return cls(**{name: value for name, value in json.loads(text).items() if name in known})

    @property
    def waits(self) -> bool:
        return not (self.done_at or self.is_given_up)

    @property
    def folder(self) -> Path:
        return NOTES / self.address.rpartition("/")[2]

    def as_json(self) -> str:
        return json.dumps(asdict(self))

    def store(self) -> None:
        write_whole(self.folder / "note.json", self.as_json().encode())

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def all_notes() -> list[Note]:
    """Lists the newest first."""
    notes = {note.address: note for note in _plain_copies()}
    for file in NOTES.glob("*/note.json"):
        note = Note.from_json(file.read_text())
        notes[note.address] = note
    return sorted(notes.values(), key=lambda note: -note.saved_ns)


def readable_notes() -> list[Note]:
    """Only root finds any notes."""
    return all_notes() if os.access(NOTES, os.R_OK) else []


def boot_name(at: int) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(at))


@contextmanager
def notes_locked() -> Iterator[None]:
    """A command can be sent twice, and a person can run one beside it."""
    NOTES.parent.mkdir(parents=True, exist_ok=True)
    NOTES.mkdir(mode=0o700, exist_ok=True)
    with (NOTES / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def write_whole(path: Path, content: bytes, mode: int = 0o600) -> None:
    """A stop can come at any moment, and must leave either the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with draft.open("wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def _plain_copies() -> Iterator[Note]:
    """Nothing says which were put back by hand. One most likely was, unless all later ones are far smaller."""
    listed = [(words[0], int(words[1])) for words in map(str.split, text_of(PLAIN_COPIES).splitlines()) if words]
    for number, (address, size) in enumerate(listed):
        is_outgrown = any(2 * later >= size for _, later in listed[number + 1 :])
        yield Note(address=address, boot=Path(address).stem, size=size, saved_ns=number, is_given_up=is_outgrown)
