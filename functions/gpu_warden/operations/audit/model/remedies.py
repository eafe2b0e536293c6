"""Each resource's line of the audit: its waste pattern, and the one remedy that is counted for it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from operator import itemgetter
from zoneinfo import ZoneInfo

from gpu_warden.core.facts.signals import Point
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.money.audit import IdleStops, Line, Market, Remedy
from gpu_warden.core.money.usage import WEEK, Usage
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import HOURS, ROLE, Role, value_of
from gpu_warden.core.units import DAY, HOUR, dollars, format_duration, plural

from .host_remedies import guessed_remedy, host_remedy, how_to_measure, stopping_remedy
from .idle_nodes import hyperpod_remedy
from .idle_stops import Guess

QUIET_SHARE = 0.05  # a night holds at most this share of the requests
ENOUGH_ZEROS = 0.95  # of an unused endpoint's hours have a reading of its requests
SHORTEST_NIGHT = 4  # hours
ENOUGH_HISTORY = DAY
FEWEST_JOB_READINGS = 12  # an hour; a shorter job may have been all start-up
COSTLY_POOLS = 0.1  # of a task's cost


def line_for(
    usage: Usage,
    market: Market,
    settings: Settings,
    end: datetime,
    stops: IdleStops | None = None,
    guess: Guess | None = None,
) -> Line:
    if usage.kind == "host" and not (usage.is_gone or usage.prepaid):
        remedy = _host(usage, stops, guess, market, settings, end)
    else:
        remedy = _remedy(usage, settings, end)
    guess = None if remedy.is_move else guess  # a move's saving is for all its hours
    evidence = " ".join([remedy.evidence, *_limits(usage)])
    return Line(
        resource=usage.resource,
        kind=usage.kind,
        usage_type=usage.usage_type,
        gpus=usage.gpus,
        percent=usage.percent,
        p95=usage.p95,
        peak_memory_mb=usage.peak_memory_mb,
        cost=usage.monthly_cost,
        waste=usage.monthly_waste,
        effective_gpu_hour=usage.effective_gpu_hour,
        per_thousand_requests=usage.per_thousand_requests,
        hours_tag=_hours_tag(usage, settings.timezone),
        uptimes=usage.uptimes,
        hours=usage.hours,
        to_month=usage.to_month,
        has_short_history=usage.has_short_history,
        is_gone=usage.is_gone,
        is_brand_new=usage.is_running and usage.has_short_history and not usage.is_scaled_up,
        remedy=replace(remedy, evidence=evidence),
        hourly_percent=_by_hour(usage.mean, end - WEEK, WEEK // HOUR),
        measured_gpu_hours=usage.gpu_hours.measured,
        idle_gpu_hours=usage.gpu_hours.idle,
        stops=stops,
        probably_idle=guess.stops.monthly if guess else None,
        probably_in_use=times(usage.resource.hourly, guess.busy_hours * usage.to_month) if guess else None,
    )


def _host(
    usage: Usage, stops: IdleStops | None, guess: Guess | None, market: Market, settings: Settings, end: datetime
) -> Remedy:
    """An agent that has only just begun says too little for a move, or to call the host in use."""
    is_new = usage.history < ENOUGH_HISTORY
    if usage.percent is not None and usage.measured_hours >= min(ENOUGH_HISTORY / HOUR, usage.hours / 2):
        remedy = None if is_new else host_remedy(usage, stops, market, settings.idle, end)
        return remedy or Remedy("too little history" if is_new else "in use", _mean_use(usage))
    stopping = None if is_new else stopping_remedy(usage, stops, settings.idle)
    if stopping and stopping.monthly:
        return stopping
    return (guess and guessed_remedy(usage, guess)) or _unknown(usage)


def _remedy(usage: Usage, settings: Settings, end: datetime) -> Remedy:
    if usage.kind == "reservation":
        return _reservation(usage)
    if usage.is_gone:
        return Remedy("gone", f"It ran for {usage.hours:,.1f} hours this week, and is gone or has no GPUs now.")
    if usage.kind == "hyperpod" and (remedy := hyperpod_remedy(usage, end)):
        return remedy
    if usage.prepaid:
        return Remedy("prepaid", f"{_mean_use(usage)} It runs in {usage.prepaid}, so stopping it saves nothing.")
    if usage.kind in ("processing", "training"):
        return _job(usage)
    is_new = usage.history < ENOUGH_HISTORY
    if usage.kind == "endpoint" and not is_new and (remedy := _provisioned_for_peak(usage, settings.timezone)):
        return remedy
    if usage.percent is None:
        return _unknown(usage)
    if is_new:
        return Remedy("too little history", _mean_use(usage))
    why = "It has no request metrics." if usage.requests is None else "It has no long quiet time each day."
    return Remedy("in use" if usage.percent >= 30 else "underused", f"{_mean_use(usage)} {why}")


def _mean_use(usage: Usage) -> str:
    return "It has no GPU metrics." if usage.percent is None else f"Its GPUs average {usage.percent:.0f}%."


def _job(usage: Usage) -> Remedy:
    """A mean near zero may hide short bursts, so only a job whose GPUs never stirred is taken to need none."""
    runs = len({uptime.resource.id for uptime in usage.uptimes})
    evidence = f"It had {plural(runs, 'run')} this week. {_mean_use(usage)}"
    pools = [uptime for uptime in usage.uptimes if uptime.is_idle]
    if pools:
        evidence += f" Warm pools were billed for {sum(pool.billed_hours for pool in pools):,.1f} idle instance-hours."
    kept_warm = times(total(pool.list_cost for pool in pools), usage.to_month)
    if kept_warm and kept_warm >= COSTLY_POOLS * (usage.monthly_cost or 0):
        action = "Drop its KeepAlivePeriodInSeconds, if each run can wait some minutes for its instances."
        return Remedy("idle warm pools", evidence, action, kept_warm)
    if usage.percent is None:
        return Remedy("unknown", evidence)
    if len(usage.mean) >= FEWEST_JOB_READINGS and not any(point.value for point in usage.mean):
        return Remedy("GPU not used", evidence, "Check that its code uses the GPU. If it needs none, use a CPU type.")
    return Remedy("underused" if usage.percent < 30 else "in use", evidence)


def _limits(usage: Usage) -> Iterator[str]:
    """Says how its monthly cost was reached, where that is not simply from its week."""
    history = format_duration(usage.history)
    if usage.is_scaled_up:
        yield f"It has only {history} of history, which stands for a whole week."
    elif usage.has_short_history:
        yield f"It has only {history} of history, so its cost counts only the {usage.hours:,.1f} hours that were seen."
    if usage.kind == "host" and not usage.is_gone and usage.was_resized:
        yield "It was resized this week, and its month is at today's type."
    if any(uptime.is_assumed for uptime in usage.uptimes):
        yield "No readings show its past count of instances, so today's stands in."


def _unknown(usage: Usage) -> Remedy:
    monthly = usage.monthly_cost
    cost = "Its price is unknown." if monthly is None else f"It costs {dollars(monthly, ' a month')}."
    if usage.kind == "notebook":
        tags = _missing_tags(usage, Role.DEV, "Mon-Fri 08:00-20:00")
        action = tags and f"Tag it {tags}, or turn on Studio's idle shutdown."
        return Remedy("unknown", f"A notebook's activity cannot be seen from outside. {cost}", action)
    if usage.activity and usage.activity.failed:
        return Remedy("unknown", f"Its metrics could not be read. {cost}")
    seen = "It has too few GPU readings." if usage.peak else "It has no GPU metrics."
    actions = {
        "host": how_to_measure(usage),
        "hyperpod": "On EKS, install Container Insights, and the audit judges each node. On Slurm, see its Prometheus.",
    }
    return Remedy("unknown", f"{seen} {cost}", actions.get(usage.kind, ""))


def _missing_tags(usage: Usage, role: Role, hours: str) -> str:
    """Hours that it has already are its owner's choice."""
    tags = usage.resource.tags
    is_set = {f"{ROLE} = {role}": value_of(tags, ROLE) == role, f"{HOURS} = {hours}": value_of(tags, HOURS)}
    return " and ".join(tag for tag in is_set if not is_set[tag])


