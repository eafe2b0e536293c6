"""Copying a job's results to S3."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from boto3.s3.transfer import TransferConfig, create_transfer_manager

from gpu_warden.core.parsing import Unreadable

from .clients import Clients


class Upload(NamedTuple):
    source: Path
    bucket: str
    prefix: str


@dataclass
class Sent:
    files: int = 0
    failures: list[tuple[Path, Exception]] = field(default_factory=list)


def parse_upload(text: str) -> Upload:
    match = re.fullmatch(r"\s*(.+?)\s*=\s*s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(/.*?)?\s*", text, re.IGNORECASE)
    if not match:
        raise Unreadable(f'--save "{text}" is not DIR=s3://BUCKET/PREFIX.')
    source = Path(os.path.expanduser(match[1])).absolute()  # noqa: PTH111 (pathlib's raises for an unknown user)
    return Upload(source, match[2].lower(), (match[3] or "").strip("/"))


def send(clients: Clients, upload: Upload, taken: set[str]) -> Sent:
    """Every file is tried, whatever became of the others.

    `taken` has the addresses of earlier uploads, and gains these.
    """
    sent = Sent()
    transfers = {}
    with create_transfer_manager(clients.s3, TransferConfig()) as manager:
        for file in _files(upload.source, sent):
            key = _key(upload, file)
            address = f"s3://{upload.bucket}/{key}"
            if address in taken:
                sent.failures.append(
                    (file, Unreadable(f"It would overwrite {address}. Give each --save its own prefix."))
                )
                continue
            taken.add(address)
            transfers[file] = manager.upload(str(file), upload.bucket, key)
        for file, transfer in transfers.items():
            try:
                transfer.result()
                sent.files += 1
            except Exception as error:  # whatever it was, the next file may still be saved
                sent.failures.append((file, error))
    if not (sent.files or sent.failures):
        sent.failures.append((upload.source, Unreadable("It holds no file.")))
    return sent


def _key(upload: Upload, file: Path) -> str:
    name = file.name if file == upload.source else file.relative_to(upload.source)
    return os.fsencode(f"{upload.prefix}/{name}".lstrip("/")).decode(errors="backslashreplace")


def _files(source: Path, sent: Sent) -> Iterator[Path]:
    """Links are followed, since what they point at may be erased too. A link to a parent folder is not."""

    def walk(path: Path, above: list[Path]) -> Iterator[Path]:
        try:
            if path.is_file():
                yield path
            elif path == source or (path.is_dir() and not _leads_up(path, above)):
                for entry in sorted(path.iterdir()):
                    yield from walk(entry, [*above, path.resolve()])
        except OSError as error:
            sent.failures.append((path, error))

    return walk(source, [parent.resolve() for parent in Path(os.path.normpath(source)).parents])


def _leads_up(path: Path, above: list[Path]) -> bool:
    return path.is_symlink() and any(folder.is_relative_to(path.resolve()) for folder in above)
