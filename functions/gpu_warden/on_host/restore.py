"""Puts back every copy that waits. Prints one JSON object, and exits with 1 if anything is missing."""

from __future__ import annotations

import argparse
import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Collection, Iterator, Sequence

from .activity.terminals import write_to_terminals
from .copies.copy_notes import NOTES, Note, all_notes, boot_name, notes_locked
from .copies.login_notice import NOT_BACK, announce_after_the_stop, remove_login_notice, set_login_notice
from .copies.merging import holds_files, store_mark_in
from .copies.s3 import HostRole, S3Access, S3Object, S3Refused
from .copies.transfers import download
from .copies.unpacking import put_on_disk
from .instance_store import find_local_disk
from .metadata import read_metadata
from .names import BY_HAND, Failure, number_of
from .sizes import format_bytes
from .system import CopyFailed, Unseen, all_processes, failure_of, printable, seconds_since_boot, text_of

MOUNTED_WITHIN_SECONDS = 300  # of the boot
PROGRESS_SECONDS = 5
MOST_LISTED = 12
PROGRESS = NOTES / "progress"


class Restore:
    def __init__(
        self, access: Callable[[], S3Access], booted_at: int = 0, on_progress: Callable[[int], None] = lambda _: None
    ) -> None:
        """`on_progress` hears the percentage."""
        self._access = access
        self._booted_at = booted_at
        self._on_progress = on_progress
        self._total_bytes = 0
        self._shown_at = 0.0
        self.fetched_bytes = 0
        self.back: list[Note] = []
        self.missing: list[tuple[Note, Failure]] = []
        self.gone: list[Note] = []

    def run(self, only: Sequence[Note] = (), numbers: Collection[str] = ()) -> None:
        """Call it with the notes locked. The newest copy comes first, so that its files get their own names."""
        wanted = wanted_notes(self._booted_at, numbers)
        self._total_bytes = sum(note.size for note in only or wanted)
        for note in only or wanted:
            try:
                self._put_back(note)
            except (CopyFailed, Unseen, OSError) as why:
                if not only and self._can_be_done_without(note, why, numbers):
                    self.gone.append(note)
                else:
                    self.missing.append((note, failure_of(why)))
        with suppress(FileNotFoundError):
            PROGRESS.unlink()
        settled = {note.address for note in (*self.back, *self.gone)}
        is_missing = any(note.address not in settled for note in wanted)
        tell_logins(self._booted_at, is_missing=is_missing, failure=self.failure.message)

    @property
    def failure(self) -> Failure:
        """That of the newest copy which is not back. It is empty if all are."""
        return self.missing[0][1] if self.missing else Failure("", "")

    def _can_be_done_without(self, note: Note, why: Exception, numbers: Collection[str]) -> bool:
        """To a host, what is not there is forbidden. So a copy that no longer waits may simply have expired.

        Once later files are on the disk, so may one that is of release 0.1.0, came with another host's image, or that
        the stack does not name. It is still asked for each time.
        """
        if not (isinstance(why, S3Refused) and why.status in (403, 404)):
            return False
        if not note.waits:
            return True
        is_unnamed = self._booted_at and number_of(note.address) not in numbers
        may_be_gone = is_unnamed or not note.secret or read_metadata("meta-data/instance-id") not in note.address
        later = (other for other in all_notes() if other.saved_ns > note.saved_ns)
        return bool(may_be_gone and (self.back or any(is_on_disk(other, self._booted_at) for other in later)))

    def _put_back(self, note: Note) -> None:
        if self._booted_at and note.done_at:  # the stack wants it again, so it waits, whoever tries next
            note.done_at = 0
            note.store()
        while not find_local_disk().mounts and seconds_since_boot() < MOUNTED_WITHIN_SECONDS:
            time.sleep(2)
        disk = find_local_disk()
        note.kept_both = []
        put_on_disk(note, self._counted(download(S3Object(self._access(), note.address), note)), disk.mounts)
        note.on_disk_ns = time.time_ns()
        note.mounts = note.mounts or disk.mounts
        note.filesystems = disk.filesystems
        note.done_at = int(time.time())
        note.is_given_up = False
        note.was_put_back = True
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


def wanted_notes(booted_at: int = 0, numbers: Collection[str] = ()) -> list[Note]:
    """Lists the copies that wait, and those that were back until somebody else's stop erased them. Newest first.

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


def tell_logins(booted_at: int, *, is_missing: bool, failure: str = "") -> None:
    on_disk = [note for note in all_notes() if note.waits and is_on_disk(note, booted_at)]
    if is_missing:
        set_login_notice((f"The last try failed: {failure}. " if failure else "") + f"To fetch them: {BY_HAND}")
    elif on_disk:
        announce_after_the_stop(on_disk[0].filesystems)
    else:
        remove_login_notice()


def describe_kept_both(notes: Sequence[Note]) -> str:
    names = [name for note in notes for name in note.kept_both]
    if not names:
        return ""
    stores = [name for name in names if store_mark_in(Path(name))]
    first = printable((stores or names)[0], longest=150)
    more = f" and {len(names) - 1:,} more named *.saved-*" if len(names) > 1 else ""
    swap = " To use its store, stop the program and swap the two. It may hold other files too." if stores else ""
    return f"Where a name was taken, both were kept: {first}{more}.{swap} Look inside before you delete any."


def _outcome(restore: Restore, numbers: Collection[str]) -> dict[str, Any]:
    """It covers the whole boot, since another run may have done the work."""
    absent = {note.address for note in (*restore.gone, *(note for note, _ in restore.missing))}
    done = [note for note in all_notes() if note.done_at and note.address not in absent]
    done = sorted(done, key=lambda note: (number_of(note.address) not in numbers, -note.done_at))[:MOST_LISTED]
    booted = time.time() - seconds_since_boot()
    return {
        "done": [{"address": note.address, "bytes": note.size, "at": note.done_at} for note in done],
        "given_up": [note.address for note in done if note.is_given_up],
        "kept_both": describe_kept_both([note for note in done if note.done_at > booted]),
        "fetched_bytes": restore.fetched_bytes,
        "error": restore.failure.message,
        "error_code": restore.failure.code,
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--only-progress", type=int, required=True, help="1: say how far another run has come.")
    parser.add_argument("--booted-at", type=int, required=True, help="Unix seconds. 0: unknown.")
    parser.add_argument("--wanted", required=True, help="The numbers of the copies that the stack waits for.")
    options = parser.parse_args()
    if options.only_progress:
        print(json.dumps({"percent": int(text_of(PROGRESS) or 0)}))
        return
    restore = Restore(lambda: HostRole().access, options.booted_at)
    numbers = options.wanted.split(",")
    with notes_locked():
        restore.run(numbers=numbers)
        print(json.dumps(_outcome(restore, numbers)))
    if restore.missing:
        write_to_terminals(all_processes(), [NOT_BACK, f"The last try failed: {restore.failure.message}."])
        sys.exit(1)
    if restore.back:
        lines = ["gpu-warden: the files of this host's local disk are back.", describe_kept_both(restore.back)]
        write_to_terminals(all_processes(), list(filter(None, lines)))