def _reservation(usage: Usage) -> Remedy:
    unused_hours = sum(uptime.billed_hours for uptime in usage.uptimes)
    if not unused_hours:
        return Remedy("in use", "All of its instances were in use.")
    evidence = f"{unused_hours:,.1f} of its instance-hours went unused this week."
    if usage.is_gone:
        return Remedy("gone", f"{evidence} It has ended.")
    if usage.prepaid:
        return Remedy("unused block", f"{evidence} It is already paid and cannot be cancelled, so use it.")
    action = "Shrink or cancel it, if you can do without that capacity. The saving is for instances that never ran."
    monthly = sum(point.value for point in usage.removable or ()) * usage.to_month
    return Remedy("unused reservation", evidence, action, None if usage.monthly_cost is None else monthly)


def _quietest_hours(requests: Sequence[Point], zone: ZoneInfo) -> tuple[int, int] | None:
    """Returns the first hour and the length of the longest daily stretch with hardly any requests."""
    counts: Counter[int] = Counter()
    for at, count in requests:
        counts[at.astimezone(zone).hour] += round(count)
    for length in range(20, SHORTEST_NIGHT - 1, -1) if counts.total() else ():
        load, first = min((sum(counts[(first + n) % 24] for n in range(length)), first) for first in range(24))
        if load <= QUIET_SHARE * counts.total():
            return first, length
    return None


