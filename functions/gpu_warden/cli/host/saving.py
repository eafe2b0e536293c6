"""Saving a job's folders as one round: while it runs, and once it has ended."""

import io
import os
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from pathlib import Path

from boto3.s3.transfer import TransferConfig, create_transfer_manager
from s3transfer.manager import TransferManager

from gpu_warden.aws.clients import Clients, code_of
from gpu_warden.core.parsing import Unreadable

from ..render.errors import EXPECTED
from .folder import HIDDEN, Failures, File, Upload
from .rounds import MODIFIED, Round, Rounds, Saved, in_parallel, number_of
from .watching import SMALL, Watch

# On large GPU hosts boto3 would choose its native client, which goes round `_Unchanging.read`.
_READS_IN_PYTHON = TransferConfig(preferred_transfer_client="classic")


class Moment(Enum):
    AT_REST = auto()
    WRITING = auto()  # what has come to rest is sent, but it is no whole round
    FAILED = auto()
    SUCCEEDED = auto()


class Saver:
    """Saves the folder or file of one --save."""

    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        self.rounds = Rounds(upload)
        self.watch = Watch(upload.source)
        self.failures: Failures = []  # of the latest round
        self.untidy: Exception | None = None  # why old rounds could not be deleted
        self.last_id = ""
        self.known: dict[File, Saved] = {}  # what S3 has been given, or has given us
        self.began_from: str | None = None  # no failure of this run may cost that round
        self._last_whole = ""  # this run's last round that all folders have
        self.others: list[str] = []  # the addresses of the other folders that hold something, or once did
        self.clashes: set[str] = set()  # the names that another --save has too
        self._is_current = False  # whether S3 was read for this round
        self._is_plain = False  # then a file goes straight to its plain name, if that is free
        self._files: dict[str, Saved] = {}

    def read(self, clients: Clients, *, has_ended: bool) -> None:
        self.failures = list(self.watch.failures)
        self.rounds.s3 = clients.s3
        try:
            self.rounds.read(everything=has_ended or not self._is_current)
            self._is_current = True
        except EXPECTED as error:
            self._is_current = False
            # A role that can only write still saves.
            if code_of(error) != "AccessDenied" or self.began_from is not None:
                self.failures.append((self.upload.source, error))
        if self.began_from is None and self._is_current:
            self.began_from = max(self.rounds.whole, default="")
        saved = (saved for past in self.rounds.by_id.values() for saved in past.files.values() if saved.stored_as)
        self.known = {earlier.file: earlier for earlier in saved} | self.known

    def send(self, number: int, moment: Moment) -> bool:
        """Every file is tried, whatever became of the others. False if one did not get there as it was seen."""
        watch, rounds = self.watch, self.rounds
        has_ended = moment in (Moment.FAILED, Moment.SUCCEEDED)
        self.last_id = rounds.new_id(number)
        newest_first = sorted(watch.files.items(), key=lambda item: -item[1].modified_ns)
        self._files = {
            name: Saved(file, f"{HIDDEN}/{self.last_id}/{name}" if file.has_content else "", name in watch.logs)
            for name, file in newest_first
            if has_ended or name not in watch.moving
        }
        if moment is Moment.SUCCEEDED:
            self._is_plain = self._is_current or self.failures == watch.failures
        else:
            self._is_plain = has_ended and self._is_current and not (rounds.published or rounds.by_id)
        if self._is_plain and self._is_current and self._files and not rounds.whole:
            self._write(is_whole=False)  # or half of these files would pass for a save by an earlier release

        def send(name: str) -> Saved | None:
            new = self._files[name]
            try:
                if name in self.clashes:
                    address = self.upload.address(name)
                    raise Unreadable(f"It would overwrite {address}. Give each --save its own prefix.")
                return self._unless_known(name, new) or self._put(manager, name, new)
            except (_StillWritten, FileNotFoundError):
                return None
            except EXPECTED as error:
                self.failures.append((watch.path(name), error))
                return None

        with create_transfer_manager(rounds.s3, _READS_IN_PYTHON) as manager:
            sent = dict(zip(self._files, in_parallel(send, self._files), strict=True))
        self._files = {name: saved for name, saved in sent.items() if saved}
        # A file that we may not read has never been in a round, and must not keep all others from being in one.
        unreadable = {path for path, error in self.failures if isinstance(error, PermissionError)}
        failed = {path for path, error in self.failures if not isinstance(error, FileNotFoundError)}
        return failed | {watch.path(name) for name in sent.keys() - self._files.keys()} <= unreadable

    def finish(self, *, is_whole: bool, is_success: bool) -> None:
        rounds = self.rounds
        is_emptied = self.others and rounds.whole  # or --resume would bring its old files back
        if not (self.count or is_emptied) or (self._is_plain and not (self._is_current or rounds.stored)):
            return
        last_id = max(rounds.whole if is_whole else rounds.by_id, default="")
        last = rounds.by_id.get(last_id)
        if last and last.files == self._files and last_id >= max(rounds.by_id) and not (self.others or last.others):
            self.last_id = last_id
        else:
            last = self._write(is_whole=is_whole)
        if is_success and is_whole:
            rounds.publish(last)

    def tidy(self, kept: Collection[int], *, is_whole: bool, is_success: bool) -> None:
        """Call it once every folder has the round. `kept` has the numbers of the rounds that any folder keeps."""
        self._last_whole = self.last_id if is_whole else self._last_whole
        pinned = {self.began_from or "", self._last_whole}
        pinned |= {round_id for round_id in self.rounds.whole if number_of(round_id) in kept}
        try:
            if self._is_current and self.last_id in self.rounds.by_id:
                self.rounds.prune(pinned, self._files if is_success and is_whole else {})
        except EXPECTED as error:
            self.untidy = error

    @property
    def whereabouts(self) -> str:
        if self._is_plain:
            return self.upload.address().rstrip("/")
        folder = self.upload.address(f"{HIDDEN}/{self.last_id}/")
        return f"round {number_of(self.last_id)}, which replaces no earlier save. What is new in it is in {folder}"

    @property
    def count(self) -> int:
        return sum(saved.file.has_content for saved in self._files.values())

    def _write(self, *, is_whole: bool) -> Round:
        source = self.upload.source
        folders = {str(parent) for name in self._files for parent in Path(name).parents[:-1]}
        linked = sorted(name for name in folders if (source / name).is_symlink())
        new = Round(self._files, is_whole, source.is_file(), self.others, linked)
        self.rounds.write(self.last_id, new)
        return new

    def _unless_known(self, name: str, new: Saved) -> Saved | None:
        if not new.stored_as:
            return new
        known = self.known.get(new.file)
        return new._replace(stored_as=known.stored_as) if known and self.rounds.key_of(name, known) else None

    def _put(self, manager: TransferManager, name: str, new: Saved) -> Saved:
        rounds, upload = self.rounds, self.upload
        is_plain = self._is_plain and upload.key(name) not in rounds.published
        key = upload.key(name if is_plain else new.stored_as)
        notes = {MODIFIED: str(new.file.modified_ns)}
        path = self.watch.path(name)
        with io.FileIO(path) if new.is_log else _Unchanging(path, new.file) as opened:
            if new.file.size < SMALL:
                rounds.s3.put_object(Bucket=upload.bucket, Key=key, Body=opened.read(), Metadata=notes)
            else:
                manager.upload(opened, upload.bucket, key, {"Metadata": notes}).result()
            new = new._replace(file=new.file._replace(size=opened.tell())) if new.is_log else new
        if not is_plain:
            rounds.stored[key] = self.last_id
        self.known[new.file] = new
        return new


