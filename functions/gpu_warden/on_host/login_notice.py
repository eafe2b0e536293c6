"""Telling whoever logs in that the local disk's files are not back yet."""

from __future__ import annotations

import shlex
from contextlib import suppress
from typing import Sequence

from .copy_notes import write_whole
from .system import ROOT

LOGIN_SCRIPT = ROOT / "etc/profile.d/gpu-warden.sh"
NOT_BACK = "gpu-warden: the files of this host's local disk are not back yet."


def set_login_notice(details: str, while_without: Sequence[str] = ()) -> None:
    """It keeps quiet for as long as all the filesystems in `while_without` exist, which is until the stop."""
    still_there = "".join(f"[ -e {shlex.quote(path)} ] && " for path in while_without)
    condition = f"{still_there}true || " if while_without else ""
    script = f"{condition}printf '%s\\n' {shlex.quote(NOT_BACK)} {shlex.quote(details)} >&2\n"
    with suppress(OSError):  # a copy must not fail for the sake of its notice
        write_whole(LOGIN_SCRIPT, script.encode(), mode=0o644)


def remove_login_notice() -> None:
    with suppress(FileNotFoundError):
        LOGIN_SCRIPT.unlink()
