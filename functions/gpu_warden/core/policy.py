"""Everything that governs one resource, from its tags, the settings and the table. Rules read nothing else."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

from .control import Control
from .hours import Hours, parse_hours
from .settings import Dev, Endpoints, Idle, Settings, Training, Workloads
from .settings.policies import NamedPolicy, first_match
from .tags import NEVER, BadTag, Limits, LocalData, Marker, Outcome, Role, Tags, read_tags
from .units import MINUTE

SHORTEST_NIGHT = 30 * MINUTE  # before a warm-up; for less, switching off is not worth it
SHORTEST_LEAD = 5 * MINUTE
IdleSection = Dev | Training | Workloads | Endpoints


@dataclass(frozen=True, kw_only=True)
class Policy:
    """With no role and no problem, the resource has not opted in."""

    role: Role | None = None
    bad_tags: tuple[BadTag, ...] = ()
    named: NamedPolicy  # the one that matched; if none did, one with no name that sets nothing
    from_tags: frozenset[str]  # the fields that its own tags set
    control: Control
    dry_run: bool
    max_actions: int
    snooze_until: datetime | None
    timezone: ZoneInfo
    warn_before: timedelta
    channel: str  # empty: the stack's own
    hours: Hours | None = None

    thresholds: Idle
    idle_after: timedelta
    idle_section: IdleSection  # of the settings: it has the idle_after that holds if no tag or policy sets one
    after_hours_idle: timedelta
    hours_without_gpu_metrics: bool
    stop_stuck_after: timedelta | None
    morning_grace: timedelta
    fallback_types: tuple[str, ...] = ()

    host_check: bool
    local_data: LocalData
    keep_saved: timedelta
    save_limit_gb: float | None

    marker: Marker | None = None  # of a job that has ended
    job_started: datetime | None = None
    may_terminate: bool
    keep_stopped: timedelta
    keep_snapshots: timedelta
    max_runtime: timedelta | None = None

    scaling: Endpoints
    capacity: Limits | None = None
    closed_after_hours: bool = False

    @property
    def problem(self) -> str:
        """What is unreadable in its tags."""
        return " ".join(tag.why for tag in self.bad_tags)

    @property
    def is_on_trial(self) -> bool:
        """It has opted in, but only to hear what would happen."""
        return self.role is Role.WATCH or (self.role is not None and self.dry_run)

    @property
    def ignores_its_hours(self) -> bool:
        """It has an hours tag, but `idle-after = never` wins, its own or its policy's."""
        return "hours" in self.from_tags and not self.hours

    @property
    def why_dry_run(self) -> str:
        """Why actions are only described, if they are."""
        if self.control.paused:
            return "gpu-warden is paused"
        if self.role is Role.WATCH:
            return "its role is watch"
        if self.named.dry_run:
            return f'the policy "{self.named.name}" is on a dry run'
        return "this is a dry run" if self.dry_run else ""

    def lead(self, window: timedelta) -> timedelta:
        """How long a resource must have been idle to be warned."""
        return max(window - self.warn_before, SHORTEST_LEAD)

    def interruption_since(self, moment: datetime) -> str:
        """Why evidence from that time is void, if a pause or a dry run has followed it."""
        if why := self.why_dry_run:
            return f"Nothing is done, because {why}."
        return "gpu-warden was paused." if self.control.at and self.control.at > moment else ""

    def is_night_ahead(self, moment: datetime) -> bool:
        """Whether its hours stay closed from then on for long enough to switch it off and warm it up again."""
        end = moment + self.scaling.warm_up + SHORTEST_NIGHT
        return self.hours is not None and self.hours.closed_throughout(moment, end)

    def snoozed_after(self, moment: datetime) -> datetime | None:
        """The end of its snooze, if that is later than `moment`."""
        return self.snooze_until if self.snooze_until and self.snooze_until > moment else None


