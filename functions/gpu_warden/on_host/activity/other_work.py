"""CPU work that is not ours. The host's metrics cannot show it while we upload."""

from __future__ import annotations

import os
import time
from collections import deque
from threading import Thread

from ..system import ROOT, text_of

MEAN_OF_MINUTES = 5


class OtherWork:
    """We run with a low priority, which Linux counts apart. So the `user` time of /proc/stat is all other people's."""

    def __init__(self, cores: float) -> None:
        self._cores = cores
        self._samples: deque[float] = deque(maxlen=MEAN_OF_MINUTES + 1)
        self.last_seen: int | None = None
        os.nice(10)
        self.sample()
        Thread(target=self._keep_sampling, daemon=True).start()

    def sample(self) -> None:
        user_ticks = text_of(ROOT / "proc/stat").split()[1]
        self._samples.append(int(user_ticks) / os.sysconf("SC_CLK_TCK"))
        if self._samples[-1] - self._samples[0] >= self._cores * MEAN_OF_MINUTES * 60:
            self.last_seen = int(time.time())

    def _keep_sampling(self) -> None:
        while True:
            time.sleep(60)
            self.sample()
