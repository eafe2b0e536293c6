"""Putting one copy back. It is unpacked where only we can look, and moved to its place once it is whole."""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Iterable, Iterator, Sequence

from ..instance_store import STAGING
from ..names import Fault
from ..sizes import format_bytes
from ..system import CopyFailed
from .archive import unpack
from .copy_notes import Note
from .growing_logs import GrowingLogs
from .merging import Merge, held_open, remove_acls


def put_on_disk(note: Note, blocks: Iterable[bytes], mounts: Sequence[str]) -> None:
    """Each of its files goes to where it was."""
    absent = [mount for mount in note.mounts if mount not in mounts]
    if absent or not mounts:
        raise CopyFailed("no local disk is mounted" + (f" at {absent[0]}" if absent else ""), Fault.NOT_MOUNTED)
    mounts = sorted(note.mounts or mounts, key=len, reverse=True)  # tar gives a file to the first name that fits
    with ExitStack() as stack:
        staging = {mount: stack.enter_context(_staging_in(Path(mount))) for mount in mounts}
        _check_room(note, mounts)
        places = [word for mount in mounts[:-1] for word in ("--directory", str(staging[mount]), mount.lstrip("/"))]
        places += ["--directory", str(staging[mounts[-1]]), *(["--wildcards", "*"] if places else [])]
        warning = _unpack_whole(note, blocks, places, staging)
        trees = {mount: _only_folder(staging[mount], mount) for mount in mounts}
        _merge(note, trees, warning, with_access=True)


def put_under(note: Note, blocks: Iterable[bytes], folder: Path) -> None:
    """Each of its files keeps its whole old path, below that folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with _staging_in(folder) as staging:
        _check_room(note, [str(folder)])
        warning = _unpack_whole(note, blocks, ["--directory", str(staging)], {"/": staging})
        _merge(note, {str(folder): staging}, warning, with_access=False)


def _check_room(note: Note, folders: Sequence[str]) -> None:
    """Call it once what an earlier try left has been removed."""
    free = sum(shutil.disk_usage(folder).free for folder in folders)
    if free < note.size:
        raise CopyFailed(f"it needs {format_bytes(note.size)}, and only {format_bytes(free)} is free")


@contextmanager
def _staging_in(folder: Path) -> Iterator[Path]:
    for left_over in folder.glob(f"{STAGING}-*"):
        if left_over.lstat().st_uid == os.geteuid():
            shutil.rmtree(left_over, ignore_errors=True)
    made = Path(mkdtemp(prefix=f"{STAGING}-", dir=folder))
    try:
        with held_open(made) as staging:
            if staging.stat().st_uid != os.geteuid():
                raise CopyFailed(f"somebody replaced {made}")
            remove_acls(staging)  # or all that is unpacked would inherit them
            (staging / "files").mkdir()
            with held_open(staging / "files") as files:
                yield files
    finally:
        shutil.rmtree(made, ignore_errors=True)


def _unpack_whole(note: Note, blocks: Iterable[bytes], places: Sequence[str], staging: dict[str, Path]) -> str:
    warning = unpack(blocks, note.secret, places)
    if os.geteuid():  # or a folder that is read-only could not be moved
        subprocess.run(["chmod", "-R", "u+rwX", *(f"{folder}/" for folder in staging.values())], check=False)
    logs = GrowingLogs(note)
    for path in note.logs:
        top = next(folder for mount, folder in staging.items() if path.startswith(f"{mount.rstrip('/')}/"))
        unpacked = top / path.lstrip("/")
        if unpacked.resolve() == top.resolve() / path.lstrip("/"):
            logs.join_addition(path, unpacked)
    if not note.secret:
        for folder in staging.values():
            _take_privileges_away(folder)
    return warning


def _take_privileges_away(folder: Path) -> None:
    """Any user of the host could have written a plain copy. A device numbered 0 is how Docker marks a deletion."""
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        found = path.lstat()
        if found.st_rdev:
            path.unlink()
        elif stat.S_ISREG(found.st_mode) and found.st_mode & (stat.S_ISUID | stat.S_ISGID):
            path.chmod(found.st_mode & 0o1777)


def _only_folder(staging: Path, mount: str) -> Path:
    """A plain copy does not say where its disks were mounted, so it may hold anything."""
    path = Path()
    for name in Path(mount).parts[1:]:
        found = sorted(entry.name for entry in os.scandir(staging / path))
        if found != [name] or (staging / path / name).is_symlink():
            stray = next((other for other in found if other != name), name)
            raise CopyFailed(f"it has files in /{path / stray}, where no local disk is mounted")
        path /= name
    return staging / path


def _merge(note: Note, trees: dict[str, Path], warning: str, *, with_access: bool) -> None:
    merge = Merge(note.boot)
    try:
        for place, tree in trees.items():
            with held_open(Path(place)) as live:
                merge.into(tree, live, Path(place), with_access=with_access)
    finally:
        note.kept_both += merge.kept_both
    if warning:
        raise CopyFailed(f"its files are there, but not with all their attributes ({warning})")
