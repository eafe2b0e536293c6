"""The limits, tracking and scheduled actions that a unit should have now, by its tags and its state at opt-in."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from importlib.resources import files
from zoneinfo import ZoneInfo

from gpu_warden.core.hours import DAY_MINUTES, DAY_NAMES, WEEK_MINUTES, Hours, Span
from gpu_warden.core.policy import Policy
from gpu_warden.core.settings import Endpoints
from gpu_warden.core.tags import Limits
from gpu_warden.core.units import DAY, MINUTE

from .facts import CLOSE, GPU_METRICS, OPEN, Scaling, Scheduled, Tracking, Unit, UnitType
from .state import UnitState

NEAR_CLOCK_CHANGE = 3 * DAY
NEVER_MANAGED = {
    UnitType.SERVERLESS: "it scales by itself and has no GPU",
    UnitType.SHADOW: "it belongs to a shadow test, and is billed until that ends",
    UnitType.BURSTABLE: "SageMaker cannot autoscale burstable types",
}


@dataclass(frozen=True)
class Plan:
    day: Limits
    night: Limits
    due: Limits
    until: datetime | None  # when the due limits next change
    tracking: Tracking | None
    actions: Mapping[str, Scheduled]

    @property
    def wake(self) -> bool:
        return self.day.low == 0 or self.night.low == 0


def unmanageable(unit: Unit, state: UnitState, policy: Policy) -> str:
    """Why the unit is only reported, if it is."""
    if unit.kind in NEVER_MANAGED:
        return NEVER_MANAGED[unit.kind]
    if unit.fleet.gpus == 0 and unit.kind in (UnitType.PLAIN, UnitType.MULTI_MODEL):
        return "it has no GPU whose use could be tracked"
    if not _asked_for(state, policy).high:
        return "it had no capacity when it opted in. Give it daytime limits with gpu-warden:capacity = 1-2"
    return ""


def plan(
    unit: Unit, scaling: Scaling, state: UnitState, policy: Policy, now: datetime, is_resting: bool = False
) -> Plan:
    """`is_resting` is for a dev endpoint that has had no request for its whole window."""
    floor = 0 if unit.can_reach_zero else 1
    asked = _asked_for(state, policy)
    day = night = Limits(0 if is_resting and not floor else max(floor, asked.low), asked.high)
    hours = serving_hours(policy.hours, policy.scaling.warm_up, now) if policy.hours else None
    if hours and hours.spans:
        closes = policy.closed_after_hours and unit.kind is UnitType.COMPONENT and unit.can_reach_zero
        night = Limits(low=0, high=0) if closes else Limits(low=floor, high=day.high)
    tracking = None if scaling.their_tracking or scaling.their_steps else _tracking(unit, scaling, policy.scaling)
    if not hours or night == day:
        return Plan(day=day, night=day, due=day, until=None, tracking=tracking, actions={})
    due = day if hours.is_open(now) else night
    actions = scheduled_actions(hours, day, night)
    return Plan(day=day, night=night, due=due, until=next_change(hours, now), tracking=tracking, actions=actions)


def _asked_for(state: UnitState, policy: Policy) -> Limits:
    return policy.capacity or state.original or Limits(min(2, state.count), state.count)


def _tracking(unit: Unit, scaling: Scaling, settings: Endpoints) -> Tracking:
    tracking = partial(
        Tracking,
        out_seconds=int(settings.scale_out_cooldown.total_seconds()),
        in_seconds=int(settings.scale_in_cooldown.total_seconds()),
    )
    endpoint = ("EndpointName", unit.endpoint)
    if unit.kind is UnitType.COMPONENT:
        return tracking("SageMakerInferenceComponentConcurrentRequestsPerCopyHighResolution", settings.concurrency)
    if unit.kind is UnitType.ASYNC:
        metric = "ApproximateBacklogSizePerInstance"
        return tracking(metric, settings.backlog, namespace="AWS/SageMaker", dimensions=(endpoint,))
    if unit.fleet.gpus:  # the metric is summed over an instance's GPUs
        target = settings.gpu_percent * unit.fleet.gpus
        dimensions = (endpoint, ("VariantName", unit.name))
        return tracking("GPUUtilization", target, namespace=GPU_METRICS, dimensions=dimensions)
    if unit.fleet.type and scaling.tracking:  # the type could not be looked up just now
        return scaling.tracking
    return tracking("SageMakerVariantConcurrentRequestsPerModelHighResolution", settings.concurrency)


def serving_hours(hours: Hours, warm_up: timedelta, now: datetime) -> Hours:
    """When the daytime limits hold: from the warm-up on, and right through a change of the clocks.

    AWS does not say what becomes of an action whose time is skipped or repeated, so none is left at such a time.
    """
    warm = hours.also_open((opens - warm_up // MINUTE, opens) for opens, _ in hours.spans)
    if change := _clock_change(hours.zone, now):
        first, end = change
        if any((edge - first) % WEEK_MINUTES < end - first for span in warm.spans for edge in span):
            return warm.also_open([(first - 1, end)])
    return warm


def scheduled_actions(hours: Hours, day: Limits, night: Limits) -> dict[str, Scheduled]:
    """One action for each time of day at which it opens or closes. Openings come first."""
    days: dict[tuple[str, int], list[int]] = defaultdict(list)
    for prefix, side in ((OPEN, 0), (CLOSE, 1)):
        for span in hours.spans:
            weekday, minute = divmod(span[side] % WEEK_MINUTES, DAY_MINUTES)
            days[prefix, minute].append(weekday)
    actions = {}
    for (prefix, minute), weekdays in days.items():
        names = ",".join(DAY_NAMES[weekday][:3].upper() for weekday in sorted(weekdays))
        cron = f"cron({minute % 60} {minute // 60} ? * {names} *)"
        limits = day if prefix == OPEN else night
        actions[f"{prefix}{minute // 60:02}{minute % 60:02}"] = Scheduled(cron, _canonical_name(hours.zone), limits)
    return actions


def next_change(hours: Hours, now: datetime) -> datetime | None:
    return hours.next_closing(now) if hours.is_open(now) else hours.next_opening(now)


def _clock_change(zone: ZoneInfo, now: datetime) -> Span | None:
    """The wall-clock minutes that are skipped or repeated within a few days of now."""
    early = now.astimezone(UTC).replace(second=0, microsecond=0) - NEAR_CLOCK_CHANGE
    late = early + 2 * NEAR_CLOCK_CHANGE
    before, after = (moment.astimezone(zone).utcoffset() or timedelta(0) for moment in (early, late))
    if before == after:
        return None
    while late - early > MINUTE:
        middle = early + (late - early) // MINUTE // 2 * MINUTE
        if middle.astimezone(zone).utcoffset() == before:
            early = middle
        else:
            late = middle
    wall = late + min(before, after)
    first = wall.weekday() * DAY_MINUTES + wall.hour * 60 + wall.minute
    return first, first + abs(after - before) // MINUTE


def _canonical_name(zone: ZoneInfo) -> str:
    """Gives America/Los_Angeles for US/Pacific, since some AWS services know no aliases."""
    return _aliases().get(zone.key, zone.key)


@cache
def _aliases() -> dict[str, str]:
    def rows(name: str) -> list[list[str]]:
        text = files("tzdata.zoneinfo").joinpath(name).read_text(encoding="utf-8")
        return [line.split() for line in text.splitlines() if not line.startswith("#")]

    # A country's own zone is canonical, even where the database links it to a neighbour with the same rules.
    canonical = {"UTC", *(row[2] for row in rows("zone.tab"))}
    links = (row for row in rows("tzdata.zi") if row[0] == "L")
    return {alias: target for _, target, alias in links if alias not in canonical}