def _hours_tag(usage: Usage, zone: ZoneInfo) -> str:
    if usage.history < ENOUGH_HISTORY or not (night := _quietest_hours(usage.requests or (), zone)):
        return ""
    return f"daily {sum(night) % 24:02}:00-{night[0]:02}:00 {zone.key}"


def _unused_endpoint(usage: Usage) -> Remedy:
    """One that CloudFormation or another service owns would not be deleted, whatever its role."""
    tags = usage.resource.tags
    action = "Delete it, if nobody needs it."
    if value_of(tags, ROLE) != Role.DEV and not any(key.lower().startswith("aws:") for key in tags):
        action += f" Or tag it {ROLE} = {Role.DEV}, so that it is switched off while unused."
    return Remedy("unused", "It had no request this week.", action, usage.monthly_cost)


def _provisioned_for_peak(usage: Usage, zone: ZoneInfo) -> Remedy | None:
    if usage.requests and not any(point.value for point in usage.requests):
        return _unused_endpoint(usage) if len(usage.requests) >= ENOUGH_ZEROS * (usage.history // HOUR) else None
    if not (night := _quietest_hours(usage.requests or (), zone)):
        return None
    first, length = night
    evidence = f"Under {QUIET_SHARE:.0%} of its requests come in the {length} hours from {first:02}:00."
    if not (tags := _missing_tags(usage, Role.INFERENCE, _hours_tag(usage, zone))):
        return Remedy("managed", f"{evidence} It already has hours.")
    at_night = (cost for at, cost in usage.removable or () if (at.astimezone(zone).hour - first) % 24 < length)
    monthly = None if usage.removable is None else sum(at_night) * usage.to_month
    return Remedy("provisioned for peak", evidence, f"Tag it {tags}", monthly)


def _by_hour(points: Sequence[Point], start: datetime, hours: int) -> list[float | None]:
    """The points are oldest first."""
    edges = [bisect_left(points, start + hour * HOUR, key=itemgetter(0)) for hour in range(hours + 1)]
    values = [point.value for point in points]
    return [sum(values[first:end]) / (end - first) if end > first else None for first, end in pairwise(edges)]
