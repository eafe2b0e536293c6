"""What `run --save` names: a folder or a file on this disk, and its place in S3."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_warden.core.parsing import Unreadable

HIDDEN = ".gpu-warden"  # our own folder, which is never saved
Failures = list[tuple[Path, Exception]]


class File(NamedTuple):
    """It may also be an empty folder, or a link to something else in the saved folder."""

    mode: int
    size: int = 0
    modified_ns: int = 0
    stamp: str = ""  # every write changes it, even one that sets the old time again
    link: str = ""  # the name that it points to

    @classmethod
    def of(cls, found: os.stat_result) -> "File":
        return cls(found.st_mode, found.st_size, found.st_mtime_ns, f"{found.st_ino}-{found.st_ctime_ns}")

    @property
    def has_content(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def version(self) -> tuple[int, int, str]:
        """Holds what the file and its copies have in common."""
        return self.size, self.modified_ns, self.link


class Upload(NamedTuple):
    source: Path
    bucket: str
    prefix: str

    def key(self, name: str) -> str:
        return os.fsencode(f"{self.prefix}/{name}".lstrip("/")).decode(errors="backslashreplace")

    def address(self, name: str = "") -> str:
        return f"s3://{self.bucket}/{self.key(name)}"

    def overlaps(self, other: "Upload") -> bool:
        return self.address().startswith(other.address()) or other.address().startswith(self.address())


def parse_upload(text: str) -> Upload:
    match = re.fullmatch(r"\s*(.+?)\s*=\s*s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(/.*?)?\s*", text, re.IGNORECASE)
    if not match:
        raise Unreadable(f'--save "{text}" is not DIR=s3://BUCKET/PREFIX.')
    source = Path(os.path.expanduser(match[1])).absolute()  # noqa: PTH111 (pathlib's raises for an unknown user)
    return Upload(source, match[2].lower(), (match[3] or "").strip("/"))


def scan(source: Path, failures: Failures) -> dict[str, File]:
    """Links to elsewhere are followed, since what they point at may be erased too. A link to a parent is not."""
    top = source.resolve()

    def walk(folder: Path, prefix: str, above: list[Path]) -> Iterator[tuple[str, File]]:
        entries = [entry for entry in os.scandir(folder) if entry.name != HIDDEN]
        if prefix and not entries:
            yield prefix.rstrip("/"), File(stat.S_IFDIR)
        for entry in entries:
            name = prefix + entry.name
            try:
                target = Path(os.path.realpath(entry, strict=True)) if entry.is_symlink() else None
                if target and any(parent.is_relative_to(target) for parent in above):
                    continue
                if target and target.is_relative_to(top):
                    yield name, File(stat.S_IFLNK, link=str(target.relative_to(top)))
                elif entry.is_file():
                    yield name, File.of(entry.stat())
                elif entry.is_dir():
                    yield from walk(Path(entry), f"{name}/", [*above, Path(entry).resolve()])
            except OSError as error:
                if os.path.exists(entry):  # noqa: PTH110 (pathlib's may raise)
                    failures.append((Path(entry), error))

    try:
        if source.is_file():
            return {source.name: File.of(source.stat())}
        return dict(walk(source, "", [top, Path(os.path.normpath(source)).parent.resolve()]))
    except OSError as error:
        failures.append((source, error))
        return {}


def open_for_writing(process: str = "[0-9]*", unless: int = 0) -> set[Path]:
    """Returns the real paths, of the processes that Linux lets us see. `unless` takes flags of `open`."""
    found = set()
    for folder in Path("/proc").glob(process):
        with suppress(OSError):
            for link in (folder / "fd").iterdir():
                with suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR and not (unless and unless & _flags(link)):
                        found.add(link.readlink())
    return found


def _flags(descriptor: Path) -> int:
    words = (descriptor.parent.with_name("fdinfo") / descriptor.name).read_text().split()
    return int(words[words.index("flags:") + 1], 8)