def resolve_policy(
    tags: Tags,
    settings: Settings,
    now: datetime,
    *,
    instance_type: str = "",
    roles: Collection[Role] = tuple(Role),
    needs_own_hours: bool = False,
    idle_section: IdleSection | None = None,
    stored_snooze: datetime | None = None,
    control: Control | None = None,
) -> Policy:
    """A resource's own tag beats the first named policy that matches, which beats the settings for everything.

    `roles` are those that it can have. Without any, its tags only choose the named policy.
    `needs_own_hours` is for what the clock cuts off even while it is wanted: neither a policy's hours nor holidays
    apply to it. The role `inference` implies it.
    """
    values, bad_tags = read_tags(tags, roles, settings.timezone, now) if roles else ({}, [])
    from_tags = frozenset(values)
    named = first_match(settings.policy, tags, instance_type.split(", ")) or _no_policy()
    if (marker := values.get("marker")) and marker.outcome is Outcome.RUNNING:
        values["job_started"] = values.pop("marker").at
    if needs_own_hours or values.get("role") is Role.INFERENCE:
        if values.get("idle_after", named.idle_after) == NEVER:
            values["hours"] = None
    elif "role" in values:  # a policy opts nothing in
        values["hours"] = _hours(values.get("hours"), named, settings)
    section = idle_section or (settings.training if values.get("role") is Role.TRAINING else settings.dev)
    own_idle_after = values.pop("idle_after", None)
    idle_after = own_idle_after or _idle_after(named, section)
    after_hours_idle = min(idle_after, named.after_hours_idle or settings.dev.after_hours_idle)
    if own_idle_after and "hours" not in from_tags:  # a policy's hours must not shorten what its owner asked for
        after_hours_idle = own_idle_after
    snoozes = filter(None, (values.pop("snooze_until", None), stored_snooze))
    local_data = values.pop("local_data", None) or named.local_data or settings.host_check.local_data
    return Policy(
        **values,
        bad_tags=tuple(bad_tags),
        named=named,
        from_tags=from_tags,
        control=control or Control(),
        dry_run=settings.dry_run or named.dry_run,
        max_actions=settings.max_actions_per_sweep,
        snooze_until=max(snoozes, default=None),
        timezone=settings.timezone,
        warn_before=named.warn_before or settings.warn_before,
        channel=named.channel or "",
        thresholds=_thresholds(settings.idle, named),
        idle_after=idle_after,
        idle_section=section,
        after_hours_idle=after_hours_idle,
        hours_without_gpu_metrics=settings.dev.hours_without_gpu_metrics,
        stop_stuck_after=_stop_stuck_after(named, own_idle_after),
        morning_grace=settings.dev.morning_grace if named.morning_grace is None else named.morning_grace,
        host_check=settings.host_check.enabled,
        local_data=local_data,
        keep_saved=settings.host_check.keep_saved,
        save_limit_gb=settings.host_check.save_limit_gb,
        may_terminate=named.terminate,
        keep_stopped=settings.training.keep_stopped,
        keep_snapshots=settings.training.keep_snapshots,
        scaling=settings.endpoints,
    )


@cache
def _no_policy() -> NamedPolicy:
    return NamedPolicy.model_construct(name="")


def _idle_after(named: NamedPolicy, section: IdleSection) -> timedelta:
    """A policy's window was chosen for hosts, so it can only lengthen that of an endpoint."""
    window = named.idle_after or section.idle_after
    return max(window, section.idle_after) if isinstance(section, Endpoints) else window


def _hours(own: Hours | None, named: NamedPolicy, settings: Settings) -> Hours | None:
    hours = own or (parse_hours(named.hours, settings.timezone) if named.hours else None)
    days = (named.holidays or settings.holidays).days
    return replace(hours, holidays=days) if hours and days else hours


def _stop_stuck_after(named: NamedPolicy, own_idle_after: timedelta | None) -> timedelta | None:
    """An owner who asks for a longer idle window, or for none, gets it here too."""
    if not named.stop_stuck_after or own_idle_after == NEVER:
        return None
    return max(named.stop_stuck_after, own_idle_after or named.stop_stuck_after)


def _thresholds(defaults: Idle, named: NamedPolicy) -> Idle:
    changed = {key: value for key in Idle.model_fields if (value := getattr(named, key))}
    return defaults.model_copy(update=changed) if changed else defaults
