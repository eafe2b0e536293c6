"""The cap on stops and terminations: at most `max_actions_per_sweep` in any five minutes, across all runs."""

import secrets
import time
from collections.abc import Mapping
from datetime import datetime

from gpu_warden.core.record import LONGEST_RUN
from gpu_warden.core.units import MINUTE, SECOND
from gpu_warden.store.actions import Actions, read_actions, write_actions
from gpu_warden.store.table import Conflict

from .run import Run, now

WINDOW = 5 * MINUTE
LONGEST_WAIT = 30 * SECOND  # runs are five minutes apart, so the last one's places come free at about this time
MOST_CONFLICTS = 10


class ActionCap:
    """A run reserves a place before each call. If it dies, the place counts until five minutes after its time limit.

    What became of a place is stored with the next reservation, so an action costs one write.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._stored: Actions | None = None
        self._own: dict[str, datetime | None] = {}  # when each place's call ended; None: it made none

    def reserve(self, until: datetime) -> bool:
        """False if there is no place, and none comes free soon."""
        key = secrets.token_hex(6)
        for _ in range(MOST_CONFLICTS):
            free_at = self._free_at()
            if free_at is None or free_at > min(now() + LONGEST_WAIT, until):
                return False
            time.sleep(max(0, (free_at - now()).total_seconds()))
            if self._write({key: self._run.ends}):
                self._own[key] = None
                return True
        return False

    def count_call(self) -> None:
        """The latest reservation was used. Without this, it is released."""
        self._own[next(reversed(self._own))] = now()

    def close(self) -> None:
        for _ in range(MOST_CONFLICTS):
            if not self._own or self._write({}):
                return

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

    def _write(self, more: Mapping[str, datetime]) -> bool:
        actions = Actions(times={**self._recent(), **more}, revision=self._read().revision)
        self._stored = None
        try:
            self._stored = write_actions(self._run.deployment.table, actions)
        except Conflict:
            return False
        return True
