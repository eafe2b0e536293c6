"""Telling a checkpoint that a dead or slow worker left unfinished. Its files rest, so only the one before shows it."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf

from .folder import File
from .saving import Saver
from .watching import MAY_BE_WEIGHTS

SLACK = 4096  # bytes by which two whole files of one kind may differ
TOGETHER_NS = 60 * 10**9
_UP_TO_A_NUMBER = re.compile(r"\D*\d*")
Files = Mapping[str, File]


def looks_cut_short(savers: Sequence[Saver]) -> bool:
    """Compares with the last whole round. It is a guess, so it may hold a new round up, but never undo one."""
    now: dict[str, File] = {}
    before: dict[str, File] = {}
    for index, saver in enumerate(savers):
        folder = f"{chr(ord('a') + index)}/"  # a digit would make one kind of two folders' files
        now |= {folder + name: file for name, file in saver.watch.files.items()}
        for last in saver.rounds.whole[-1:]:
            before |= {folder + name: saved.file for name, saved in saver.rounds.by_id[last].files.items()}
    return is_cut_short(now, before)


def is_cut_short(now: Files, before: Files) -> bool:
    now, before = _weights_in(now), _weights_in(before)
    new = {name: file for name, file in now.items() if name not in before or before[name].version != file.version}
    unchanged = {name: file for name, file in now.items() if name not in new}
    return (
        _is_smaller(new, before)
        or _lacks_a_follower(new, before)
        or _has_fewer_ranks(new, before)
        or _has_a_stale_rank(new, before, unchanged)
    )


def _weights_in(files: Files) -> Files:
    return {name: file for name, file in files.items() if file.has_content and MAY_BE_WEIGHTS.search(name)}


def _is_smaller(new: Files, before: Files) -> bool:
    smallest = {_kind(name): file.size for name, file in sorted(before.items(), key=lambda item: -item[1].size)}
    usual = {name: before[name].size if name in before else smallest.get(_kind(name), 0) for name in new}
    return any(file.size < usual[name] - SLACK for name, file in new.items())


def _lacks_a_follower(new: Files, before: Files) -> bool:
    """Whether a kind of file is missing that came after the new ones last time."""
    latest = {_kind(name): name for name in sorted(before, key=lambda name: before[name].modified_ns)}
    kinds = set(map(_kind, new))
    began = min((before[latest[kind]].modified_ns for kind in kinds & latest.keys()), default=inf)
    followers = (name for kind, name in latest.items() if kind not in kinds and before[name].modified_ns >= began)
    return any(_is_part_of(new, name) for name in followers)


def _is_part_of(new: Files, follower: str) -> bool:
    """Leaves out what is written only at times: the best, a numbered copy of `last.pt`, a model beside steps."""

    def numbered(name: str) -> list[bool]:
        return [part != _kind(part) for part in os.path.split(name)]

    in_folder, in_name = numbered(follower)
    is_numbered_alike = any(folder == in_folder and name >= in_name for folder, name in map(numbered, new))
    return is_numbered_alike and "best" not in follower


def _has_fewer_ranks(new: Files, before: Files) -> bool:
    """Whether a new step, the first number in a name, has too few files. Ranks write at about the same time."""
    ended = {_step(name): file.modified_ns for name, file in sorted(before.items(), key=lambda it: it[1].modified_ns)}
    had = Counter(_step(name) for name, file in before.items() if ended[_step(name)] - file.modified_ns < TOGETHER_NS)
    fewest = {kind: count for (kind, _), count in had.most_common()}
    return any(count < fewest.get(step[0], 0) for step, count in Counter(map(_step, new)).items() if step not in had)


def _has_a_stale_rank(new: Files, before: Files, unchanged: Files) -> bool:
    """Of files that were written together last time, only some have been written over."""
    last_time = {_kind(name): before[name].modified_ns for name in new if name in before}
    return any(
        abs(file.modified_ns - last_time.get(_kind(name), inf)) < TOGETHER_NS for name, file in unchanged.items()
    )


def _kind(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _step(name: str) -> tuple[str, str]:
    """Returns the file's kind, and its name up to the end of the first number."""
    return _kind(name), _UP_TO_A_NUMBER.findall(name)[0]
