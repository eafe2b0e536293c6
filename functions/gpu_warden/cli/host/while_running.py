"""What `run` does beside its command: watching for a Spot interruption, and saving as it goes."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from math import inf
from threading import Event, Thread

from gpu_warden.aws.clients import Clients

from ..render.errors import explained
from ..render.output import warn
from .cut_short import looks_cut_short
from .saving import Moment, Saver, save
from .this_host import has_interruption_notice

POLL_SECONDS = 5
HOOK_SECONDS = 30  # of the two minutes. It may run on, but the upload then begins.
LOOK_SECONDS = 2  # also the shortest rest that counts as the end of a checkpoint
LONGEST_REST_SECONDS = 30
PATIENCE_SECONDS = 120
DOUBT_SECONDS = 900  # NCCL waits 600 for a dead worker
SAVED_IN_DOUBT = (
    "A checkpoint is smaller than the one before, or lacks a file. It stayed so, and is saved as whole. "
    "If it does not load, --resume-from takes an earlier round."
)


class WhileRunning:
    def __init__(
        self,
        savers: Sequence[Saver],
        sign_in: Callable[[], Clients],
        *,
        every: timedelta | None,
        hook: str | None,
        is_on_ec2: bool,
    ) -> None:
        self._savers = savers
        self._sign_in = sign_in
        self._every = every.total_seconds() if every else inf
        self._hook = hook
        self._is_on_ec2 = is_on_ec2
        self._noticed = Event()
        self._hook_had_its_time = Event()
        self._ended = Event()
        self._threads: list[Thread] = []
        self._said: set[str] = set()

    def begin(self, process_id: int) -> None:
        if self._is_on_ec2:
            self._threads.append(Thread(target=self._watch, args=(process_id,), daemon=True))
        if self._savers:
            self._threads.append(Thread(target=self._save, daemon=True))
        for thread in self._threads:
            thread.start()

    def end(self) -> bool:
        """Whether the job's folders were at rest when it ended."""
        ended = time.monotonic()
        self._ended.set()
        for thread in self._threads:
            thread.join()
        return ended - self._look() >= LOOK_SECONDS

    def was_interrupted(self) -> bool:
        """It asks once more, since a command may end between two polls."""
        if self._is_on_ec2 and not self._noticed.is_set() and has_interruption_notice():
            self._noticed.set()
        return self._noticed.is_set()

    def _watch(self, process_id: int) -> None:
        while not self.was_interrupted():
            if self._ended.wait(POLL_SECONDS):
                return
        self._say_once("AWS takes this Spot instance back in two minutes or less.")
        with suppress(subprocess.TimeoutExpired, OSError):
            if self._hook:
                environment = {**os.environ, "GPU_WARDEN_PID": str(process_id)}
                hook = subprocess.Popen(self._hook, shell=True, stdin=subprocess.DEVNULL, env=environment)
                if status := hook.wait(HOOK_SECONDS):
                    self._say_once(f"The --on-interruption command ended with status {status}.")
        self._hook_had_its_time.set()

    def _look(self) -> float:
        """Returns the time since when all folders have been at rest."""
        for saver in self._savers:
            saver.watch.look()
        return max((saver.watch.still_since for saver in self._savers), default=0)

    def _save(self) -> None:
        due = time.monotonic() + self._every
        next_look = 0.0
        while not self._ended.wait(LOOK_SECONDS):
            now = time.monotonic()
            in_a_hurry = self._hook_had_its_time.is_set()
            is_due = in_a_hurry or (now >= due and not self._noticed.is_set())
            if not is_due and now < next_look:
                continue
            rest = now - self._look()
            next_look = now + 20 * (time.monotonic() - now)  # so that a large folder takes little CPU
            # A long rest is surer to lie between two checkpoints. The longer a save has waited, the less it asks for.
            wanted = 0 if in_a_hurry else min(self._every / 20, LONGEST_REST_SECONDS) - (now - due) / 4
            is_at_rest = rest >= max(LOOK_SECONDS, wanted)
            if is_due and is_at_rest and looks_cut_short(self._savers):
                if in_a_hurry:
                    is_at_rest = False  # it is sent, but the rest of it may never come
                elif now < due + min(1.5 * self._every, DOUBT_SECONDS):
                    continue
                else:
                    self._say_once(SAVED_IN_DOUBT)
            if is_due and (is_at_rest or in_a_hurry or now > due + PATIENCE_SECONDS):
                is_whole = save(self._savers, self._sign_in, Moment.AT_REST if is_at_rest else Moment.WRITING)
                self._report(is_late=not is_at_rest and now > due + 5 * PATIENCE_SECONDS)
                due = time.monotonic() + self._every if is_whole else due

    def _report(self, *, is_late: bool) -> None:
        for saver in self._savers:
            source = saver.upload.source
            if errors := [error for _, error in saver.failures if not isinstance(error, FileNotFoundError)]:
                self._say_once(f"A save failed, and will be tried again. {explained(errors[0])}")
            elif not os.path.lexists(source):
                self._say_once(f"{source} does not exist yet, so nothing was saved from it.")
            elif is_late and saver.watch.moving:
                self._say_once(f"{source} is written all the time, so its saves are not whole. --resume skips them.")

    def _say_once(self, words: str) -> None:
        """Writing to a dead connection can block, which must not hold a save up."""
        if words not in self._said:
            self._said.add(words)
            Thread(target=warn, args=(words,), daemon=True).start()
