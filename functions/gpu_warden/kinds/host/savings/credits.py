"""A host's stop earns the hours in which it used to be on. Its would-be stop earns those in which it is seen idle."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import zip_longest

from gpu_warden.aws.clients import FAILURES
from gpu_warden.aws.host_metrics import HostMetrics
from gpu_warden.clock import now
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.money.credit import LONGEST_CREDIT, LONGEST_REACH, Basis, Credit
from gpu_warden.core.money.habit import Habit
from gpu_warden.core.money.ledger import EVENTS, CreditRules
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.timeline import long_breaks
from gpu_warden.store.records import Records

from ..meter import HostMeter
from ..model.state import HostState
from .habits import HostHabits
from .rules import Unwatched, is_open_ended, limited, while_watched
from .spot import PricesOf, spot_prices
from .unseen_boots import earlier_ends

_OPENING = (Event.STOPPED, Event.TERMINATED, Event.WOULD_STOP)


class HostCredits(CreditRules):
    def __init__(self, deployment: Deployment, records: Records[HostState]) -> None:
        self._deployment = deployment
        self._records = records
        self._habits = HostHabits(deployment)

    def for_each(self, histories: Sequence[Sequence[Entry]], end: datetime) -> Iterator[CreditRules]:
        stopped = {entries[0].resource.id: stop.at for entries in histories if (stop := _first_stop(entries))}
        habits = self._habits.of(stopped)
        stops = (stop for entries in histories for stop in self._ended_stops(entries, end))
        ends = defaultdict(list)
        for entry in earlier_ends(self._deployment.service(HostMetrics), stops, self.breaks):
            ends[entry.resource.id].append(entry)
        opening = [entry for entries in histories for entry in entries if entry.event in _OPENING]
        prices = spot_prices(self._deployment, opening, end)
        host_ids = (entries[0].resource.id for entries in histories)
        return (_OneHost(self, habits.get(host_id), ends[host_id], prices, end) for host_id in host_ids)

    def _ended_stops(self, entries: Sequence[Entry], end: datetime) -> Iterator[tuple[Entry, datetime]]:
        """Yields each stop that no longer holds, with the time by which it was over, or else with `end`."""
        turns = [entry for entry in entries if entry.event in EVENTS] if self.breaks else []
        for stop, following in zip_longest(turns, turns[1:]):
            if stop.event is Event.STOPPED and (following or (stop.resource.id, stop.at) not in self._holding):
                yield stop, following.at if following else end

    def limit(self, stop: Entry, end: datetime) -> Entry:
        """Takes the last stop before `end`, and looks for what became of it where that could matter."""
        host_id = stop.resource.id
        if end <= stop.at + LONGEST_CREDIT or (host_id, stop.at) in self._holding:
            return stop
        return limited(stop, self._deployment.history.first(host_id, EVENTS, end, now()))

    @cached_property
    def breaks(self) -> list[Unwatched]:
        breaks = (gap for gap in long_breaks(self._deployment.table) if gap.meter == HostMeter.name)
        return sorted((Unwatched(gap.start, gap.end) for gap in breaks), key=lambda gap: gap.start)

    @cached_property
    def _holding(self) -> set[tuple[str, datetime]]:
        """The stops and would-be stops that have not ended. If sweeps have ceased, EC2 is asked about the stops."""
        records = self._records.all()
        stops = {record.resource.id: record.state.stop.at for record in records if record.state.stop}
        if any(not gap.end for gap in self.breaks):
            stops = self._still_down(stops)
        would_stops = ((record.resource.id, record.would_stop.at) for record in records if record.would_stop)
        return {*stops.items(), *would_stops}

    def _still_down(self, stops: Mapping[str, datetime]) -> dict[str, datetime]:
        try:
            hosts = self._deployment.instances.by_id(stops)
        except FAILURES:
            return {}
        return {host.id: stops[host.id] for host in hosts if host.is_down and host.booted < stops[host.id]}


class _OneHost(CreditRules):
    def __init__(
        self, hosts: HostCredits, habit: Habit | None, earlier: Sequence[Entry], prices: PricesOf, end: datetime
    ) -> None:
        self._hosts = hosts
        self._habit = habit
        self._earlier_ends = earlier
        self._prices_after = prices
        self._end = end

    def complete(self, entries: Sequence[Entry]) -> list[Entry]:
        noted = (entry for entry in entries if entry.event in EVENTS)
        turns = sorted([*noted, *self._earlier_ends], key=lambda entry: entry.at)
        for number, entry in enumerate(turns):
            if is_open_ended(entry):
                is_last = number == len(turns) - 1
                turns[number] = self._hosts.limit(entry, self._end) if is_last else limited(entry, turns[number + 1])
        if any(entry.event is Event.WOULD_STOP for entry in turns):
            turns = list(while_watched(turns, self._hosts.breaks))
        others = (entry for entry in entries if entry.event not in EVENTS)
        return sorted([*turns, *others], key=lambda entry: entry.at)

    def saved_by(self, stop: Entry) -> Credit:
        flat = replace(Credit.flat(stop), price_changes=self._prices_after(stop))
        if not self._habit:
            return replace(flat, end=stop.at + LONGEST_REACH, basis=Basis.UNREAD)
        if not self._habit.on:
            return flat
        return replace(flat, end=stop.at + self._habit.reach, basis=Basis.HABIT, habit=self._habit)

    def would_save(self, stop: Entry) -> Credit:
        end = stop.at + LONGEST_REACH
        return Credit(stop.resource, stop.at, end, stop.resource.hourly, price_changes=self._prices_after(stop))


def _first_stop(entries: Sequence[Entry]) -> Entry | None:
    return next((entry for entry in entries if entry.event in (Event.STOPPED, Event.TERMINATED)), None)
