"""Moving unpacked files to their places. Nothing that is there is replaced.

We are root, and the disk's users can swap a folder for a link at any moment. So every folder is held open while in use.
"""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
import stat
import subprocess
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Iterator

from .instance_store import STAGING

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")
_OTHERS_READ = 0o055
# These mark the stores of Docker, containerd, PostgreSQL and MySQL, whose files must all match each other.
_STORE_MARKS = ("overlay2", "io.containerd.metadata.v1.bolt", "PG_VERSION", "ibdata1")
_LONGEST_STEM = 220  # bytes, of a name's 255


@contextmanager
def held_open(folder: Path) -> Iterator[Path]:
    """A path that stays that very folder, for our child processes too."""
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield Path(f"/proc/{os.getpid()}/fd/{handle}")
    finally:
        os.close(handle)


def remove_acls(folder: Path) -> None:
    for name in _ACLS:
        with suppress(OSError):
            os.removexattr(folder, name)


def holds_files(folder: Path) -> bool:
    for _, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(STAGING) and name != "lost+found"]
        if files:
            return True
    return False


def is_a_store(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _STORE_MARKS)


class Merge:
    def __init__(self, boot: str) -> None:
        self._ending = f".saved-{boot}"
        self.kept_both: list[str] = []  # the other names that saved files got

    def into(self, saved: Path, live: Path, shown: Path, *, with_access: bool = True) -> None:
        """`live` is held open, and people know it as `shown`."""
        as_saved = saved.stat()
        if with_access:
            _give_access(saved, live)
        for name in sorted(entry.name for entry in os.scandir(saved)):
            self._place(saved / name, live, shown)
        if with_access:
            os.utime(live, ns=(as_saved.st_atime_ns, as_saved.st_mtime_ns))

    def _place(self, saved: Path, live: Path, shown: Path) -> None:
        for name in self._names_for(saved.name):
            if _move_if_free(saved, live / name):
                if name != saved.name:
                    self.kept_both.append(str(shown / name))
                return
            if _is_folder(saved) and _is_folder(live / name):
                with held_open(live / name) as folder:
                    if name == saved.name and _may_be_merged(saved, folder):
                        self.into(saved, folder, shown / name)
                        return
            elif _is_same(saved, live / name):
                return

    def _names_for(self, name: str) -> Iterator[str]:
        yield name
        other = os.fsdecode(os.fsencode(name)[:_LONGEST_STEM]) + self._ending
        yield other
        yield from (f"{other}-{number}" for number in count(2))


def _move_if_free(saved: Path, target: Path) -> bool:
    if os.path.lexists(target):
        return False
    try:
        if _is_folder(saved):
            saved.rename(target)  # it replaces at most an empty folder
        else:
            os.link(saved, target, follow_symlinks=False)
    except OSError as error:
        if error.errno == errno.EXDEV:  # something is mounted on the way
            subprocess.run(["mv", "--no-clobber", "--no-target-directory", saved, target], capture_output=True)
            if not os.path.lexists(saved):
                return True
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            raise
        return False
    return True


def _may_be_merged(saved: Path, live: Path) -> bool:
    """Otherwise one owner's files would end in the hands of another."""
    if is_a_store(saved) and is_a_store(live):
        return not holds_files(live)
    return _owners_of(saved) == _owners_of(live) or not holds_files(live)


def _give_access(saved: Path, live: Path) -> None:
    """Neither the saved files nor any that are there become readable by more people."""
    as_saved = saved.stat()
    closed = _OTHERS_READ & ~live.stat().st_mode if holds_files(live) else 0
    with suppress(PermissionError):  # only root can, and only root has other people's files
        os.chown(live, as_saved.st_uid, as_saved.st_gid)
        remove_acls(live)
        shutil.copystat(saved, live)
        live.chmod(stat.S_IMODE(as_saved.st_mode) & ~closed)


def _owners_of(folder: Path) -> tuple[int, int, list[bytes]]:
    found = folder.stat()
    return found.st_uid, found.st_gid, [os.getxattr(folder, name) for name in _ACLS if name in os.listxattr(folder)]


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)


def _is_same(saved: Path, live: Path) -> bool:
    first, second = saved.lstat(), live.lstat()
    if (stat.S_IFMT(first.st_mode), first.st_uid) != (stat.S_IFMT(second.st_mode), second.st_uid):
        return False
    if stat.S_ISLNK(first.st_mode):
        return os.readlink(saved) == os.readlink(live)
    if stat.S_ISREG(first.st_mode):
        filecmp.clear_cache()  # it goes by path, and ours are used again
        return filecmp.cmp(saved, live, shallow=False)
    return first.st_rdev == second.st_rdev
