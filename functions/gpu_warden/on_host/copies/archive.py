"""A copy's format: a tar file from the system's own tar, encrypted by its own openssl.

Every user of a host can borrow its role, and so fetch the object. Only root has the secret.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO, Any, Iterable, Iterator, Sequence

from ..system import CopyFailed

_TAR = ["tar", "--file=-", "--blocking-factor=512", "--numeric-owner", "--no-unquote"]
_EVERY_ATTRIBUTE = ["--acls", "--xattrs", "--xattrs-include=*"]
# The oldest openssl that hosts have knows no better way to make a key. None is needed, for a random secret used once.
_CIPHER = ["openssl", "enc", "-aes-256-ctr", "-md", "sha256", "-nosalt", "-bufsize", "262144", "-pass", "env:SECRET"]
_SET_PIPE_SIZE = 1031  # fcntl has a name for it from Python 3.10 on
_FILES_CHANGED = 1  # tar's exit status. Whether that matters is for the fingerprint to say.


@contextmanager
def packed(paths: Iterable[str], secret: str) -> Iterator[IO[bytes]]:
    """Yields the encrypted tar, which must be read to its end."""
    names = b"".join(os.fsencode(path.lstrip("/")) + b"\0" for path in paths)
    options = ["--create", "--format=posix", "--pax-option=delete=atime,delete=ctime", "--sparse", *_EVERY_ATTRIBUTE]
    options += ["--warning=none", "--directory=/", "--no-recursion", "--null", "--files-from=-"]
    with ThreadPoolExecutor(1) as beside, ExitStack() as stack:
        errors = stack.enter_context(TemporaryFile())
        tar = stack.enter_context(_running([*_TAR, *options], stdin=subprocess.PIPE, stderr=errors))
        cipher = stack.enter_context(_cipher(secret, stdin=tar.stdout))
        beside.submit(_feed, tar.stdin, [names])
        yield cipher.stdout
        if cipher.wait() or tar.wait() not in (0, _FILES_CHANGED) or _first_line(errors):
            raise CopyFailed(_first_line(errors) or "tar or openssl failed")


def unpack(blocks: Iterable[bytes], secret: str, places: Sequence[str]) -> str:
    """`places` are tar's arguments that say what goes where. Returns its first warning, if there is one.

    Without a secret it is a plain tar file, which cannot be trusted with attributes.
    """
    options = ["--extract", "--preserve-permissions", "--warning=no-timestamp", *(_EVERY_ATTRIBUTE if secret else [])]
    with ExitStack() as stack:
        errors = stack.enter_context(TemporaryFile())
        cipher = stack.enter_context(_cipher(secret, "-d", stdin=subprocess.PIPE)) if secret else None
        source = cipher.stdout if cipher else subprocess.PIPE
        tar = stack.enter_context(_running([*_TAR, *options, *places], stdin=source, stderr=errors))
        if cipher:
            cipher.stdout.close()  # or it would wait for ever on a tar that has given up
        _feed((cipher or tar).stdin, blocks)
        if tar.wait() or (cipher and cipher.wait()):
            raise CopyFailed(_first_line(errors) or "tar or openssl failed")
        return _first_line(errors)


def _cipher(secret: str, *options: str, stdin: Any) -> Any:
    return _running([*_CIPHER, *options], stdin=stdin, stderr=subprocess.DEVNULL, variables={"SECRET": secret})


@contextmanager
def _running(command: list[str], *, stdin: Any, stderr: Any, variables: dict[str, str] | None = None) -> Iterator[Any]:
    program = shutil.which(command[0])
    if not program:
        raise CopyFailed(f"{command[0]} is not installed")
    process: Any = subprocess.Popen(
        command, executable=program, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, env=variables or {}
    )
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            fcntl.fcntl(pipe, _SET_PIPE_SIZE, 2**20)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        process.stdout.close()


def _feed(pipe: IO[bytes], blocks: Iterable[bytes]) -> None:
    with suppress(BrokenPipeError), pipe:  # its reader's exit status says why
        pipe.writelines(blocks)


def _first_line(errors: IO[bytes]) -> str:
    errors.seek(0)
    return os.fsdecode(errors.readline()).strip()
