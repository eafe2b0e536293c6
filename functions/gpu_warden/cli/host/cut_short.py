"""Telling a checkpoint that a dead or slow worker left unfinished. Its files rest, so only the one before shows it."""

import re
from collections.abc import Mapping

from .folder import File

SLACK = 4096  # bytes by which two whole files of one kind may differ, or a tenth of a small one


def is_cut_short(now: Mapping[str, File], before: Mapping[str, File]) -> bool:
    """Whether a new file is smaller than it was last time, or one that followed it then has not followed."""
    new = {name: file for name, file in now.items() if name not in before or before[name].version != file.version}
    latest = {_kind(name): file for name, file in sorted(before.items(), key=lambda item: item[1].modified_ns)}
    smallest = {_kind(name): file.size for name, file in sorted(before.items(), key=lambda item: -item[1].size)}
    for name, file in new.items():
        usual = before[name].size if name in before else smallest.get(_kind(name), 0)
        if file.size < usual - min(SLACK, usual / 10):
            return True
    kinds = set(map(_kind, new))
    if not (earlier := [latest[kind].modified_ns for kind in kinds & latest.keys()]):
        return False
    return any(
        file.modified_ns > min(earlier) and kind not in kinds and "best" not in kind  # which is written only at times
        for kind, file in latest.items()
    )


def _kind(name: str) -> str:
    return re.sub(r"\d+", "", name)
