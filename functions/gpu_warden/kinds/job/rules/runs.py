"""Telling retries from reruns. A run is an attempt and its retries."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpu_warden.core.units import HOUR

from .facts import FAILURES, NEVER_SEEN, Attempt, End

RETRY_WITHIN = 2 * HOUR
MOST_NEVER_SEEN = 100
AT_ITS_LIMIT = 0.97

Run = Sequence[Attempt]


def runs_of(attempts: Sequence[Attempt]) -> list[Run]:
    """Oldest first, as the attempts are."""
    numbered = defaultdict(list)
    for attempt in attempts:
        if attempt.try_number:
            numbered[attempt.run].append(attempt)
    runs = [
        *_by_time(attempt for attempt in attempts if not attempt.try_number),
        *(run for tries in numbered.values() for run in _by_number(tries)),
    ]
    return sorted(runs, key=lambda run: run[0].started)


def _by_time(attempts: Iterable[Attempt]) -> list[list[Attempt]]:
    """A retry begins soon after a failure has ended."""
    runs: list[list[Attempt]] = []
    failed = defaultdict[object, list[list[Attempt]]](list)
    for attempt in attempts:
        lane = attempt.run, attempt.lane
        waiting = failed[lane] = [run for run in failed[lane] if attempt.started - run[-1].until <= RETRY_WITHIN]
        run = next((earlier for earlier in reversed(waiting) if earlier[-1].until <= attempt.started), None)
        if run is None:
            runs.append(run := [])
        else:
            waiting.remove(run)
        run.append(attempt)
        if attempt.end in FAILURES:
            waiting.append(run)
    return runs


def _by_number(tries: Sequence[Attempt]) -> Iterator[Run]:
    """A later try shows that the earlier ones failed, unless one is known to have succeeded and was run again."""
    last_number = max(attempt.try_number for attempt in tries)
    run: list[Attempt] = []
    previous = 0
    for attempt in sorted(tries, key=lambda attempt: attempt.try_number):
        missed = range(previous + 1, attempt.try_number)[:MOST_NEVER_SEEN]
        run += [_never_seen(before=attempt) for _ in missed]
        is_superseded = attempt.try_number < last_number and attempt.end in (End.RUNNING, End.UNSEEN)
        run.append(replace(attempt, end=_likely_cause(attempt)) if is_superseded else attempt)
        previous = attempt.try_number
        if attempt.end is End.SUCCEEDED:
            yield run
            run = []
    if run:
        yield run


def _never_seen(*, before: Attempt) -> Attempt:
    return Attempt(
        id=NEVER_SEEN,
        started=before.started,
        until=before.started,
        end=End.FAILED,
        seconds=0,
        billed_seconds=0,
        gpus=before.gpus,
        hourly=before.hourly,
    )


def _likely_cause(failed: Attempt) -> End:
    is_full = failed.memory_limit and (failed.memory_peak or 0) >= AT_ITS_LIMIT * failed.memory_limit
    return End.OUT_OF_MEMORY if is_full else End.FAILED
