"""What gpu-warden itself cost. Each day goes by what ran on it, so a later fleet does not change it."""

from datetime import date, datetime, timedelta

from gpu_warden.aws.snapshots import Snapshots
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import billed
from gpu_warden.core.history import Event
from gpu_warden.core.money.arithmetic import MONTH_HOURS
from gpu_warden.core.money.daily import hours_by_day, midnight
from gpu_warden.core.money.own_cost import COST_EXPLORER, SNAPSHOT_GIGABYTE, CopyCosts, monthly_cost
from gpu_warden.core.record import LONGEST_RUN
from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import ROLE, Role, value_of
from gpu_warden.core.units import DAY, SECOND
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds import all_reporters, kind_named
from gpu_warden.store.checkpoints import INSTALLED, USAGE_BEGAN, read_checkpoint
from gpu_warden.store.uptimes import Uptimes
from gpu_warden.store.usage import read_days


def require_usage_record(deployment: Deployment) -> None:
    """Refuses a stack that watches a fleet and records no usage, since its cost would come out too low."""
    began = read_checkpoint(deployment.table, USAGE_BEGAN)
    if not began and any(kind_named(deployment, name).records.all() for name in ("host", "endpoint")):
        raise Refused("Our own cost is unknown without a usage record. Run `make deploy`, and wait for a sweep.")


def own_cost_between(deployment: Deployment, start: datetime, end: datetime, copies: CopyCosts) -> float:
    """`copies` has been shown the history up to the period's end."""
    if end < now() - LONGEST_RUN:
        for entries in deployment.history.by_resource(end, now(), events={Event.COPY_DELETED}):
            copies.add_entries(entry for entry in entries if entry.at > end)
    for record in kind_named(deployment, "host").records.all():
        for copy in record.state.copies:
            copies.add_kept(copy.size, since=copy.made, until=end)
    return copies.dollars + _running_cost(deployment, start, end)


def _running_cost(deployment: Deployment, start: datetime, end: datetime) -> float:
    """Days before the usage record began are taken to be like its first."""
    start = max(start, read_checkpoint(deployment.table, INSTALLED) or start)
    began = read_checkpoint(deployment.table, USAGE_BEGAN) or now()
    hourly = {day: recorded.own_hourly for day, recorded in read_days(deployment.table).items()}
    cost = 0.0
    for day, hours in hours_by_day(start, end):
        like = max(day, began.date())
        if like not in hourly:
            hourly[like] = own_hourly_on(deployment, like)
        cost += hourly[like] * hours
    return cost


def own_hourly_on(deployment: Deployment, day: date) -> float:
    start = midnight(day)
    end = max(start + SECOND, min(start + DAY, now()))

    def mean_count(meter: str) -> float:
        uptimes = Uptimes(deployment.table, meter).read()
        opted_in = (uptime for uptime in uptimes if value_of(uptime.resource.tags, ROLE) in tuple(Role))
        return sum((uptime.time_within(start, end) for uptime in opted_in), timedelta(0)) / (end - start)

    snapshots = (
        snapshot
        for snapshot in deployment.service(Snapshots).ours()
        if snapshot.began < end and snapshot.status != "error"
    )
    gigabytes = sum(
        snapshot.gigabytes * ((end - max(start, snapshot.began)) / (end - start)) for snapshot in billed(snapshots)
    )
    monthly = sum(monthly_cost(hosts=mean_count("host"), endpoints=mean_count("endpoint")).values())
    monthly += gigabytes * SNAPSHOT_GIGABYTE
    monthly += COST_EXPLORER if deployment.settings.digest.cost_explorer else 0
    monthly += sum(reporter.own_monthly_cost(start, end) for reporter in all_reporters(deployment))
    return monthly / MONTH_HOURS
