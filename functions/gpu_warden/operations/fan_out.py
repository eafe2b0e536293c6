"""Doing the same for many targets side by side, so that one which fails or hangs holds up no other."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

MOST_AT_ONCE = 64
Item = TypeVar("Item")
Value = TypeVar("Value")


def side_by_side(
    items: Sequence[Item], work: Callable[[Item], Value], seconds: float | None = None
) -> list[Value | BaseException]:
    """For each item, in order: what the work returned or raised, or a `TimeoutError` after that many seconds."""
    pool = ThreadPoolExecutor(max_workers=MOST_AT_ONCE)
    try:
        futures = [pool.submit(work, item) for item in items]
        done, _ = wait(futures, timeout=seconds)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    late = TimeoutError("No answer came in time.")
    return [(future.exception() or future.result()) if future in done else late for future in futures]
