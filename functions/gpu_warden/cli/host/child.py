"""Running a command as if nothing stood between it and whoever started us."""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import NamedTuple

_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


class Ending(NamedTuple):
    status: int  # as a shell reports it
    interrupted: bool  # by Ctrl-C
    cut_short: bool  # it was told to end, so even a status of 0 does not mean that its work is done


def run_child(command: Sequence[str], on_start: Callable[[int], None]) -> Ending:
    """`on_start` gets its process id."""
    received: list[int] = []
    child: subprocess.Popen[bytes] | None = None

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        # A terminal signals the child too, and a second Ctrl-C often means "do not save".
        if child and not (number in _FROM_THE_KEYBOARD and _has_the_terminal()):
            child.send_signal(number)

    heard = [number for number in _PASSED_ON if signal.getsignal(number) is not signal.SIG_IGN]  # nohup still holds
    before = {number: signal.signal(number, pass_on) for number in heard}
    try:
        child = subprocess.Popen(command, close_fds=False)
        for early in list(received):
            child.send_signal(early)
        on_start(child.pid)
        code = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    status = 128 - code if code < 0 else code
    interrupted = status == 128 + signal.SIGINT or any(number in received for number in _FROM_THE_KEYBOARD)
    return Ending(status, interrupted, cut_short=signal.SIGTERM in received or signal.SIGHUP in received)


def _has_the_terminal() -> bool:
    return any(os.isatty(stream) and _foreground(stream) == os.getpgrp() for stream in range(3))


def _foreground(terminal: int) -> int | None:
    try:
        return os.tcgetpgrp(terminal)
    except OSError:  # it is not our controlling terminal
        return None
