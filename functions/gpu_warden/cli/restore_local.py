"""`restore-local`: unpacking the copy that was made of this host's local disk before its stop."""

import os
import re
import stat
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from gpu_warden.aws.clients import FAILURES, Clients, code_of
from gpu_warden.core.formatting import plural
from gpu_warden.on_host.instance_store import find_local_disk
from gpu_warden.on_host.save import COPIES
from gpu_warden.on_host.sizes import format_bytes
from gpu_warden.on_host.system import ROOT, Unseen, text_of
from gpu_warden.operations.refused import Refused

from .connect import session
from .options import Place
from .output import say

_ADDRESS = re.compile(r"s3://(?P<bucket>[^/]+)/(?P<key>(?:arn:[^:]+:ec2:(?P<region>[^:]+):)?.+)")
_ELSEWHERE = "Mount the local disk there, or give --to DIR."
MOST_NAMED = 5


def unpack_copy(place: Place, address: str | None, to: Path | None) -> None:
    known = {words[0]: int(words[1]) for words in map(str.split, text_of(ROOT / COPIES).splitlines()) if words}
    if not (address or known):
        raise Refused("No copy has been made on this host. Give the s3:// address from the message about its stop.")
    source = (address or list(known)[-1]).strip()
    unpacker = (
        Unpacker(root=to.resolve(), folders=[to.resolve()]) if to else Unpacker(root=Path("/"), folders=_mounts())
    )
    try:
        unpacker.unpack(_download(place, source))
    except tarfile.TarError as error:
        raise Refused(f"{source} could not be read to its end: {error}. Run this again to go on.") from None
    say(f"Restored {plural(unpacker.files, 'file')} ({format_bytes(unpacker.bytes)}) from {source}")
    if unpacker.there_already:
        say(f"{plural(unpacker.there_already, 'file')} needed no restoring.")
    if kept := unpacker.kept:
        named = ", ".join(kept[:MOST_NAMED])
        say(f"{plural(len(kept), 'file')} could not be put back, because something else is there now: {named}")
        say("To get the saved ones too, run this again with --to DIR.")
    for other in (one for one in known if one != source):
        say(f"There is another copy too ({format_bytes(known[other])}), unless it has expired. To get it:", "yellow")
        say(f"gpu-warden restore-local {other}")


def _mounts() -> list[Path]:
    try:
        return [Path(mount) for mount in find_local_disk().mounts]
    except Unseen as why:
        raise Refused(f"Nothing was restored, because {why}. {_ELSEWHERE}") from None


def _download(place: Place, source: str) -> IO[bytes]:
    address = _ADDRESS.fullmatch(source)
    if not address:
        raise Refused(f'"{source}" is not an s3:// address.')
    clients = Clients(session(place._replace(region=place.region or address["region"])))
    try:
        return clients.s3.get_object(Bucket=address["bucket"], Key=address["key"])["Body"]  # type: ignore[return-value]
    except FAILURES as error:
        if code_of(error) not in ("AccessDenied", "NoSuchKey"):
            raise
        why = "It has expired, or it is another host's, which needs a person's credentials: give --profile."
        raise Refused(f"S3 does not give {source} ({code_of(error)}). {why}") from None


class _WholeFiles(tarfile.TarFile):
    def makefile(self, tarinfo: tarfile.TarInfo, targetpath: str) -> None:  # type: ignore[override]
        """Or a second run would take a file that the first left half written for a whole one."""
        partial = Path(targetpath).with_name(".gpu-warden-restoring")
        partial.unlink(missing_ok=True)
        partial.touch(mode=0o600)
        super().makefile(tarinfo, partial)
        partial.rename(targetpath)


class Unpacker:
    """It replaces no file, and writes only inside `folders`. Anyone on the host could have changed the copy."""

    def __init__(self, *, root: Path, folders: Sequence[Path]) -> None:
        self._root = root
        self._folders = folders
        self.files = 0
        self.bytes = 0
        self.there_already = 0
        self.kept: list[str] = []

    def unpack(self, stream: IO[bytes]) -> None:
        with _WholeFiles.open(fileobj=stream, mode="r|") as tar:
            tar.extraction_filter = lambda member, _: member  # Python's own filters change modes and refuse links
            tar.extractall(self._root, members=self._wanted(tar), numeric_owner=True)

    def _wanted(self, tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        for member in tar:
            target = Path(os.path.normpath(self._root / member.name))
            if not self._is_inside(target):
                raise Refused(f"The copy holds {target}, which is not on a local disk now. {_ELSEWHERE}")
            if target in self._folders or member.ischr() or member.isblk():
                continue
            if self._is_free(target, member):
                self.files += not member.isdir()
                self.bytes += member.size
                yield _without_setuid(member)
            elif _is_restored_already(target, member):
                self.there_already += 1
            else:
                self.kept.append(str(target))

    def _is_free(self, target: Path, member: tarfile.TarInfo) -> bool:
        linked = (self._root / member.linkname).resolve() if member.islnk() else target
        has_link_above = target.parent.resolve() != target.parent or ".." in Path(member.name).parts
        if has_link_above or not self._is_inside(linked):
            return False
        if member.islnk() and not (linked.exists() and int(linked.stat().st_mtime) == int(member.mtime)):
            return False  # the file that it shares its content with has been replaced since
        is_folder_again = member.isdir() and target.is_dir() and not target.is_symlink()
        return is_folder_again or not os.path.lexists(target)

    def _is_inside(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self._folders)


def _is_restored_already(target: Path, member: tarfile.TarInfo) -> bool:
    if member.issym():
        return target.is_symlink() and target.readlink() == Path(member.linkname)
    if member.isdir() or not target.exists():
        return False
    found = target.lstat()
    return int(found.st_mtime) == int(member.mtime) and (member.islnk() or found.st_size == member.size)


def _without_setuid(member: tarfile.TarInfo) -> tarfile.TarInfo:
    if not member.isdir():
        member.mode &= ~(stat.S_ISUID | stat.S_ISGID)
    return member
