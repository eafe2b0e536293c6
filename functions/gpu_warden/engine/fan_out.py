"""Doing the same for many targets side by side, so that one which fails or hangs holds up no other."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import TypeVar

MOST_AT_ONCE = 64
Item = TypeVar("Item")
Value = TypeVar("Value")


def side_by_side(
    items: Sequence[Item], work: Callable[[Item], Value], seconds: float | None = None
) -> list[Value | BaseException]:
    """Returns, for each item in order, what the work returned or raised, or a `TimeoutError` after `seconds`."""
    results = dict(as_they_end(items, work, seconds))
    return [results[number] for number in range(len(items))]


def as_they_end(
    items: Sequence[Item], work: Callable[[Item], Value], seconds: float | None = None
) -> Iterator[tuple[int, Value | BaseException]]:
    """Yields the results of `side_by_side`, the quickest first, each with its item's place in the list."""
    began = time.monotonic()
    pool = ThreadPoolExecutor(max_workers=MOST_AT_ONCE)
    try:
        waiting = {pool.submit(work, item): number for number, item in enumerate(items)}
        while waiting:
            left = None if seconds is None else max(0, began + seconds - time.monotonic())
            done, _ = wait(waiting, timeout=left, return_when=FIRST_COMPLETED)
            if not done:
                break
            yield from ((waiting.pop(future), future.exception() or future.result()) for future in done)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    yield from ((number, TimeoutError("No answer came in time.")) for number in waiting.values())
