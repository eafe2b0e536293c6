"""The settings file: its keys and their limits."""

from datetime import timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from gpu_warden.core.parsing import Unreadable, parse_zone
from gpu_warden.core.units import DAY, HOUR, MINUTE

from .holidays import HolidayList, Holidays
from .policies import Policies
from .values import AfterHoursWindow, Name, Percent, Positive, Section, WarningTime, Window, duration


class Idle(Section):
    gpu_percent: Percent = 5
    cpu_cores: Positive = 0.75
    network_mb_per_s: Positive = 0.5
    disk_mb_per_s: Positive = 2


class Dev(Section):
    idle_after: Window = HOUR
    after_hours_idle: AfterHoursWindow = 15 * MINUTE
    hours_without_gpu_metrics: bool = False


class Training(Section):
    idle_after: Window = 30 * MINUTE
    keep_stopped: Annotated[timedelta, duration(HOUR, 365 * DAY)] = 4 * DAY
    keep_snapshots: Annotated[timedelta, duration(HOUR, 3650 * DAY)] = 14 * DAY


class Endpoints(Section):
    concurrency: Positive = 5
    backlog: Positive = 5
    gpu_percent: Percent = 60
    scale_out_cooldown: Annotated[timedelta, duration(timedelta(0), DAY)] = MINUTE
    scale_in_cooldown: Annotated[timedelta, duration(timedelta(0), DAY)] = 10 * MINUTE
    warm_up: Annotated[timedelta, duration(timedelta(0), 4 * HOUR)] = 20 * MINUTE


class Jobs(Section):
    task_tags: tuple[Name, ...] = ("dag_id", "task_id")


class Digest(Section):
    hour: Annotated[int, Field(ge=0, le=23)] = 9
    cost_explorer: bool = False
    monthly_budget: Positive | None = None
    by: Name = "team"


class Slack(Section):
    enabled: bool = True
    app: bool = False
    admins: tuple[Annotated[str, Field(pattern=r"^[UWuw][A-Za-z0-9]{8,12}$"), AfterValidator(str.upper)], ...] = ()


class Metrics(Section):
    namespace: Name = "CWAgent"
    install_agent: bool = False


class Target(Section):
    account: Annotated[str, Field(pattern=r"^\d{12}$")]
    region: Annotated[str, Field(pattern=r"^[A-Za-z]{2,4}(-[A-Za-z]+)+-\d+$"), AfterValidator(str.lower)]


class Stack(Section):
    alarm_email: Annotated[str, Field(pattern=r"^[^@\s]+@[^@\s]+\.[^@\s]+$")] | None = None
    log_days: Literal[7, 14, 30, 60, 90, 180, 365] = 30
    kms_keys: tuple[Annotated[str, Field(pattern=r"^arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+$")], ...] = ()
    targets: tuple[Target, ...] = ()

    @model_validator(mode="after")
    def _one_stack_per_target(self) -> "Stack":
        if len(set(self.targets)) < len(self.targets):
            raise Unreadable("targets names one account and region twice")
        return self


class Settings(Section):
    dry_run: bool = False
    timezone: Annotated[ZoneInfo, PlainValidator(lambda value: parse_zone(str(value)))] = ZoneInfo("UTC")
    warn_before: WarningTime = 10 * MINUTE
    max_actions_per_sweep: Annotated[int, Field(ge=0)] = 50
    holidays: Holidays = HolidayList()
    policy: Policies = ()
    idle: Idle = Field(default_factory=Idle)
    dev: Dev = Field(default_factory=Dev)
    training: Training = Field(default_factory=Training)
    endpoints: Endpoints = Field(default_factory=Endpoints)
    jobs: Jobs = Field(default_factory=Jobs)
    digest: Digest = Field(default_factory=Digest)
    slack: Slack = Field(default_factory=Slack)
    metrics: Metrics = Field(default_factory=Metrics)
    stack: Stack = Field(default_factory=Stack)
