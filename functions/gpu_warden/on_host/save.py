"""Copies the files on instance store to S3. Prints one JSON object."""

from __future__ import annotations

import argparse
import json
import os
import secrets
import time
from collections import deque
from threading import Thread
from typing import Any, Sequence

from .copies.archive import packed
from .copies.copy_notes import Note, all_notes, boot_name, notes_locked
from .copies.growing_logs import possible_logs
from .copies.local_files import Inventory, Walk
from .copies.login_notice import announce_after_the_stop
from .copies.s3 import HostRole, S3Object
from .copies.transfers import ONLY_IF_NEW, MultipartUpload, is_stored
from .instance_store import find_local_disk
from .names import COPY_ENDING, COPY_KEY_ALIAS, NOTE_ENDING, Fault
from .system import ROOT, CopyFailed, Unseen, failure_of, text_of

HEADER_BYTES = 3072  # for each file in a tar
MEAN_OF_MINUTES = 5  # of other work
_FOR_ADMINISTRATORS = {
    "x-amz-server-side-encryption": "aws:kms",
    "x-amz-server-side-encryption-aws-kms-key-id": COPY_KEY_ALIAS,
}


class Save:
    def __init__(self, bucket: str, boot: str, skip: Sequence[str]) -> None:
        self._bucket = bucket
        self._boot = boot
        self._skip = skip
        self.sent_bytes = 0

    def run(self) -> Note:
        role = HostRole()
        disk = find_local_disk()
        walk = Walk(disk, self._skip)
        earlier = all_notes()
        is_unchanged = earlier and _holds_the_disk(earlier[0], walk, role)
        note = earlier[0] if is_unchanged else self._copy(walk, role, disk.mounts)
        note.boot = self._boot
        note.filesystems = disk.filesystems
        note.done_at = 0
        note.is_given_up = False
        note.was_put_back = False
        note.kept_both = []
        note.store()
        others = [other for other in earlier if other is not note]
        for replaced in filter(self._was_on_this_disk, others):
            replaced.done_at = replaced.done_at or int(time.time())
            replaced.was_put_back = False
            replaced.store()
        is_another_missing = any(other.waits and other.secret and role.arn in other.address for other in others)
        announce_after_the_stop(() if is_another_missing else disk.filesystems)
        return note

    def _was_on_this_disk(self, note: Note) -> bool:
        return note.boot == self._boot if note.waits else note.was_put_back and boot_name(note.done_at) >= self._boot

    def _copy(self, walk: Walk, role: HostRole, mounts: list[str]) -> Note:
        began_ns = time.time_ns()
        files = list(walk.files())
        note = Note(
            address=f"s3://{self._bucket}/{role.arn}/{self._boot}-{secrets.token_hex(4)}{COPY_ENDING}",
            boot=self._boot,
            size=0,
            saved_ns=max([began_ns, *(other.saved_ns + 1 for other in all_notes())]),  # a clock can go back
            secret=secrets.token_hex(32),
            mounts=mounts,
            on_disk_ns=began_ns,
            logs=possible_logs(files),
        )
        before = Inventory(files)
        note.size = before.bytes
        note.fingerprint = before.fingerprint_of_contents
        upload = MultipartUpload(S3Object(role.access, note.address))
        try:
            with packed((path for path, _ in files), note.secret) as stream:
                upload.send(stream, expected_bytes=before.bytes + len(files) * HEADER_BYTES)
                _check_unchanged(walk, note)
            note.parts = upload.parts
            note.etag = upload.etag
            spare = S3Object(role.access, note.address + NOTE_ENDING)  # in case the root volume is lost
            spare.call("PUT", body=[note.as_json().encode()], headers={**ONLY_IF_NEW, **_FOR_ADMINISTRATORS})
            upload.complete()
        except Exception:
            upload.abort()
            note.remove()
            raise
        finally:
            self.sent_bytes = upload.sent_bytes
        return note


def _holds_the_disk(note: Note, walk: Walk, role: HostRole) -> bool:
    is_same = note.secret and Inventory(walk.files(), note).fingerprint == note.fingerprint
    return bool(is_same) and is_stored(S3Object(role.access, note.address), note.etag)


def _check_unchanged(walk: Walk, note: Note) -> None:
    after = Inventory(walk.files(), note)
    if after.fingerprint != note.fingerprint:
        changed_ns, path = after.last_changed
        which = f", most recently {path}" if changed_ns > note.on_disk_ns else ""
        raise CopyFailed(f"its files changed while they were copied{which}", Fault.FILES_CHANGED)


def _remove_old_notes(keep_seconds: int) -> None:
    """A plain copy's note stays, since it is all that says that the copy is done with.

    So does that of a copy whose files no later one has, which the stack may yet want again.
    """
    for note in all_notes()[1:]:
        if note.secret and not note.was_put_back and note.done_at and note.done_at + keep_seconds < time.time():
            note.remove()


class OtherWork:
    """Watches for CPU work that is not ours, which the host's metrics cannot show while we upload.

    We run with a low priority, which Linux counts apart. So the `user` time of /proc/stat is all other people's.
    """

    def __init__(self, cores: float) -> None:
        self._cores = cores
        self._samples: deque[float] = deque(maxlen=MEAN_OF_MINUTES + 1)
        self.last_seen: int | None = None
        os.nice(10)
        self.sample()
        Thread(target=self._keep_sampling, daemon=True).start()

    def sample(self) -> None:
        user_ticks = text_of(ROOT / "proc/stat").split()[1]
        self._samples.append(int(user_ticks) / os.sysconf("SC_CLK_TCK"))
        if self._samples[-1] - self._samples[0] >= self._cores * MEAN_OF_MINUTES * 60:
            self.last_seen = int(time.time())

    def _keep_sampling(self) -> None:
        while True:
            time.sleep(60)
            self.sample()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--bucket", required=True)
    parser.add_argument("--name", required=True, help="Of this boot.")
    parser.add_argument("--keep-seconds", type=int, required=True)
    parser.add_argument("--cpu-percent", type=int, required=True, help="Of one core. Others' use from here on is work.")
    parser.add_argument("--skip", action="append", default=[])
    options = parser.parse_args()
    other_work = OtherWork(cores=options.cpu_percent / 100)
    save = Save(options.bucket, options.name, options.skip)
    try:
        with notes_locked():
            note = save.run()
            _remove_old_notes(options.keep_seconds)
        answer: dict[str, Any] = {"address": note.address, "bytes": note.size, "fingerprint": note.fingerprint}
    except (CopyFailed, Unseen, OSError) as why:
        failure = failure_of(why)
        answer = {"error": failure.message, "error_code": failure.code}
    other_work.sample()
    ending = {"sent_bytes": save.sent_bytes, "ended": int(time.time()), "others_worked_at": other_work.last_seen}
    print(json.dumps({**answer, **ending}))
