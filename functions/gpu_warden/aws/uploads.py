"""Copying a job's results to S3: while it runs, and once it has ended."""

import io
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import IO

from boto3.s3.transfer import TransferConfig, create_transfer_manager
from s3transfer.manager import TransferManager

from gpu_warden.core.parsing import Unreadable

from .clients import FAILURES, Clients
from .results import MODIFIED, PARTIAL, SINGLE_FILE, ResultFile, Sent, Upload, Version, key_of, link_notes, newest_first

AT_ONCE = 10
# On large GPU hosts boto3 would choose its native client, which goes round `_Unchanging.read`.
_READS_IN_PYTHON = TransferConfig(preferred_transfer_client="classic")
PART = 8 * 2**20  # boto3 sends a file in parts from this size on
LARGE = AT_ONCE * PART  # such a file fills the network by itself
SETTLE_SECONDS = 2
RESCAN_SECONDS = 2
NEVER_SETTLES_SECONDS = 10

Send = Callable[[TransferManager, ResultFile], None]


class Uploader:
    """It remembers what it has sent, and sends only what has changed since."""

    def __init__(self, sign_in: Callable[[], Clients], uploads: Sequence[Upload]) -> None:
        self._sign_in = sign_in  # for each round, since a job can outlast its credentials
        self._uploads = list(dict.fromkeys(uploads))
        self._sent: dict[tuple[Upload, str], Version] = {}
        self._written_since: dict[Path, float] = {}
        self.in_a_hurry = False  # then the newest files go first, even past one that is under way

    def note_saved(self, upload: Upload, path: Path) -> None:
        self._sent[upload, key_of(upload, path)] = Version.of(path.stat())

    def send_all(self, killed_at: float | None = None) -> dict[Upload, Sent]:
        """Every file is tried, whatever became of the others. One that a killed job was writing replaces nothing."""
        partial = []

        def send(manager: TransferManager, file: ResultFile) -> None:
            is_partial = killed_at is not None and not (file.was_renamed or _is_settled(file, at=killed_at))
            self._put(manager, file, str(file.path), is_partial=is_partial)
            if is_partial:
                partial.append(file)

        results = self._round(send)
        for upload, sent in results.items():
            sent.partial = [file.path for file in partial if file.upload == upload]
            if not (sent.files or sent.failures):
                sent.failures.append((upload.source, Unreadable("It holds no file.")))
        return results

    def send_finished(self, newer_than: float = -inf) -> dict[Upload, Sent]:
        """While the job runs. A file that is being written must not replace its last whole copy."""
        rescan = _Every(RESCAN_SECONDS)

        def send(manager: TransferManager, file: ResultFile) -> None:
            sent_before = self._sent.get((file.upload, file.key))

            def let_newer_files_pass() -> None:
                if self.in_a_hurry and rescan.is_due():
                    self.send_finished(newer_than=file.version.modified_ns)
                    rescan.begin_again()
                if self._sent.get((file.upload, file.key)) != sent_before:  # a newer one took its name, and has passed
                    raise _StillWritten

            with suppress(_StillWritten, FileNotFoundError):
                if _is_settled(file, at=time.time()):
                    self._written_since.pop(file.path, None)
                    let_newer_files_pass()
                    between_parts = let_newer_files_pass if file.version.size >= PART else lambda: None
                    with _Unchanging(file, before_read=between_parts) as opened:
                        self._put(manager, file, opened, is_partial=False)
                elif self.in_a_hurry and self._is_a_log(file):
                    self._put(manager, file, io.BytesIO(file.path.read_bytes()), is_partial=True)

        return self._round(send, newer_than)

    def _is_a_log(self, file: ResultFile) -> bool:
        """It is small, and is written all the time, so there will be no whole copy to wait for."""
        since = self._written_since.setdefault(file.path, time.monotonic())
        return file.version.size < PART and time.monotonic() - since > NEVER_SETTLES_SECONDS

    def _round(self, send: Send, newer_than: float = -inf) -> dict[Upload, Sent]:
        results = {upload: Sent() for upload in self._uploads}
        files = [one for one in newest_first(self._uploads, results) if one.version.modified_ns > newer_than]
        errors = self._transfer([one for one in files if self._sent.get((one.upload, one.key)) != one.version], send)
        for file in files:
            error = errors.get(file)
            if isinstance(error, Exception):
                results[file.upload].failures.append((file.path, error))
            else:
                results[file.upload].files += 1
        return results

    def _transfer(self, files: Sequence[ResultFile], send: Send) -> dict[ResultFile, BaseException | None]:
        """Large files go one at a time, so that the newest is whole before an older one takes the network."""
        if not files:
            return {}
        try:
            s3 = self._sign_in().s3
        except FAILURES as error:
            return dict.fromkeys(files, error)
        transfers: dict[ResultFile, Future[None]] = {}
        with (
            create_transfer_manager(s3, _READS_IN_PYTHON) as manager,
            ThreadPoolExecutor(AT_ONCE) as pool,
        ):
            for file in files:
                transfers[file] = pool.submit(send, manager, file)
                if file.version.size >= LARGE:
                    wait([transfers[file]])
        return {file: transfer.exception() for file, transfer in transfers.items()}

    def _put(self, manager: TransferManager, file: ResultFile, content: str | IO[bytes], *, is_partial: bool) -> None:
        notes = {MODIFIED: str(file.version.modified_ns), **link_notes(file)}
        if file.path == file.upload.source:
            notes[SINGLE_FILE] = "yes"
        if is_partial:
            notes[PARTIAL] = "yes"
        key = f"{file.key}.{PARTIAL}" if is_partial else file.key
        manager.upload(content, file.upload.bucket, key, {"Metadata": notes}).result()
        self._sent[file.upload, key] = file.version


def _is_settled(file: ResultFile, at: float) -> bool:
    return abs(at - file.version.modified_ns / 1e9) >= SETTLE_SECONDS


class _Every:
    """True for one thread, and then for none until that one begins it again."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.begin_again()

    def begin_again(self) -> None:
        self._due = time.monotonic() + self._seconds

    def is_due(self) -> bool:
        if time.monotonic() < self._due:
            return False
        self._due = inf
        return True


class _StillWritten(Exception):
    pass


class _Unchanging(io.FileIO):
    """Fails its upload if the file changes before all of it has been read."""

    def __init__(self, file: ResultFile, before_read: Callable[[], None]) -> None:
        super().__init__(file.path)
        self._version = file.version
        self._before_read = before_read

    def read(self, size: int | None = -1) -> bytes:
        self._before_read()
        data = super().read(size)
        if Version.of(os.fstat(self.fileno())) != self._version:
            raise _StillWritten
        return data
