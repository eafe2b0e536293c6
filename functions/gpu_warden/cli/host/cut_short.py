"""Telling a checkpoint that a dead or slow worker left unfinished. Its files rest, so only the one before shows it."""

import re
from collections.abc import Mapping, Sequence
from math import inf

from .folder import File
from .saving import Saver
from .watching import WEIGHTS

SLACK = 4096  # bytes by which two whole files of one kind may differ
_COMPARED = re.compile(rf"{WEIGHTS.pattern}|\.(tar|keras|h5|npz|msgpack)$")


def looks_cut_short(savers: Sequence[Saver]) -> bool:
    """Against the last whole round. It is a guess, so it may hold a new round up, but never undo one."""
    now: dict[str, File] = {}
    before: dict[str, File] = {}
    for index, saver in enumerate(savers):
        folder = f"{chr(ord('a') + index)}/"  # a digit would make one kind of two folders' files
        now |= {folder + name: one for name, one in saver.watch.files.items()}
        for last in saver.rounds.whole[-1:]:
            before |= {folder + name: one.file for name, one in saver.rounds.by_id[last].files.items()}
    return is_cut_short(now, before)


def is_cut_short(now: Mapping[str, File], before: Mapping[str, File]) -> bool:
    """Whether new weights are smaller than last time, or others that followed them then have not followed."""
    now, before = ({k: one for k, one in it.items() if one.has_content and _COMPARED.search(k)} for it in (now, before))
    new = {name: file for name, file in now.items() if name not in before or before[name].version != file.version}
    smallest = {_kind(name): file.size for name, file in sorted(before.items(), key=lambda item: -item[1].size)}
    for name, file in new.items():
        if file.size < (before[name].size if name in before else smallest.get(_kind(name), 0)) - SLACK:
            return True
    latest = {_kind(name): file.modified_ns for name, file in sorted(before.items(), key=lambda it: it[1].modified_ns)}
    kinds = set(map(_kind, new))
    began = min((latest[kind] for kind in kinds & latest.keys()), default=inf)
    return any(latest[kind] >= began for kind in latest.keys() - kinds if "best" not in kind)  # written only at times


def _kind(name: str) -> str:
    return re.sub(r"\d+", "", name)
