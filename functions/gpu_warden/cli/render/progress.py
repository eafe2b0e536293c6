"""Showing that a long read goes on. It appears only on a terminal, and leaves no trace."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Self

from rich import progress
from rich.console import Console


class Progress:
    """A context manager. Redrawing would erase a prompt, such as for an MFA code.

    So it appears only after that many `sign_ins`, and with `may_prompt` it is drawn only once.
    """

    def __init__(self, doing: str, *, sign_ins: int = 0, may_prompt: bool = False) -> None:
        self._display = progress.Progress(
            progress.SpinnerColumn(),
            "{task.description}",
            "" if may_prompt else progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            auto_refresh=not may_prompt,
            transient=True,
            redirect_stdout=False,
            disable=not (sys.stderr and sys.stderr.isatty()),
        )
        self._task = self._display.add_task(doing, total=None)
        self._doing = doing
        self._sign_ins = sign_ins
        self._done = 0
        self._total = 0
        self._counting = Lock()

    def __enter__(self) -> Self:
        if not self._sign_ins:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._display.live.is_started:
            self._display.stop()

    @contextmanager
    def signing_in(self) -> Iterator[None]:
        """Counts one sign-in, even if it fails."""
        try:
            yield
        finally:
            with self._counting:
                self._sign_ins -= 1
                if not self._sign_ins:
                    self._display.start()

    def show_percent(self, percent: int) -> None:
        self._display.update(self._task, description=f"{self._doing}: {percent}%")

    def advance(self, done: int, found: int = 0) -> None:
        """That many more things are done, and that many more are to be done."""
        with self._counting:
            self._done += done
            self._total += found
            of_all = f" of {self._total:,}" if self._total else ""
            self._display.update(self._task, description=f"{self._doing}: {self._done:,}{of_all}")
