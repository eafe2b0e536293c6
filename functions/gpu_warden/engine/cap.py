"""The cap on stops and terminations."""

import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from gpu_warden.clock import now
from gpu_warden.core.record import LONGEST_RUN
from gpu_warden.core.units import MINUTE, SECOND
from gpu_warden.store.actions import Actions, read_actions, write_actions
from gpu_warden.store.table import Conflict, retry_on_conflict

from .run import Run

WINDOW = 5 * MINUTE
LONGEST_WAIT = 30 * SECOND  # runs are five minutes apart, so the last one's places come free at about this time


class ActionCap:
    """Allows at most `max_actions_per_sweep` stops and terminations in any five minutes, across all runs.

    A run reserves a place before each call. If it dies, the place counts until five minutes after its time limit.
    What became of a place is stored with the next reservation, so an action costs one write.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._stored: Actions | None = None
        self._own: dict[str, datetime | None] = {}  # when each place's call ended; None: it made none

    def reserve(self, until: datetime) -> bool:
        """Returns False if there is no place, and none comes free soon."""
        key = secrets.token_hex(6)
        with suppress(Conflict):
            return retry_on_conflict(lambda: self._take_place(key, until))
        return False

    def count_call(self) -> None:
        """The latest reservation was used. Without this, it is released."""
        self._own[next(reversed(self._own))] = now()

    def close(self) -> None:
        if self._own:
            with suppress(Conflict):
                retry_on_conflict(lambda: self._write({}))

    def _take_place(self, key: str, until: datetime) -> bool:
        free_at = self._free_at()
        if free_at is None or free_at > min(now() + LONGEST_WAIT, until):
            return False
        time.sleep(max(0, (free_at - now()).total_seconds()))
        self._write({key: self._run.ends})
        self._own[key] = None
        return True

    def _free_at(self) -> datetime | None:
        limit = self._run.deployment.settings.max_actions_per_sweep
        newest_first = sorted(self._recent().values(), reverse=True)
        if len(newest_first) < limit:
            return now()
        return newest_first[limit - 1] + WINDOW if limit else None

    def _read(self) -> Actions:
        self._stored = self._stored or read_actions(self._run.deployment.table)
        return self._stored

    def _recent(self) -> dict[str, datetime]:
        times = {**self._read().times, **self._own}
        moment = now()
        return {key: at for key, at in times.items() if at and moment - WINDOW < at <= moment + LONGEST_RUN}

    def _write(self, more: Mapping[str, datetime]) -> None:
        actions = Actions(times={**self._recent(), **more}, revision=self._read().revision)
        self._stored = None  # after a conflict, it is read afresh
        self._stored = write_actions(self._run.deployment.table, actions)
