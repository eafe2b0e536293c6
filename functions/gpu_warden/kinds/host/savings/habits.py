"""Working out when hosts used to be on, from EC2's CPU readings before each opted in."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.aws.host_metrics import HostMetrics
from gpu_warden.clock import now
from gpu_warden.core.chunks import chunks
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.history import Event
from gpu_warden.core.money.habit import LONGEST_HISTORY, SHORTEST_HISTORY, Habit, habit_from
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.tags import HOST_ROLES, ROLE, STOPPED_ROLES, value_of
from gpu_warden.core.units import DAY, HOUR, MINUTE, floor
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run
from gpu_warden.log import log
from gpu_warden.store.checkpoints import INSTALLED, USAGE_BEGAN, read_checkpoint
from gpu_warden.store.habits import StoredHabits
from gpu_warden.store.history import KEPT_FOR
from gpu_warden.store.uptimes import Uptimes

from ..meter import HostMeter

READINGS_KEPT = 455 * DAY  # by CloudWatch, by the hour
SETTLING = 20 * MINUTE  # for the last readings of an hour to arrive
HOSTS_AT_ONCE = 50  # their hours fit one page


class _Window(NamedTuple):
    start: datetime
    end: datetime
    host_existed: bool  # at its start, for sure
    timezone: str


class HostHabits:
    """It serves one report or one run, and keeps what it has read."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment

    def of(self, stopped: Mapping[str, datetime]) -> dict[str, Habit]:
        """Takes the time of one of our stops of each host. A host whose history cannot be read is left out."""
        stored = {host_id: habit for host_id in stopped if (habit := self._stored.get(host_id))}
        return stored | self._work_out({host_id: stopped[host_id] for host_id in stopped.keys() - stored.keys()})

    def store_new(self, run: Run, stopped: Mapping[str, datetime]) -> None:
        """Stores the habit of each host that has opted in or was stopped, and has none yet."""
        until = run.share(fraction=0.3)
        by_then = {**self._tagged_at, **stopped}
        new = sorted((host_id for host_id in by_then if host_id not in self._stored), key=by_then.__getitem__)
        for batch in chunks(new, size=HOSTS_AT_ONCE):
            if not run.has_time(until):
                return
            for host_id, habit in self._work_out({host_id: by_then[host_id] for host_id in batch}).items():
                if habit.end + SETTLING <= now():
                    self._stored.add(host_id, habit)

    @cached_property
    def _stored(self) -> StoredHabits:
        return StoredHabits(self._deployment.table)

    @cached_property
    def _tagged_at(self) -> dict[str, datetime]:
        """When each host was first seen with a tag that lets us stop it. `watch` changes nobody's habit."""
        table = self._deployment.table
        first_look = read_checkpoint(table, USAGE_BEGAN) or now()
        tagged_at: dict[str, datetime] = {}
        for uptime in Uptimes(table, HostMeter.name).read():
            if value_of(uptime.resource.tags, ROLE) in STOPPED_ROLES:
                tagged_at.setdefault(uptime.resource.id, max(uptime.start, first_look))
        return tagged_at

    @cached_property
    def _installed(self) -> datetime:
        return read_checkpoint(self._deployment.table, INSTALLED) or now() - KEPT_FOR

    def _opted_in(self, host_id: str, by_then: datetime) -> datetime:
        """Uptimes are soon retired, but the history keeps our first stop."""
        by_then = min(by_then, self._tagged_at.get(host_id, by_then))
        stops = {Event.STOPPED, Event.TERMINATED}
        first = self._deployment.history.first(host_id, stops, self._installed, by_then)
        return first.at if first else by_then

    def _work_out(self, opted_in_by: Mapping[str, datetime]) -> dict[str, Habit]:
        try:
            hosts = {host.id: host for host in self._deployment.instances.by_id(opted_in_by)}
        except FAILURES as error:
            log.warning("Could not read the age of %d hosts: %s", len(opted_in_by), describe(error))
            return {}
        windows = {
            host_id: self._window(hosts.get(host_id), self._opted_in(host_id, by_then))
            for host_id, by_then in opted_in_by.items()
        }
        return dict(self._read(windows))

    def _window(self, host: Host | None, opted_in: datetime) -> _Window:
        end = floor(opted_in, HOUR)
        start = max(end - LONGEST_HISTORY, floor(now() - READINGS_KEPT, HOUR) + HOUR)
        zone = self._deployment.settings.timezone
        if not host:
            return _Window(start, end, host_existed=False, timezone=zone.key)
        policy = resolve_policy(host.tags, self._deployment.settings, now(), instance_type=host.type, roles=HOST_ROLES)
        created = min(filter(None, (volume.attached_at for volume in host.volumes)), default=None)
        start = max(start, floor(created or start, HOUR))
        zone = policy.hours.zone if policy.hours else zone
        return _Window(start, end, host_existed=bool(created), timezone=zone.key)

    def _read(self, windows: Mapping[str, _Window]) -> Iterator[tuple[str, Habit]]:
        """Hosts that opted in in the same week share a call."""
        by_week = defaultdict(list)
        for host_id, window in windows.items():
            if window.end - window.start < SHORTEST_HISTORY:
                yield host_id, habit_from((), *window)
            else:
                by_week[floor(window.end, 7 * DAY)].append(host_id)
        for host_ids in by_week.values():
            for batch in chunks(host_ids, size=HOSTS_AT_ONCE):
                yield from self._read_batch(batch, windows)

    def _read_batch(self, host_ids: Collection[str], windows: Mapping[str, _Window]) -> Iterator[tuple[str, Habit]]:
        start = min(windows[host_id].start for host_id in host_ids)
        end = max(windows[host_id].end for host_id in host_ids)
        for host_id, samples in self._deployment.service(HostMetrics).cpu_samples(host_ids, start, end, HOUR).items():
            if not samples.failed:
                yield host_id, habit_from(samples.points, *windows[host_id])
