"""Telling when a job is between two checkpoints. Its logs never rest, so they must not count."""

import re
import time
from collections import Counter
from pathlib import Path

from .folder import Failures, File, open_for_writing, scan

SMALL = 8 * 2**20
LOOKS_OF_A_LOG = 5  # in a row, each with a small change
OPEN_SECONDS_OF_A_LOG = 60
_LOG = re.compile(r"\.(log|out|err|csv|tsv|jsonl|wandb)$|tfevents")
_WEIGHTS = re.compile(r"\.(pt|pth|ckpt|safetensors|distcp|bin|pkl)$")
MAY_BE_WEIGHTS = re.compile(rf"{_WEIGHTS.pattern}|\.(tar|keras|h5|npz|msgpack)$")


class Watch:
    """It compares each look at a folder with the one before, since a job can give its files any time it likes."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self.failures: Failures = []
        self.files = scan(source, self.failures)
        self.logs = set(filter(_LOG.search, self.files))  # these are saved as they are
        self.moving: set[str] = set()  # the others that have changed, and may be half written
        self.still_since = time.monotonic()  # but for logs, and for a steady trickle of new files
        self._streaks: dict[str, tuple[float, int]] = {}  # since when each has moved, and at how many looks

    @property
    def count(self) -> int:
        return sum(file.has_content for file in self.files.values())

    def path(self, name: str) -> Path:
        return self._source if name == self._source.name and self._source.is_file() else self._source / name

    def look(self) -> None:
        before, now = self.files, time.monotonic()
        self.failures = []
        self.files = scan(self._source, self.failures)
        changed = {name for name, _ in before.items() ^ self.files.items()}
        begun = (self.moving | self.logs) & self.files.keys()
        writing = open_for_writing() if begun else set()
        moving = changed | {name for name in begun if self.path(name).resolve() in writing}
        # Files that come and go in one folder, such as samples, are followed as one.
        series = {name: name if name in before and name in self.files else _pattern(name) for name in moving}
        written: Counter[str] = Counter()
        for name in changed:
            written[series[name]] += _written(before.get(name), self.files.get(name))
        streaks = {key: self._streaks.get(key, (now, 0)) for key in series.values()}
        self._streaks = {key: (since, looks + (key in written)) for key, (since, looks) in streaks.items()}
        steady = {
            key
            for key, (since, looks) in self._streaks.items()
            if (looks >= LOOKS_OF_A_LOG or now - since >= OPEN_SECONDS_OF_A_LOG) and written[key] < SMALL
        }
        streams = open_for_writing("self") if moving else set()
        self.logs = {name for name in self.files if _LOG.search(name) or (name in steady and not _WEIGHTS.search(name))}
        self.logs |= {name for name in moving if self.path(name).resolve() in streams}
        self.moving = moving - self.logs
        if any(series[name] == name or series[name] not in steady for name in self.moving):
            self.still_since = now


def _pattern(name: str) -> str:
    return str(Path(name).with_stem("*"))


def _written(before: File | None, after: File | None) -> int:
    """A file that has not grown was written anew."""
    if not after:
        return 0
    return after.size - before.size if before and before.size < after.size else after.size
