"""Everything that governs one resource, from its tags, the settings and the table. Rules read nothing else."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from .hours import Hours
from .settings import Endpoints, Idle, Settings
from .tags import Limits, Marker, Outcome, Role, Tags, read_tags


@dataclass(frozen=True)
class Control:
    """The switch that pauses the whole stack."""

    paused: bool = False
    by: str = ""
    at: datetime | None = None  # of the latest pause or resume


@dataclass(frozen=True, kw_only=True)
class Policy:
    """With no role and no problem, the resource has not opted in."""

    role: Role | None = None
    problem: str = ""  # what is unreadable in its tags
    control: Control
    dry_run: bool
    max_actions: int
    snooze_until: datetime | None
    timezone: ZoneInfo
    warn_before: timedelta
    hours: Hours | None = None

    thresholds: Idle
    idle_after: timedelta
    after_hours_idle: timedelta
    hours_without_gpu_metrics: bool

    marker: Marker | None = None  # of a job that has ended
    job_started: datetime | None = None
    keep_stopped: timedelta
    keep_snapshots: timedelta
    max_runtime: timedelta | None = None

    scaling: Endpoints
    capacity: Limits | None = None
    closed_after_hours: bool = False

    @property
    def why_dry_run(self) -> str:
        """Why actions are only described, if they are."""
        if self.control.paused:
            return "gpu-warden is paused"
        if self.role is Role.WATCH:
            return "it is only watched"
        return "this is a dry run" if self.dry_run else ""

    def interruption_since(self, moment: datetime) -> str:
        """Why evidence from that time is void, if a pause or a dry run has followed it."""
        if why := self.why_dry_run:
            return f"Nothing is done, because {why}."
        return "gpu-warden was paused." if self.control.at and self.control.at > moment else ""

    def snoozed_after(self, moment: datetime) -> datetime | None:
        """The end of its snooze, if that is later."""
        return self.snooze_until if self.snooze_until and self.snooze_until > moment else None


def resolve_policy(
    tags: Tags,
    settings: Settings,
    now: datetime,
    *,
    roles: Collection[Role] = tuple(Role),
    stored_snooze: datetime | None = None,
    control: Control | None = None,
) -> Policy:
    """`roles` are those that this kind of resource can have."""
    values, problem = read_tags(tags, roles, settings.timezone, now)
    section = settings.training if values.get("role") is Role.TRAINING else settings.dev
    idle_after = values.pop("idle_after", section.idle_after)
    if (marker := values.get("marker")) and marker.outcome is Outcome.RUNNING:
        values["job_started"] = values.pop("marker").at
    snoozes = filter(None, (values.pop("snooze_until", None), stored_snooze))
    return Policy(
        **values,
        problem=problem,
        control=control or Control(),
        dry_run=settings.dry_run,
        max_actions=settings.max_actions_per_sweep,
        snooze_until=max(snoozes, default=None),
        timezone=settings.timezone,
        warn_before=settings.warn_before,
        thresholds=settings.idle,
        idle_after=idle_after,
        after_hours_idle=min(idle_after, settings.dev.after_hours_idle),
        hours_without_gpu_metrics=settings.dev.hours_without_gpu_metrics,
        keep_stopped=settings.training.keep_stopped,
        keep_snapshots=settings.training.keep_snapshots,
        scaling=settings.endpoints,
    )
