"""The saves under one prefix in S3. Each is a round: its files, and a manifest that is written after them.

PREFIX/.gpu-warden/000012-3fa9c1.json    the manifest of round 12
PREFIX/.gpu-warden/000012-3fa9c1/NAME    a file that was new in it; later rounds may use it too
PREFIX/NAME                              the same file, moved here by a success
"""

import json
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from boto3.s3.transfer import TransferConfig

from gpu_warden.aws.clients import ODD_REPLY
from gpu_warden.core.chunks import chunks
from gpu_warden.core.parsing import Unreadable

from .folder import HIDDEN, File, Upload
from .watching import MAY_BE_WEIGHTS

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

AT_ONCE = 10
ROUNDS_KEPT = 2
MODIFIED = "modified-ns"  # in each object's metadata
_ONE_CALL_IF_IT_CAN = TransferConfig(multipart_threshold=5 * 10**9, multipart_chunksize=2**28)
Item = TypeVar("Item")
Result = TypeVar("Result")


class Saved(NamedTuple):
    file: File
    stored_as: str = ""  # below the prefix; empty if it has no content
    is_log: bool = False


class Round(NamedTuple):
    files: dict[str, Saved]
    is_whole: bool
    is_single_file: bool = False
    others: Sequence[str] = ()  # the addresses of the other folders that are part of it
    linked: Sequence[str] = ()  # its folders that were links to elsewhere

    @property
    def checkpoint(self) -> set[tuple[str, str]]:
        """Rounds that differ only in their logs count as one, or they would soon push every earlier one out."""
        return {(name, saved.stored_as or saved.file.link) for name, saved in self.files.items() if not saved.is_log}

    @property
    def weights(self) -> set[tuple[str, str]]:
        return {entry for entry in self.checkpoint if MAY_BE_WEIGHTS.search(entry[0])}


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(work, items))


def number_of(round_id: str) -> int:
    return int(round_id.partition("-")[0])


