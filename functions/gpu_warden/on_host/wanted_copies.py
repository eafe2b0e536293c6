"""Which of a host's copies hold files that its local disk lacks."""

from __future__ import annotations

import time
from pathlib import Path

from .copy_notes import Note, all_notes
from .merging import holds_files


def wanted_notes(booted_at: int) -> list[Note]:
    """Those that wait, and those that were back until somebody else's stop erased them again. The newest first."""
    notes = (note for note in all_notes() if note.waits or note.was_put_back)
    return [note for note in notes if not is_on_disk(note, booted_at)]


def is_on_disk(note: Note, booted_at: int) -> bool:
    """`booted_at` is when EC2 last started the host. A host cannot tell that from a reboot, so by hand it is 0."""
    if note.waits and booted_at:
        return note.boot == time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(booted_at))
    if not (note.filesystems if note.waits else note.was_put_back and note.done_at >= booted_at):
        return False
    is_same_disk = all(Path(path).exists() for path in note.filesystems)
    return is_same_disk and any(holds_files(Path(mount)) for mount in note.mounts)
