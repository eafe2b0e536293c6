"""Copying a job's results to S3."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from boto3.s3.transfer import TransferConfig, create_transfer_manager

from gpu_warden.core.parsing import Unreadable

from .clients import Clients


class Upload(NamedTuple):
    source: Path
    bucket: str
    prefix: str


def parse_upload(text: str) -> Upload:
    match = re.fullmatch(r"\s*(.+?)\s*=\s*s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(/.*?)?\s*", text, re.IGNORECASE)
    if not match:
        raise Unreadable(f'--save "{text}" is not DIR=s3://BUCKET/PREFIX.')
    source = Path(os.path.expanduser(match[1])).absolute()  # noqa: PTH111 (pathlib's raises for an unknown user)
    return Upload(source, match[2].lower(), (match[3] or "").strip("/"))


def send(clients: Clients, upload: Upload, taken: set[str]) -> int:
    """Returns how many files there were, or raises. `taken` has the addresses of earlier uploads, and gains these."""
    keys = _keys(upload)
    addresses = {f"s3://{upload.bucket}/{key}" for key in keys.values()}
    if not keys:
        raise Unreadable("It holds no file.")
    if shared := addresses & taken:
        raise Unreadable(f"It would overwrite {min(shared)}. Give each --save its own prefix.")
    taken |= addresses
    with create_transfer_manager(clients.s3, TransferConfig()) as manager:
        for transfer in [manager.upload(str(file), upload.bucket, key) for file, key in keys.items()]:
            transfer.result()
    return len(keys)


def _keys(upload: Upload) -> dict[Path, str]:
    source = upload.source
    names = {source: source.name} if source.is_file() else {one: str(one.relative_to(source)) for one in _files(source)}
    return {
        file: os.fsencode(f"{upload.prefix}/{name}".lstrip("/")).decode(errors="backslashreplace")
        for file, name in names.items()
    }


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, since what they point at may be erased too; only a link back to a parent is not."""
    for entry in sorted(folder.iterdir()) if folder.resolve() not in above else ():
        if entry.is_dir():
            yield from _files(entry, (*above, folder.resolve()))
        elif entry.is_file():
            yield entry
