"""Moving unpacked files to their places. Nothing that is there is replaced.

We are root, and the disk's users can swap a folder for a link at any moment. So every folder is held open while in use.
"""

from __future__ import annotations

import errno
import filecmp
import os
import re
import shutil
import stat
import subprocess
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import Iterable, Iterator

from ..instance_store import STAGING

_ACCESS_ACL = "system.posix_acl_access"
_ACLS = (_ACCESS_ACL, "system.posix_acl_default")
_OTHERS_READ = 0o055
# In a folder with one of these, the files must all match each other. docs/local-disk.md names the programs.
_STORE_MARK = re.compile(
    r"overlay2|engine-id|io\.containerd.*bolt|PG_VERSION|ibdata1|WiredTiger|.*\.aof\.manifest|node\.lock|MANIFEST-\d+"
)
_JOURNALS = ("-wal", "-shm", "-journal", ".wal")  # SQLite and DuckDB apply one to whatever file has its name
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
    return any(_files_under(folder))


def store_mark_in(folder: Path) -> Path | None:
    with suppress(OSError):
        return next((path for path in folder.iterdir() if _STORE_MARK.fullmatch(path.name)), None)
    return None


class Merge:
    def __init__(self, boot: str) -> None:
        self._ending = f".saved-{boot}"
        self.kept_both: list[str] = []  # the other names that saved files got

    def into(self, saved: Path, live: Path, shown: Path, *, with_access: bool = True) -> None:
        """`live` is held open, and people know it as `shown`."""
        as_saved = saved.stat()
        mark = _mark_of_a_second_store(saved, live)
        if mark:
            self._set_store_aside(mark, shown)
        elif with_access:
            _give_access(saved, live)
        journals: dict[str, str] = {}
        for name in sorted(entry.name for entry in os.scandir(saved)):
            given = self._place(saved / name, live, shown, journals.get(name, name))
            if given != name:
                self.kept_both.append(str(shown / given))
                journals.update((name + ending, given + ending) for ending in _JOURNALS)
        if with_access:
            os.utime(live, ns=(as_saved.st_atime_ns, as_saved.st_mtime_ns))

    def _set_store_aside(self, mark: Path, shown: Path) -> None:
        """At the top of a disk there is no room beside it. Only the owner tells its folders from others."""
        top, owner = mark.parent, mark.lstat().st_uid
        moved = [path for path in top.iterdir() if _may_be_of_store(path, owner) or _is_hidden_by(top, path)]
        names = islice(self._names_for(shown.name), 1, None)
        aside = next(top / name for name in names if not os.path.lexists(top / name))
        aside.mkdir()
        _give_access(top, aside)
        for path in moved:
            path.rename(aside / path.name)
        self.kept_both.append(str(shown / aside.name))

    def _place(self, saved: Path, live: Path, shown: Path, wished: str) -> str:
        """Returns the name that it got."""
        for name in (choice for choice in self._names_for(wished) if not _journals_differ(saved, live / choice)):
            if _move_if_free(saved, live / name):
                break
            if _is_folder(saved) and _is_folder(live / name):
                with held_open(live / name) as folder:
                    if _may_be_merged(saved, folder, name):
                        self.into(saved, folder, shown / name)
                        break
            elif _is_same(saved, live / name):
                break
        return name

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


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(STAGING) and name != "lost+found"]
        yield from (Path(parent, name).relative_to(folder) for name in files)


def _are_from(saved: Path, live: Path, files: Iterable[Path]) -> bool:
    """Whether these live files equal the saved ones, as after an earlier try."""
    return all(os.path.lexists(saved / file) and _is_same(saved / file, live / file) for file in files)


def _mark_of_a_second_store(saved: Path, live: Path) -> Path | None:
    mark = store_mark_in(saved)
    in_its_way = (file for file in _files_under(live) if os.path.lexists(saved / file.parts[0]))
    return mark if mark and store_mark_in(live) and not _are_from(saved, live, in_its_way) else None


def _may_be_of_store(path: Path, owner: int) -> bool:
    return ".saved-" not in path.name and (path.lstat().st_uid == owner or not _is_folder(path))


def _is_hidden_by(top: Path, path: Path) -> bool:
    """Whether more people might read `path` outside `top`."""
    mode = top.stat().st_mode
    is_open = mode & _OTHERS_READ == _OTHERS_READ and _ACCESS_ACL not in os.listxattr(top)
    return not is_open and (path.lstat().st_mode != mode or _owners_of(path) != _owners_of(top))


def _may_be_merged(saved: Path, live: Path, name: str) -> bool:
    if _owners_of(saved) != _owners_of(live):  # one owner's files would end in the hands of another
        return not holds_files(live)
    is_its_place = name == saved.name and not _mark_of_a_second_store(saved, live)
    return is_its_place or _are_from(saved, live, _files_under(live))


def _journals_differ(saved: Path, live: Path) -> bool:
    """All of a young database's rows are in its journal."""
    pairs = ((f"{saved}{ending}", f"{live}{ending}") for ending in _JOURNALS)
    return any(all(map(os.path.lexists, pair)) and not _is_same(*map(Path, pair)) for pair in pairs)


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
