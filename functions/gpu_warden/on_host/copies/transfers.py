"""Sending a stream to S3 in parts, and fetching it again. Several parts travel at once."""

from __future__ import annotations

import hashlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from email.utils import formatdate
from itertools import accumulate, islice
from typing import IO, Any, Callable, Iterable, Iterator, TypeVar

from ..names import Fault
from ..system import CopyFailed, modified_at
from .copy_notes import PLAIN_COPIES, Note
from .s3 import BLOCK_BYTES, S3Object, S3Refused, sha256_of, xml_value

PARTS_AT_ONCE = 8
SMALLEST_PART = 16 * 2**20
MOST_PARTS = 8000  # of S3's 10,000, since the size is only an estimate
CLOCKS_DIFFER_SECONDS = 120
ONLY_IF_NEW = {"if-none-match": "*"}  # the bucket's policy demands it, so that nobody can replace a copy
REPLACED = "the copy in S3 has been changed since it was made, so it was not unpacked"
_Done = TypeVar("_Done")


class MultipartUpload:
    """Nothing is stored until `complete`."""

    def __init__(self, target: S3Object) -> None:
        self._target = target
        self._which = {"uploadId": xml_value(target.call("POST", {"uploads": ""}).text, "UploadId")}
        self._etags: list[str] = []
        self.parts: list[list[Any]] = []  # the size and the SHA-256 of each

    @property
    def sent_bytes(self) -> int:
        return sum(size for size, _ in self.parts)

    @property
    def etag(self) -> str:
        """What S3 makes of its parts' checksums."""
        checksums = b"".join(bytes.fromhex(etag.strip('"')) for etag in self._etags)
        return f'"{hashlib.md5(checksums).hexdigest()}-{len(self._etags)}"'

    def send(self, stream: IO[bytes], expected_bytes: int) -> None:
        count = max(SMALLEST_PART, expected_bytes // MOST_PARTS) // BLOCK_BYTES
        blocks = iter(lambda: stream.read(BLOCK_BYTES), b"")
        parts = iter(lambda: list(islice(blocks, count)), [])
        for etag, size, digest in _side_by_side(self._put, enumerate(parts, start=1)):
            self._etags.append(etag)
            self.parts.append([size, digest])

    def complete(self) -> None:
        part = "<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>"
        parts = "".join(part.format(number, etag) for number, etag in enumerate(self._etags, start=1))
        body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        refusal = None
        try:
            self._target.call("POST", self._which, [body], ONLY_IF_NEW)
        except S3Refused as error:  # so is the repetition of a call that had worked
            refusal = error
        if not is_stored(self._target, self.etag):
            raise refusal or CopyFailed("S3 does not show the copy as it was sent", Fault.S3)

    def abort(self) -> None:
        with suppress(CopyFailed):  # the bucket removes what is left after a day
            self._target.call("DELETE", self._which)

    def _put(self, number: int, part: list[bytes]) -> tuple[str, int, str]:
        digest = sha256_of(part)
        query = {"partNumber": str(number), **self._which}
        answer = self._target.call("PUT", query, part, {"x-amz-content-sha256": digest})
        return answer.headers["ETag"], sum(map(len, part)), digest


def is_stored(target: S3Object, etag: str) -> bool:
    try:
        return target.call("HEAD").headers["ETag"] == etag
    except S3Refused:
        return False


def download(source: S3Object, note: Note) -> Iterator[bytes]:
    """No byte of a part is given out before the whole part is known to be the one that was sent."""
    parts, conditions = (note.parts, {}) if note.secret else _parts_of_a_plain_copy(source)

    def fetch(end: int, size: int, digest: str) -> list[bytes]:
        blocks = source.call("GET", headers={"range": f"bytes={end - size}-{end - 1}", **conditions}).blocks
        if digest and sha256_of(blocks) != digest:
            raise CopyFailed(REPLACED)
        return blocks

    ends = accumulate(size for size, _ in parts)
    for blocks in _side_by_side(fetch, ((end, *part) for end, part in zip(ends, parts))):
        yield from blocks


def _parts_of_a_plain_copy(source: S3Object) -> tuple[list[list[Any]], dict[str, str]]:
    """It has no checksums. But root listed it just after it was made, so a later date gives a replacement away."""
    listed_at = modified_at(PLAIN_COPIES)
    since = {"if-unmodified-since": formatdate(listed_at + CLOCKS_DIFFER_SECONDS, usegmt=True)} if listed_at else {}
    try:
        stored = source.call("HEAD", headers=since).headers
    except S3Refused as refusal:
        raise CopyFailed(REPLACED) if refusal.status == 412 else refusal from None
    size = int(stored["Content-Length"])
    parts = [[min(SMALLEST_PART, size - start), ""] for start in range(0, size, SMALLEST_PART)]
    return parts, {"if-match": stored["ETag"]}


def _side_by_side(work: Callable[..., _Done], tasks: Iterable[tuple[Any, ...]]) -> Iterator[_Done]:
    """Yields results in order. It runs only a few tasks ahead, which bounds its memory."""
    under_way: deque[Future[_Done]] = deque()
    with ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
        for task in tasks:
            under_way.append(pool.submit(work, *task))
            if len(under_way) > PARTS_AT_ONCE:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
