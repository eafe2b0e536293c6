"""Telling whoever logs in that the local disk's files are not back yet."""

from __future__ import annotations

import shlex
from contextlib import suppress
from typing import Sequence

from ..names import BY_HAND
from ..system import ROOT, text_of
from .copy_notes import write_whole

LOGIN_SCRIPT = ROOT / "etc/profile.d/gpu-warden.sh"
INSTANCE_ID = ROOT / "sys/devices/virtual/dmi/id/board_asset_tag"
NOT_BACK = "gpu-warden: the files of this host's local disk are not back yet."


def set_login_notice(details: str, while_without: Sequence[str] = ()) -> None:
    """It keeps quiet for as long as all the filesystems in `while_without` exist, which is until the stop."""
    quiet_if = [" && ".join(f"[ -e {shlex.quote(path)} ]" for path in while_without)]
    if text_of(INSTANCE_ID).startswith("i-"):  # a host that is launched from an image of this one lacks nothing
        quiet_if.append(f'[ "$(cat {shlex.quote(str(INSTANCE_ID))})" != {shlex.quote(text_of(INSTANCE_ID).strip())} ]')
    telling = f"printf '%s\\n' {shlex.quote(NOT_BACK)} {shlex.quote(details)} >&2\n"
    with suppress(OSError):  # a copy must not fail for the sake of its notice
        write_whole(LOGIN_SCRIPT, " || ".join(filter(None, [*quiet_if, telling])).encode(), mode=0o644)


def announce_after_the_stop(filesystems: Sequence[str]) -> None:
    when = "They come back within minutes, if gpu-warden manages this host."
    set_login_notice(f"{when} To fetch them now: {BY_HAND}", while_without=filesystems)


def remove_login_notice() -> None:
    with suppress(FileNotFoundError):
        LOGIN_SCRIPT.unlink()
