"""Showing that a long read goes on. It appears only on a terminal, and leaves no trace."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

Advance = Callable[[int, int], None]  # takes how many more things are done, and how many more there are in all


@contextmanager
def progress(doing: str) -> Iterator[Advance]:
    display = Progress(
        SpinnerColumn(),
        "{task.description}",
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (sys.stderr and sys.stderr.isatty()),
    )
    task = display.add_task(doing, total=None)
    counting = Lock()
    done = 0
    total = 0

    def advance(more_done: int, more_found: int) -> None:
        nonlocal done, total
        with counting:
            done += more_done
            total += more_found
            display.update(task, description=f"{doing}: {done:,} of {total:,}" if total else f"{doing}: {done:,}")

    with display:
        yield advance
