"""The names that already mean something to ssh on this computer. It reads files, and asks no name server."""

import base64
import glob
import hmac
import os
import re
import socket
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from gpu_warden.core.resource import INSTANCE_ID

ETC = Path("/etc")
_NUMBER = re.compile(r"\d+|0x[0-9a-f]+")  # ssh takes 2130706433 for 127.0.0.1
_LONG_OPTION = re.compile(r"--\w[\w-]*[ =]\S+")  # ssh has none, so `--profile dev` names no host
_DECORATION = re.compile(r"^!|^-j|^ssh://|.*@|[\[\]]|:\d+$")


@dataclass
class _Block:
    patterns: list[str]
    values: dict[str, list[str]] = field(default_factory=dict)

    def is_ours_for(self, host_id: str) -> bool:
        return "ssh-proxy" in self.values.get("proxycommand", []) and self.values.get("hostname") == [host_id]


class KnownNames:
    def __init__(self) -> None:
        own, shared = Path.home() / ".ssh", ETC / "ssh"
        self._blocks = _blocks(own / "config") + _blocks(shared / "ssh_config")
        self._ports = _values(self._blocks, "port")
        for_all = [block for block in self._blocks if "*" in block.patterns or not any(block.patterns)]
        self._forms = {"%h", *(hostname for hostname in _values(for_all, "hostname") if "%h" in hostname)}
        self._forms |= {f"%h.{domain}" for domain in _values(for_all, "canonicaldomains")}
        self._hashes: list[str] = []
        self._patterns: set[str] = set()
        self._names = {"localhost", socket.gethostname().lower().partition(".")[0]}
        self._names |= {name.lower() for line in _lines(ETC / "hosts") for name in line.partition("#")[0].split()}
        self._add(",".join(_values(self._blocks, "hostname", "proxyjump")))
        for block in self._blocks:
            self._add(_LONG_OPTION.sub("", " ".join(block.values.get("proxycommand", []))))
        files = [own / "known_hosts", own / "known_hosts2", shared / "ssh_known_hosts", shared / "ssh_known_hosts2"]
        files += [_path(file) for file in _values(self._blocks, "userknownhostsfile", "globalknownhostsfile")]
        for line in (line for file in files for line in _lines(file)):
            self._add(next((word for word in line.split() if not word.startswith("@")), ""))

    def has(self, name: str, host_id: str) -> bool:
        """Returns whether the name means anything but that host."""
        name = name.lower()
        if _NUMBER.fullmatch(name) or INSTANCE_ID.fullmatch(name):
            return True
        if any(_fits(name, block.patterns) for block in self._blocks if not block.is_ours_for(host_id)):
            return True
        return any(self._is_listed(form.replace("%h", name).lower()) for form in self._forms)

    def _is_listed(self, name: str) -> bool:
        if name in self._names or _fits(name, self._patterns):
            return True
        spellings = [name, *(f"[{name}]:{port}" for port in self._ports)]
        return any(_is_hash_of(hashed, spelling) for hashed in self._hashes for spelling in spellings)

    def _add(self, hosts: str) -> None:
        if hosts.startswith("|1|"):
            self._hashes.append(hosts)
            return
        for word in re.split(r"[\s,;=\"']+", hosts.lower()):
            (self._patterns if "*" in word or "?" in word else self._names).add(_DECORATION.sub("", word))


def _fits(name: str, patterns: Iterable[str]) -> bool:
    """A lone * says nothing about a name. An exception, as in `Host * !gate`, does."""
    return any(fnmatchcase(name, pattern.removeprefix("!")) for pattern in patterns if pattern != "*")


def _values(blocks: Iterable[_Block], *keys: str) -> set[str]:
    return {value for block in blocks for key in keys for value in block.values.get(key, [])}


def _is_hash_of(hashed: str, name: str) -> bool:
    try:
        salt, digest = map(base64.b64decode, hashed.split("|")[2:])
    except ValueError:
        return False
    return hmac.digest(salt, name.encode(), "sha1") == digest


def _blocks(config: Path) -> list[_Block]:
    blocks = [_Block([])]
    for key, words in _settings(config, config.parent, set()):
        if key == "match":
            words = [part for word in words for part in word.split("=") if part]
            words = [word for before, word in pairwise(words) if before.lower().endswith("host")]
        if key in ("host", "match"):
            blocks.append(_Block(",".join(words).lower().split(",")))
        else:
            blocks[-1].values.setdefault(key, []).extend(words)
    return blocks


def _settings(file: Path, folder: Path, seen: set[str]) -> Iterator[tuple[str, list[str]]]:
    """Yields the settings of a file and of those that it includes, each file once."""
    if os.path.realpath(file) in seen:
        return
    seen.add(os.path.realpath(file))
    for line in _lines(file):
        key, rest = re.split(r"[\s=]+", line + " ", maxsplit=1)
        words = [word.strip("\"'") for word in re.findall(r"\"[^\"]*\"|'[^']*'|#.*|\S+", rest) if word[0] != "#"]
        if key.lower() != "include":
            yield key.lower(), words
            continue
        for word in words:
            for included in sorted(glob.glob(str(_path(word)), root_dir=folder)):  # noqa: PTH207 - it may be absolute
                yield from _settings(folder / included, folder, seen)


def _path(word: str) -> Path:
    return Path(os.path.expanduser(os.path.expandvars(word.replace("%d", "~"))))  # noqa: PTH111 - it never raises


def _lines(file: Path) -> list[str]:
    try:
        text = file.read_text(errors="replace")
    except OSError:  # ssh cannot read it either
        return []
    return [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
