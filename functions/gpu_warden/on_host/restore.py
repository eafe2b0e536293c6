"""Puts back every copy that waits. Prints one JSON object, and exits with 1 if anything is missing."""

from __future__ import annotations

import argparse
import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from .copy_notes import NOTES, Note, all_notes, notes_locked
from .instance_store import find_local_disk
from .login_notice import NOT_BACK, remove_login_notice, set_login_notice
from .merging import holds_files
from .s3 import HostRole, S3Access, S3Object, S3Refused
from .sizes import format_bytes
from .system import CopyFailed, Unseen, all_processes, printable, seconds_since_boot, text_of
from .terminals import write_to_terminals
from .transfers import download
from .unpacking import put_on_disk

MOUNTED_WITHIN_SECONDS = 300  # of the boot
PROGRESS_SECONDS = 5
MOST_LISTED = 12
PROGRESS = NOTES / "progress"


class Restore:
    def __init__(self, access: Callable[[], S3Access], on_progress: Callable[[int], None] = lambda _: None) -> None:
        """`on_progress` hears the percentage."""
        self._access = access
        self._on_progress = on_progress
        self._total_bytes = 0
        self._shown_at = 0.0
        self.fetched_bytes = 0
        self.back: list[Note] = []
        self.missing: list[tuple[Note, str]] = []  # each with its cause
        self.expired: list[Note] = []

    def run(self, only: Sequence[Note] = ()) -> None:
        """Call it with the notes locked. The newest copy comes first, so that its files get their own names."""
        notes = only or _wanted_notes()
        self._total_bytes = sum(note.size for note in notes)
        for note in notes:
            try:
                self._put_back(note)
            except (CopyFailed, Unseen, OSError) as why:
                # Release 0.1.0 had S3 delete its copies. To a host, what is not there is forbidden.
                is_gone = isinstance(why, S3Refused) and why.status in (403, 404) and not note.secret
                if is_gone and self.back:
                    self.expired.append(note)
                else:
                    self.missing.append((note, printable(why)))
        with suppress(FileNotFoundError):
            PROGRESS.unlink()
        if self.missing:
            set_login_notice(f"The last try failed: {self.missing[0][1]}. To try again: sudo gpu-warden restore-local")
        elif not only or all(note.done_at for note in all_notes()):
            remove_login_notice()

    def _put_back(self, note: Note) -> None:
        while not find_local_disk().mounts and seconds_since_boot() < MOUNTED_WITHIN_SECONDS:
            time.sleep(2)
        disk = find_local_disk()
        note.kept_both = []
        put_on_disk(note, self._counted(download(S3Object(self._access(), note.address), note)), disk.mounts)
        note.on_disk_ns = time.time_ns()
        note.filesystems = disk.filesystems
        note.done_at = int(time.time())
        note.store()
        self.back.append(note)

    def _counted(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        self._show_progress()
        for block in blocks:
            self.fetched_bytes += len(block)
            self._show_progress()
            yield block

    def _show_progress(self) -> None:
        percent = min(99, 100 * self.fetched_bytes // max(1, self._total_bytes))
        self._on_progress(percent)
        if time.time() > self._shown_at + PROGRESS_SECONDS:
            self._shown_at = time.time()
            PROGRESS.write_text(str(percent))
            set_login_notice(f"They are being fetched: {percent}% of {format_bytes(self._total_bytes)}.")


def _wanted_notes() -> list[Note]:
    """With none waiting, the latest is put back again if somebody else's stop has erased the disk since."""
    notes = all_notes()
    waiting = [note for note in notes if not note.done_at]
    if waiting or not notes or notes[0].is_given_up:
        return waiting
    is_erased = not all(Path(path).exists() for path in notes[0].filesystems)
    return notes[:1] if is_erased or not any(holds_files(Path(mount)) for mount in notes[0].mounts) else []


def describe_kept_both(notes: Sequence[Note]) -> str:
    names = [name for note in notes for name in note.kept_both]
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"Where a name was taken, both were kept. The saved one is {printable(names[0])}{more}." if names else ""


def _outcome(restore: Restore) -> dict[str, Any]:
    """It covers the whole boot, since another run may have done the work."""
    done = [note for note in all_notes() if note.done_at][:MOST_LISTED]
    booted = time.time() - seconds_since_boot()
    return {
        "done": [{"address": note.address, "bytes": note.size, "at": note.done_at} for note in done],
        "kept_both": describe_kept_both([note for note in done if note.done_at > booted]),
        "fetched_bytes": restore.fetched_bytes,
        "error": restore.missing[0][1] if restore.missing else "",
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--only-progress", type=int, required=True, help="1: say how far another run has come.")
    if parser.parse_args().only_progress:
        print(json.dumps({"percent": int(text_of(PROGRESS) or 0)}))
        return
    restore = Restore(lambda: HostRole().access)
    with notes_locked():
        restore.run()
        print(json.dumps(_outcome(restore)))
    if restore.missing:
        write_to_terminals(all_processes(), [NOT_BACK, f"The last try failed: {restore.missing[0][1]}."])
        sys.exit(1)
    if restore.back:
        lines = ["gpu-warden: the files of this host's local disk are back.", describe_kept_both(restore.back)]
        write_to_terminals(all_processes(), list(filter(None, lines)))