def save(savers: Sequence[Saver], sign_in: Callable[[], Clients], moment: Moment, was_at_rest: bool = False) -> bool:
    """Saves all folders as one round, since a checkpoint may lie in several. Returns whether it is whole."""

    def each(step: Callable[[Saver], object]) -> list[bool]:
        def tried(saver: Saver) -> bool:
            try:
                return step(saver) is not False
            except EXPECTED as error:
                saver.failures.append((saver.upload.source, error))
                return False

        return in_parallel(tried, savers)

    has_ended = moment in (Moment.FAILED, Moment.SUCCEEDED)
    try:
        clients = sign_in()
        clients.s3  # noqa: B018 (made once, before the threads)
    except EXPECTED as error:
        for saver in savers:
            saver.failures = [(saver.upload.source, error)]
        return False
    each(lambda saver: saver.read(clients, has_ended=has_ended))
    _introduce(savers)
    number = 1 + max(saver.rounds.last_number for saver in savers)
    arrived = dict(zip(savers, each(lambda saver: saver.send(number, moment)), strict=True))

    def is_whole(saver: Saver) -> bool:
        if moment is Moment.FAILED:  # it is taken only where there is nothing to go back to
            return was_at_rest and all(arrived.values()) and not any(map(_has_a_save, savers))
        return arrived[saver] if moment is Moment.SUCCEEDED else moment is Moment.AT_REST and all(arrived.values())

    wholes = {saver: is_whole(saver) for saver in savers}
    written = each(lambda saver: saver.finish(is_whole=wholes[saver], is_success=moment is Moment.SUCCEEDED))
    if all(written):
        kept = {number_of(round_id) for saver in savers for round_id in saver.rounds.to_go_back_to}
        each(lambda saver: saver.tidy(kept, is_whole=all(wholes.values()), is_success=moment is Moment.SUCCEEDED))
    for saver in savers if has_ended else ():
        if not (saver.failures or (saver.count and arrived[saver])):
            why = "It is still being written." if saver.count or not arrived[saver] else "It holds no file."
            saver.failures.append((saver.upload.source, Unreadable(why)))
    return all(wholes.values()) and all(written)


def _has_a_save(saver: Saver) -> bool:
    return bool(saver.began_from is None or saver.rounds.whole or saver.rounds.published)


def _introduce(savers: Sequence[Saver]) -> None:
    """Tells each saver the others' addresses, and which of its names clash with theirs."""
    taken: set[str] = set()
    for saver in savers if len(savers) > 1 else ():
        addresses = {saver.upload.address(name): name for name, file in saver.watch.files.items() if file.has_content}
        saver.clashes = {addresses[address] for address in taken & addresses.keys()}
        taken |= addresses.keys()
    filled = [saver for saver in savers if saver.rounds.whole or saver.watch.count]
    for saver in savers:
        saver.others = [other.upload.address() for other in filled if other is not saver]


class _StillWritten(Exception):
    pass


class _Unchanging(io.FileIO):
    """Fails its upload if the file changes before all of it has been read. It may be renamed or deleted meanwhile."""

    def __init__(self, path: Path, seen: File) -> None:
        super().__init__(path)
        self._seen = seen
        self._is_same = File.of(os.fstat(self.fileno())) == seen

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if not self._is_same or File.of(os.fstat(self.fileno())).version != self._seen.version:
            raise _StillWritten
        return data
