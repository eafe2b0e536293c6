"""Which of a host's copies hold files that its local disk lacks."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Collection

from ..names import number_of
from .copy_notes import Note, all_notes
from .merging import holds_files


def wanted_notes(booted_at: int = 0, numbers: Collection[str] = ()) -> list[Note]:
    """Those that wait, and those that were back until somebody else's stop erased them again. The newest first.

    Only the stack knows whose stop it was, so it gives the `numbers` of what it wants. By hand, the latest is meant.
    """
    notes = all_notes()
    again = [note for note in notes if number_of(note.address) in numbers] if booted_at else notes[:1]
    lacking = (note for note in notes if note.waits or (note.was_put_back and note in again))
    return [note for note in lacking if not is_on_disk(note, booted_at)]


def is_on_disk(note: Note, booted_at: int) -> bool:
    """`booted_at` is when EC2 last started the host. A host cannot tell that from a reboot, so by hand it is 0."""
    if note.waits and booted_at:
        return note.boot == boot_name(booted_at)
    if not (note.filesystems if note.waits else note.was_put_back and note.done_at >= booted_at):
        return False
    is_same_disk = all(Path(path).exists() for path in note.filesystems)
    return is_same_disk and any(holds_files(Path(mount)) for mount in note.mounts)


def boot_name(at: int) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(at))
