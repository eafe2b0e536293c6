"""A log of nvidia-smi, reduced to what the agent would have published: one sample of each card a minute."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from gpu_warden.core.facts.signals import GPU_PERIOD, LONGEST_GAP, Point, Series
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.units import format_duration, plural

from .smi_lines import Damage, Sample, Skipped, samples

MOST_CARDS = 64
NEXT_CARD = 0.9  # seconds within which nvidia-smi reads the next card
# With more unreadable values than both of these, the log is in some other form.
MOST_UNREADABLE = 10
MOST_UNREADABLE_SHARE = 0.05


class Log(NamedTuple):
    gpus: int
    series: Series
    memory_total: list[Point]
    idle_cards: list[Point]
    caveats: list[str]


@dataclass
class _Minutes:
    idle_percent: float
    seen: int = 0
    thinned: int = 0
    cards: dict[str, int] = field(default_factory=dict)  # a bit for each
    sampled: dict[datetime, int] = field(default_factory=dict)  # those bits
    round_reached: dict[datetime, float] = field(default_factory=dict)  # a second; only without an index column
    peaks: dict[datetime, float] = field(default_factory=dict)
    idle: Counter[datetime] = field(default_factory=Counter)
    unread: set[datetime] = field(default_factory=set)
    memory: dict[datetime, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, sample: Sample) -> None:
        minute, _, card, percent, megabytes = sample
        self.seen += 1
        bit = self.cards.setdefault(card, 1 << len(self.cards))
        if len(self.cards) > MOST_CARDS:
            raise Unreadable(f"it names over {MOST_CARDS} GPUs, but a file must hold one host")
        if not self._is_first(sample, bit):
            self.thinned += 1
            return
        self.sampled[minute] = self.sampled.get(minute, 0) | bit
        if megabytes is not None:
            self.memory[minute][card] = max(megabytes, self.memory[minute].get(card, 0))
        if percent is None:
            self.unread.add(minute)
            return
        self.peaks[minute] = max(percent, self.peaks.get(minute, 0))
        if card:
            self.idle[minute] += percent < self.idle_percent
        else:
            self.idle[minute] = int(self.peaks[minute] < self.idle_percent)

    def _is_first(self, sample: Sample, bit: int) -> bool:
        """Without an index column, lines in quick succession may be different cards, so all of them count."""
        if sample.card:
            return not self.sampled.get(sample.minute, 0) & bit
        if abs(sample.second - self.round_reached.setdefault(sample.minute, sample.second)) >= NEXT_CARD:
            return False
        self.round_reached[sample.minute] = sample.second
        return True


def read_log(lines: Iterable[str], idle_percent: float) -> Log:
    damage = Damage(lines=Skipped(), values=Skipped())
    minutes = _Minutes(idle_percent)
    for sample in samples(lines, damage):
        minutes.add(sample)
    _check(minutes, damage)
    times = sorted(minutes.peaks)
    gpus = len(minutes.cards)
    everyone = (1 << gpus) - 1
    partial = {at for at in times if minutes.sampled[at] != everyone or at in minutes.unread}
    series = Series(since=times[0], points=[Point(at, minutes.peaks[at]) for at in times], partial=partial)
    memory = sorted(minutes.memory.items())
    return Log(
        gpus=gpus,
        series=series,
        memory_total=[Point(at, sum(held.values())) for at, held in memory if len(held) == gpus],
        idle_cards=[Point(at, minutes.idle[at]) for at in times],
        caveats=list(_caveats(series, minutes, damage.lines)),
    )


def _check(minutes: _Minutes, damage: Damage) -> None:
    tolerated = max(MOST_UNREADABLE, MOST_UNREADABLE_SHARE * minutes.seen) if minutes.seen else 0
    if damage.values.count > tolerated:
        raise Unreadable(f"{plural(damage.values.count, 'line')} cannot be read. The first is {damage.values.first}")
    if minutes.unread and not minutes.peaks:
        raise Unreadable("utilization.gpu is N/A throughout, as it is with MIG: unknown, not idle")
    if not minutes.peaks:
        raise Unreadable("it has no samples")
    step = min((later - earlier for earlier, later in pairwise(sorted(minutes.peaks))), default=GPU_PERIOD)
    if step > LONGEST_GAP + GPU_PERIOD:
        raise Unreadable(f"its samples are {format_duration(step)} or more apart, and the rules need one every 5m")


def _caveats(series: Series, minutes: _Minutes, skipped: Skipped) -> Iterator[str]:
    if "" in minutes.cards:
        yield "it has no index column, so its GPU-hours are those of one GPU"
    if minutes.thinned > minutes.seen * 0.6:
        yield "only the first sample of each minute counts, because the agent would miss the bursts between them"
    if (share := len(series.partial) / len(series.points)) >= 0.05:
        yield f"in {share:.0%} of its minutes some GPU has no reading, which is unknown, not idle"
    if skipped.count:
        yield f"{plural(skipped.count, 'line')} counted as no reading. The first is {skipped.first}"
