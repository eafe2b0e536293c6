"""Turning uptimes and readings into the daily usage record. A run that is cut short is carried on by the next."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime

from gpu_warden.aws.clients import chunks, describe
from gpu_warden.core.money.daily import DailyUsage, RecordedDay, days_between, midnight, usage_of
from gpu_warden.core.money.uptime import Readings, Uptime
from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.meter import REMEMBERED, Meter, note_uptimes
from gpu_warden.engine.run import Run, now
from gpu_warden.kinds import all_meters
from gpu_warden.store.checkpoints import USAGE_BEGAN, USAGE_RECORDED, read_checkpoint, write_checkpoint
from gpu_warden.store.uptimes import Uptimes
from gpu_warden.store.usage import add_usage, close_day, read_usage

from .own_cost import own_hourly_on

SETTLING = 30 * MINUTE  # after midnight, for the last readings to arrive
PATIENCE = 2 * DAY  # then a day is recorded without what still cannot be read
RESOURCES_AT_ONCE = 100


def record_days(run: Run, time_share: float) -> None:
    deployment = run.deployment
    until = run.share(fraction=time_share)
    days = [day for day in _open_days(deployment) if midnight(day) + DAY + SETTLING <= now()]
    for meter in all_meters(deployment) if days else ():
        note_uptimes(run, meter, time_share=time_share / 6)
    for day in days:
        if not _record(run, day, until):
            return
        write_checkpoint(deployment.table, USAGE_RECORDED, midnight(day) + DAY)
        for meter in all_meters(deployment):
            uptimes = Uptimes(deployment.table, meter.name)
            uptimes.delete([one for one in uptimes.read() if one.end and one.end < midnight(day) + DAY - REMEMBERED])


def first_open_day(deployment: Deployment) -> date | None:
    """None until the stack has looked for the first time."""
    since = read_checkpoint(deployment.table, USAGE_RECORDED) or read_checkpoint(deployment.table, USAGE_BEGAN)
    return since.date() if since else None


def _open_days(deployment: Deployment) -> list[date]:
    first = first_open_day(deployment)
    return days_between(midnight(first), now()) if first else []


def _record(run: Run, day: date, until: datetime) -> bool:
    """Whether the day is now complete."""
    table = run.deployment.table
    can_wait = now() < midnight(day) + DAY + PATIENCE
    reader = DayReader(run.deployment, day, skips_unreadable=can_wait)
    for usage in reader.measure(known={one.resource.id for one in read_usage(table, day, gaps=[])}):
        add_usage(table, day, usage)
        if not run.has_time(until):
            return False
    for gap in reader.gaps:
        run.fail("the usage record", gap)
    if reader.gaps and can_wait:
        return False
    close_day(table, day, RecordedDay(own_hourly=own_hourly_on(run.deployment, day), gaps=tuple(reader.gaps[:20])))
    return True


@dataclass
class DayReader:
    """It only reads, so commands use it too, for days that are not yet recorded."""

    deployment: Deployment
    day: date
    skips_unreadable: bool = False  # if not, a resource whose readings failed counts as unmeasured
    gaps: list[str] = field(default_factory=list)

    def measure(self, known: Collection[str]) -> Iterator[list[DailyUsage]]:
        """A few resources at a time, without those that are known."""
        for meter in all_meters(self.deployment):
            try:
                by_resource = self._uptimes(meter, known)
                for batch in chunks(by_resource, size=RESOURCES_AT_ONCE):
                    yield self._usage(meter, [uptime for uptimes in batch for uptime in uptimes])
            except Exception as error:  # one sort of resource must not cost the others their record
                self._report(meter.name, f"Not every {meter.name} could be read: {describe(error)}")

    @property
    def _span(self) -> tuple[datetime, datetime]:
        return midnight(self.day), min(midnight(self.day) + DAY, now())

    def _uptimes(self, meter: Meter, known: Collection[str]) -> list[list[Uptime]]:
        start, end = self._span
        by_resource = defaultdict(list)
        for uptime in (*Uptimes(self.deployment.table, meter.name).read(), *meter.look_back(start, self._report)):
            if uptime.instances and uptime.time_within(start, end) and uptime.resource.id not in known:
                by_resource[uptime.resource.id].append(uptime)
        return list(by_resource.values())

    def _usage(self, meter: Meter, uptimes: list[Uptime]) -> list[DailyUsage]:
        start, end = self._span
        readings = meter.readings(uptimes, start, end)
        failed = sorted({resource_id for (resource_id, _), one in readings.items() if one.failed})
        if failed:
            others = f" and {len(failed) - 1} more" if failed[1:] else ""
            self._report(failed[0], f"The readings of {failed[0]}{others} could not be read.")
        skipped = failed if self.skips_unreadable else ()
        measured = ((one, readings.get(one.key, Readings())) for one in uptimes if one.resource.id not in skipped)
        return usage_of(measured, start, end, idle_percent=self.deployment.settings.idle.gpu_percent)

    def _report(self, what: str, why: str) -> None:
        self.gaps.append(f"{self.day}: {why}")