class Rounds:
    s3: "S3Client"  # its user signs in anew for each round, since a job can outlast its credentials

    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        self.by_id: dict[str, Round] = {}
        self.stored: dict[str, str] = {}  # the key of each object in our folder, and the id of its round
        self.published: dict[str, str] = {}  # the other keys, each with its ETag
        self.other_saves: tuple[str, ...] = ()  # the prefixes of those further down
        self._heads: dict[tuple[str, str], Any] = {}
        self._run = secrets.token_hex(3)
        self._earlier: set[str] | None = None

    def read(self, *, everything: bool) -> None:
        """What lies outside our folder can be a lot, and is listed only with `everything`."""
        upload = self.upload
        prefix = upload.key("" if everything else f"{HIDDEN}/")
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=upload.bucket, Prefix=prefix)
        listed = {item["Key"]: item.get("ETag", "") for page in pages for item in page.get("Contents", [])}
        self.stored = {key: round_id for key in listed if (round_id := self._id_in(key))}
        if everything:
            self.published = {key: tag for key, tag in listed.items() if f"/{HIDDEN}/" not in f"/{key}"}
            below = (key for key in listed if f"/{HIDDEN}/" in key.removeprefix(prefix))
            self.other_saves = tuple({key.partition(f"{HIDDEN}/")[0] for key in below})
        ids = sorted(round_id for key, round_id in self.stored.items() if key == self._manifest(round_id))
        self.by_id = {round_id: self.by_id.get(round_id) or self._open(round_id) for round_id in ids}
        if self._earlier is None:  # a file may bear the id of a round that is gone
            named = {upload.key(saved.stored_as) for it in self.by_id.values() for saved in it.files.values()}
            self._earlier = {*self.stored.values(), *map(self._id_in, named)}

    @property
    def last_number(self) -> int:
        return max(map(number_of, self.stored.values()), default=0)

    @property
    def whole(self) -> list[str]:
        """Lists the ids of the whole rounds, the oldest first."""
        return sorted(round_id for round_id, past in self.by_id.items() if past.is_whole)

    @property
    def checkpoints(self) -> list[str]:
        """Lists the id of each checkpoint's last whole round."""
        return self._last_of_each(lambda past: past.checkpoint)

    @property
    def to_go_back_to(self) -> set[str]:
        """The last checkpoints, and the last weights too, which samples or a status file must not push out."""
        by_weights = self._last_of_each(lambda past: past.weights)
        return {*self.checkpoints[-ROUNDS_KEPT:], *by_weights[-ROUNDS_KEPT:]}

    @property
    def of_other_runs(self) -> set[str]:
        """The ids of the rounds that others have begun while this run went on."""
        not_ours = {round_id for round_id in self.stored.values() if not round_id.endswith(self._run)}
        return not_ours - (self._earlier or set())

    def new_id(self, number: int) -> str:
        return f"{number:06}-{self._run}"

    def head(self, key: str) -> tuple[File, dict[str, str]]:
        """Returns a published object's file and its metadata."""
        if (which := (key, self.published[key])) not in self._heads:
            self._heads[which] = self.s3.head_object(Bucket=self.upload.bucket, Key=key)
        head = self._heads[which]
        noted = head["Metadata"].get(MODIFIED, "")
        modified_ns = int(noted) if noted.isdigit() else int(head["LastModified"].timestamp()) * 10**9
        return File(0o100666, head["ContentLength"], modified_ns), head["Metadata"]

    def key_of(self, name: str, saved: Saved) -> str:
        """Returns the key that has the file's content now, or "" if that has been deleted or overwritten."""
        if (key := self.upload.key(saved.stored_as)) in self.stored:
            return key
        key = self.upload.key(name)
        return key if key in self.published and self.head(key)[0].version == saved.file.version else ""

    def write(self, round_id: str, new: Round) -> None:
        files = {name: {**saved._asdict(), "file": saved.file._asdict()} for name, saved in new.files.items()}
        body = json.dumps({"format": 1, **new._asdict(), "files": files})
        self.s3.put_object(Bucket=self.upload.bucket, Key=self._manifest(round_id), Body=body.encode())
        self.by_id[round_id] = new
        self.stored[self._manifest(round_id)] = round_id

    def copy(self, key: str, source: str, file: File) -> None:
        bucket = self.upload.bucket
        notes = {"Metadata": {MODIFIED: str(file.modified_ns)}, "MetadataDirective": "REPLACE"}
        self.s3.copy({"Bucket": bucket, "Key": source}, bucket, key, notes, Config=_ONE_CALL_IF_IT_CAN)

    def publish(self, last: Round) -> None:
        """Puts each file under its plain name, once what an earlier round needs from there has been moved away."""
        key = self.upload.key
        contents = {name: saved for name, saved in last.files.items() if saved.stored_as}
        names = {name: name for name in contents}
        for link, target in ((name, saved.file.link) for name, saved in last.files.items() if saved.file.link):
            below = (name for name in contents if f"{name}/".startswith(f"{target}/"))
            names |= {link + name.removeprefix(target): name for name in below}  # S3 has no links, so it gets copies
        copies = {
            key(plain): (self.key_of(name, contents[name]) or key(name), contents[name].file)
            for plain, name in names.items()
            if self.key_of(plain, contents[name]) != key(plain) and (plain != name or self.key_of(name, contents[name]))
        }
        rescues = {
            key(saved.stored_as): (key(name), saved.file)
            for earlier in self.by_id.values()
            for name, saved in earlier.files.items()
            if key(name) in copies and saved.stored_as and self.key_of(name, saved) == key(name)
        }
        for batch in (rescues, copies):
            in_parallel(lambda item: self.copy(item[0], *item[1]), batch.items())
        self.stored |= {rescued: self._id_in(rescued) for rescued in rescues}

    def prune(self, pinned: Collection[str], published: Mapping[str, Saved]) -> None:
        """`published` files need no second copy. What another run is saving meanwhile is left alone."""
        checkpoints = self.checkpoints
        oldest = checkpoints[-ROUNDS_KEPT] if len(checkpoints) >= ROUNDS_KEPT else ""
        ids = set(self.stored.values())
        own = sorted(round_id for round_id in ids if round_id.endswith(self._run))
        kept = {*pinned, *checkpoints[-ROUNDS_KEPT:], *self.whole[-ROUNDS_KEPT:], *own[-1:], *self.of_other_runs}
        kept |= {round_id for round_id in ids.difference(own, self.whole) if round_id > oldest}  # what failed runs left
        if self.of_other_runs:
            kept |= {*ids.difference(own), *[round_id for round_id in checkpoints if round_id in own][-ROUNDS_KEPT:]}
        moved = {(name, saved.stored_as) for name, saved in published.items()}
        needed = set(map(self._manifest, kept)) | {
            self.upload.key(saved.stored_as)
            for round_id in kept & self.by_id.keys()
            for name, saved in self.by_id[round_id].files.items()
            if (name, saved.stored_as) not in moved
        }
        unfinished = kept - self.by_id.keys()
        doomed = [key for key, round_id in self.stored.items() if key not in needed and round_id not in unfinished]
        doomed.sort(key=lambda key: key != self._manifest(self.stored[key]))  # so that no manifest outlives its files
        for batch in chunks(doomed, size=1000):
            objects: Any = [{"Key": key} for key in batch]
            answer = self.s3.delete_objects(Bucket=self.upload.bucket, Delete={"Objects": objects, "Quiet": True})
            for error in answer.get("Errors", []):
                raise Unreadable(f"AWS refused DeleteObject: {error.get('Code')}.")
        self.by_id = {round_id: past for round_id, past in self.by_id.items() if round_id in kept}
        self.stored = {key: self.stored[key] for key in self.stored.keys() - set(doomed)}

    def _last_of_each(self, content: Callable[[Round], object]) -> list[str]:
        return [list(ids)[-1] for _, ids in groupby(self.whole, key=lambda round_id: content(self.by_id[round_id]))]

    def _id_in(self, key: str) -> str:
        found = re.match(rf"{re.escape(self.upload.key(HIDDEN))}/(\d+-\w+)", key)
        return found[1] if found else ""

    def _manifest(self, round_id: str) -> str:
        return self.upload.key(f"{HIDDEN}/{round_id}.json")

    def _open(self, round_id: str) -> Round:
        key = self._manifest(round_id)
        body = self.s3.get_object(Bucket=self.upload.bucket, Key=key)["Body"].read()
        try:
            found = json.loads(body)
            files = {name: Saved(**saved | {"file": File(**saved["file"])}) for name, saved in found["files"].items()}
            others, linked = found.get("others", ()), found.get("linked", ())
            return Round(files, found["is_whole"], found["is_single_file"], others, linked)
        except ODD_REPLY:
            raise Unreadable(f"s3://{self.upload.bucket}/{key} is damaged, or from a later release.") from None
